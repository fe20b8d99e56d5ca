"""Many chat completions at once from an OpenAI-compatible server, on a background event loop."""

import asyncio
import json
import os
import threading
import time
from collections.abc import Coroutine
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from harness.errors import SteerboardError
from harness.judges.pacing import Pacer
from harness.judges.replies import Fault, Reply, read_response, retry_after
from harness.progress import say

FIRST_WAIT, LONGEST_WAIT = 0.5, 8.0  # seconds before a request's next attempt, where the server names none
QUIET_SECONDS = 3.0  # of an outage, before it is announced
GRACE_SECONDS = 5.0  # for replies in flight, when a client that has met no fatal fault is closed
POLL_SECONDS = 0.05
FEW = 3  # one answer's three requests may all fail for the sake of its text

Result = TypeVar("Result")


@dataclass(frozen=True)
class Server:
    """Where requests go and how hard they try. The judge's settings of these names describe them."""

    url: str
    model: str
    api_key_env: str | None
    concurrency: int
    retries: int
    timeout: float
    patience: float


class Client:
    """`run` and `close` are for other threads. Everything else happens on the client's own."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.unanswered = 0  # calls of `ask` that have not returned
        self._pacer = Pacer()
        self._newest_answered = 0  # by the pacer's numbers
        self._thread: threading.Thread | None = None

    def run(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        try:
            if self._thread is None:
                self._open()
            return asyncio.run_coroutine_threadsafe(work, self._loop)
        except BaseException:
            work.close()
            raise

    def close(self) -> None:
        """Sends nothing more, waits for replies in flight, and returns once every future is settled."""
        if self._thread is None:
            return
        thread, self._thread = self._thread, None
        self._loop.call_soon_threadsafe(self._closing.set)
        try:
            self._closed.wait()
        finally:  # Ctrl-C ends the wait for replies
            self._is_abandoned = True
            thread.join()

    def _open(self) -> None:
        import httpx2

        self._key = _read_key(self.server)
        self._http = httpx2.AsyncClient(
            base_url=self.server.url,
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx2.Timeout(self.server.timeout, connect=5),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=self.server.concurrency),
            follow_redirects=True,
        )
        self._slots = asyncio.Semaphore(self.server.concurrency)
        self._turn = asyncio.Lock()
        self._closing, self._closed = asyncio.Event(), threading.Event()
        self._is_abandoned = False
        self._fatal: str | None = None
        self._in_flight = self._newest_sent = 0
        self._failing: set[str] = set()  # the prompts that have failed since the last reply
        self._stalled_since: float | None = None
        self._is_stall_announced = False
        self._loop: asyncio.AbstractEventLoop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._until_closed())
        finally:
            self._closed.set()

    async def _until_closed(self) -> None:
        await self._closing.wait()
        deadline = time.monotonic() + (self.server.timeout if self._fatal else GRACE_SECONDS)
        if self._in_flight:
            say(f"Waiting for {self._in_flight} replies that are already paid for. Ctrl-C drops them.")
        while self._in_flight and time.monotonic() < deadline and not self._is_abandoned:
            await asyncio.sleep(POLL_SECONDS)
        # A cancellation can be lost inside the HTTP library's own time limits, so it is repeated.
        while waiting := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in waiting:
                task.cancel()
            await asyncio.wait(waiting, timeout=POLL_SECONDS)
        await self._http.aclose()

    async def probe(self) -> None:
        """Raises if nothing listens. Any reply will do, since servers differ in what they list."""
        import httpx2

        try:
            await self._http.get("/models", timeout=10)
        except httpx2.HTTPError as error:
            reply = _no_reply(error)
            if reply.fault is Fault.OUTAGE and not self._newest_answered:
                raise self.give_up(f"{reply.reason}. Check `url`, and that the server is running.") from None

    async def ask(self, prompt: str, options: dict[str, Any]) -> Reply:
        """Waits out rate limits and outages. Raises where every other request would fail too."""
        self.unanswered += 1
        try:
            async with self._slots:
                reply = await self._persist(prompt, options)
                if reply.fault is not Fault.FORBIDDEN:
                    return reply
                # Whether a harmless text gets through tells a refused text from a refused account.
                if (await self._persist("Reply with OK.", options)).fault is Fault.FORBIDDEN:
                    raise self.give_up(f"{reply.reason} (check `url`, `model` and the account)")
                reply = await self._persist(prompt, options)
                return replace(reply, fault=Fault.DECLINED) if reply.fault is Fault.FORBIDDEN else reply
        finally:
            self.unanswered -= 1

    def give_up(self, why: str) -> SteerboardError:
        """Stops all further requests, which then raise the first such error."""
        self._fatal = self._fatal or f"{self.server.model} at {self.server.url}: {why}"
        return SteerboardError(self._fatal)

    async def _persist(self, prompt: str, options: dict[str, Any]) -> Reply:
        """Only failures that are the request's own count against `retries`."""
        own_failures, sent_at_first_failure = 0, None
        while True:
            number = await self._take_turn()
            reply, waits = await self._post(prompt, options)
            if reply.fault not in (Fault.RATE_LIMIT, Fault.OUTAGE, Fault.ERROR):
                return self._answered(number, reply)
            wait, pause = waits or (min(FIRST_WAIT * 2**own_failures, LONGEST_WAIT), 0)
            if reply.fault is Fault.RATE_LIMIT:
                self._pacer.limited(number, time.monotonic(), pause)
                self._stalled(reply, wait)
            else:
                sent_at_first_failure = sent_at_first_failure or self._newest_sent
                if self._seems_down(prompt, reply) and self._newest_answered <= sent_at_first_failure:
                    self._pacer.failed(number, time.monotonic(), pause)
                    self._stalled(reply, wait)
                elif (own_failures := own_failures + 1) > self.server.retries:
                    return reply
            until = time.monotonic() + min(wait, self.server.patience)
            while (left := until - time.monotonic()) > 0 and not self._fatal:
                await asyncio.sleep(min(left, 10 * POLL_SECONDS))

    async def _take_turn(self) -> int:
        async with self._turn:
            while not self._fatal and (delay := self._pacer.delay(time.monotonic())):
                await asyncio.sleep(min(delay, POLL_SECONDS))  # a reply may shorten the delay
            if self._fatal:
                raise SteerboardError(self._fatal)
            if self._closing.is_set():
                raise asyncio.CancelledError
            self._newest_sent = self._pacer.send(time.monotonic())
            return self._newest_sent

    async def _post(self, prompt: str, options: dict[str, Any]) -> tuple[Reply, tuple[float, float] | None]:
        import httpx2

        options = {"model": self.server.model, **options}
        body = json.dumps({"messages": [{"role": "user", "content": prompt}], **options})
        self._in_flight += 1
        try:
            response = await self._http.post(
                "/chat/completions", content=body, headers={"Content-Type": "application/json"}
            )
        except httpx2.HTTPError as error:
            return _no_reply(error), None
        finally:
            self._in_flight -= 1
        # Local servers are given keys such as "x" or "EMPTY", which are also parts of ordinary text.
        text = response.text.replace(self._key, "[key]") if len(self._key) > 7 else response.text
        return read_response(response.status_code, text, options), retry_after(response.headers)

    def _answered(self, number: int, reply: Reply) -> Reply:
        if reply.fault is Fault.KEY:
            variable = self.server.api_key_env
            advice = f"Check {variable}." if variable else "Name the key's variable with `api_key_env`."
            raise self.give_up(f"{reply.reason}. {advice}")
        if reply.fault is Fault.FATAL:
            raise self.give_up(reply.reason)
        if self._is_stall_announced:
            say(f"{self.server.model} answers again.")
        self._pacer.answered()
        self._newest_answered = max(self._newest_answered, number)
        self._failing.clear()
        self._stalled_since, self._is_stall_announced = None, False
        return reply

    def _seems_down(self, prompt: str, reply: Reply) -> bool:
        self._failing.add(prompt)
        return reply.fault is Fault.OUTAGE or (self._newest_answered > 0 and len(self._failing) > FEW)

    def _stalled(self, reply: Reply, wait: float) -> None:
        """Says why nothing arrives, and raises once that has lasted, or is to last, too long."""
        now, patience = time.monotonic(), self.server.patience
        self._stalled_since = self._stalled_since or now
        seconds = now - self._stalled_since
        advice = "Run the same command again later, or raise the judge's `patience`."
        if wait > patience:
            raise self.give_up(f"the server asks for a wait of {wait:,.0f} s ({reply.reason}). {advice}")
        if seconds > patience:
            raise self.give_up(f"no request got through for {patience:g} s ({reply.reason}). {advice}")
        if seconds + wait > QUIET_SECONDS and not self._is_stall_announced:
            self._is_stall_announced = True
            say(f"{self.server.model} takes no requests ({reply.reason}). Waiting for up to {patience:g} s.")


def _read_key(server: Server) -> str:
    variable = server.api_key_env
    key = os.environ.get(variable, "").strip() if variable else ""
    if variable and not key:
        raise SteerboardError(
            f"{server.model} at {server.url} needs a key. Run `export {variable}=YOUR_KEY` "
            "and try again, or choose the judge `local`, which needs none."
        )
    if not (key.isascii() and key.isprintable()):
        raise SteerboardError(f"{variable} holds a line break or a character that no key has")
    return key


def _no_reply(error: Exception) -> Reply:
    import httpx2

    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
        return Reply(fault=Fault.OUTAGE, reason=f"cannot connect: {str(error) or 'timed out'}")
    return Reply(fault=Fault.ERROR, reason=f"no reply: {type(error).__name__}")
