"""Many chat completions at once from an OpenAI-compatible server, on a background event loop."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from harness.errors import SteerboardError
from harness.judges.rubrics import split_thinking

if TYPE_CHECKING:
    from harness.judges.endpoint import Endpoint

LONGEST_STREAK = 500  # of failures, from a server that has worked before

Result = TypeVar("Result")


@dataclass(frozen=True)
class Reply:
    text: str = ""
    thinking: str = ""
    cut_off: bool = False
    failure: str | None = None  # why there is no text; a later request may succeed


class Client:
    def __init__(self, endpoint: "Endpoint") -> None:
        self.endpoint = endpoint
        self._loop: asyncio.AbstractEventLoop | None = None

    def run(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        try:
            return asyncio.run_coroutine_threadsafe(work, self._loop or self._open())
        except BaseException:
            work.close()
            raise

    def close(self) -> None:
        """Returns at once; the loop's thread cancels what is in flight."""
        if self._loop:
            self._loop.call_soon_threadsafe(self._closing.set)
            self._loop = None

    def _open(self) -> asyncio.AbstractEventLoop:
        self._key = self._read_key()
        self._api = api = _connect(self.endpoint, self._key)
        self._slots = asyncio.Semaphore(self.endpoint.concurrency)
        self._closing = closing = asyncio.Event()
        self._fatal: str | None = None
        self.has_worked = False
        self._failures_left = max(2 * self.endpoint.concurrency, 16)
        self._loop = loop = asyncio.new_event_loop()

        def serve() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(_close_when(closing, api))

        threading.Thread(target=serve, daemon=True).start()
        return loop

    def _read_key(self) -> str:
        variable = self.endpoint.api_key_env
        key = os.environ.get(variable, "").strip() if variable else ""
        if variable and not key:
            raise SteerboardError(
                f"{self.endpoint.model} at {self.endpoint.url} needs a key. Run `export {variable}=YOUR_KEY` "
                "and try again, or choose the judge `local`, which needs none."
            )
        if not (key.isascii() and key.isprintable()):
            raise SteerboardError(f"{variable} holds a line break or a character that no key has")
        return key

    async def probe(self) -> None:
        """Raises if nothing listens. Any reply will do, since servers differ in what they list."""
        import httpx2
        import openai

        try:
            await self._api.get("/models", cast_to=object, options={"max_retries": 0, "timeout": 10})
        except openai.APIError as error:
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                raise self._give_up(_unreachable(error)) from None

    async def ask(self, prompt: str, **options: Any) -> Reply:
        import openai

        messages = [{"role": "user", "content": prompt}]
        body = {"model": self.endpoint.model, "messages": messages, **self.endpoint.extra, **options}
        async with self._slots:
            if self._fatal:
                raise SteerboardError(self._fatal)
            try:
                # Plain JSON both ways: the typed call would spend more time than 64 requests in flight leave.
                return self._read(await self._api.post("/chat/completions", body=body, cast_to=object))
            except openai.APIError as error:
                return Reply(failure=self._explain(error, body))
            except ValueError:
                return Reply(failure="the reply is not JSON")

    def count(self, failure: str | None) -> None:
        """Records how a request ended, and raises once the server seems to fail always."""
        self.has_worked |= not failure
        self._failures_left = self._failures_left - 1 if failure else LONGEST_STREAK
        if self._failures_left <= 0:
            raise self._give_up(f"every request fails. The last: {failure}")

    def _read(self, completion: Any) -> Reply:
        try:
            choice = completion["choices"][0]
            message = choice["message"]
            inline, text = split_thinking(message.get("content") or "")
            thinking = message.get("reasoning") or message.get("reasoning_content") or inline
            return Reply(self._hide(text), self._hide(thinking), choice.get("finish_reason") == "length")
        except (LookupError, TypeError, AttributeError):
            return Reply(failure=f"the reply is not a chat completion: {self._hide(str(completion)):.200}")

    def _explain(self, error: Any, body: dict[str, Any]) -> str:
        """Why one request failed. Raises if all the others would fail in the same way."""
        import httpx2

        status = getattr(error, "status_code", None)
        if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
            raise self._give_up(_unreachable(error)) from None
        if status is None:
            return f"no reply ({type(error.__cause__).__name__})"
        if status == 401:  # its text may quote part of the key
            variable = self.endpoint.api_key_env
            advice = f"Check {variable}." if variable else "Name the key's variable with `api_key_env`."
            raise self._give_up(f"the server wants a valid key (HTTP 401). {advice}") from None
        detail = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
        message = f"HTTP {status}: {' '.join(self._hide(str(detail)).split()):.300}"
        if status in (402, 403, 404, 405) or error.code == "insufficient_quota":
            raise self._give_up(f"{message} (check `url`, `model` and the account)") from None
        if status == 400 and error.param in body.keys() - {"messages"}:
            advice = "reasoning models need `temperature: null` and `max_tokens_field: max_completion_tokens`"
            raise self._give_up(f"the server refuses `{error.param}`. {message} ({advice})") from None
        return message

    def _give_up(self, why: str) -> SteerboardError:
        self._fatal = self._fatal or self._hide(f"{self.endpoint.model} at {self.endpoint.url}: {why}")
        return SteerboardError(self._fatal)

    def _hide(self, text: str) -> str:
        # Local servers are given keys such as "x" or "EMPTY", which are also parts of ordinary text.
        text = text.replace(self._key, "[key]") if len(self._key) > 7 else text
        return text.encode(errors="replace").decode()


def _unreachable(error: Exception) -> str:
    return f"cannot connect ({error.__cause__ or 'timed out'}). Check `url`, and that the server is running."


def _connect(endpoint: "Endpoint", key: str) -> Any:
    import openai

    class Isolated(openai.AsyncOpenAI):
        @property
        def default_headers(self) -> dict[str, Any]:
            """Without the organisation, project and headers that the client takes from the environment."""
            json = "application/json"
            return {"Accept": json, "Content-Type": json, "User-Agent": self.user_agent, **self.auth_headers}

    return Isolated(
        base_url=endpoint.url,
        api_key=key or "none",  # given None, the client would read OPENAI_API_KEY
        admin_api_key="",
        max_retries=endpoint.retries,
        timeout=openai.Timeout(endpoint.timeout, connect=5),
    )


async def _close_when(closing: asyncio.Event, api: Any) -> None:
    await closing.wait()
    waiting = asyncio.all_tasks() - {asyncio.current_task()}
    for task in waiting:
        task.cancel()
    await asyncio.gather(*waiting, return_exceptions=True)
    await api.close()
