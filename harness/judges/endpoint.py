"""A judge, or a writer, behind any OpenAI-compatible server."""

import re
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from harness.config.base import problem
from harness.errors import SteerboardError
from harness.judges.client import Client
from harness.judges.judge import JudgeSettings, Writer, judge_kind
from harness.judges.rubrics import Rubrics, read_verdict
from harness.judges.scorer import RemoteScorer, Scorer
from harness.records import CRITERIA, Answer, Score


@judge_kind("endpoint")
class Endpoint(JudgeSettings):
    url: str
    """The base, such as http://localhost:8000/v1."""
    model: str
    api_key_env: str | None = None
    """The environment variable that holds the key. Without it, no key is sent."""
    rubrics: Rubrics
    temperature: float | None = Field(0, ge=0)
    """null sends none, as OpenAI's reasoning models require."""
    max_tokens: int = Field(2048, ge=1)
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    extra: dict[str, Any] = Field(default_factory=dict)
    """More fields for each request, such as `reasoning_effort`."""
    concurrency: int = Field(64, ge=1, le=1000)
    retries: int = Field(5, ge=0, le=100)
    timeout: float = Field(300, gt=0)
    """In seconds, for each attempt."""

    @field_validator("url")
    @classmethod
    def _plain_base(cls, url: str) -> str:
        parts = urlsplit(url)
        if "@" in parts.netloc or parts.query:
            raise problem("the URL is stored, so it may have no password or query. Use `api_key_env`")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise problem("expected a URL such as http://localhost:8000/v1")
        return url.rstrip("/").removesuffix("/chat/completions")

    @field_validator("api_key_env")
    @classmethod
    def _name_not_key(cls, name: str | None) -> str | None:
        if name is not None and (
            not re.fullmatch(r"[A-Za-z_]\w*", name) or re.search(r"[A-Za-z0-9]{24}", name)
        ):
            raise problem("expected the name of an environment variable, such as OPENAI_API_KEY, not the key")
        return name

    @field_validator("extra")
    @classmethod
    def _leaves_the_request_alone(cls, extra: dict[str, Any]) -> dict[str, Any]:
        for key in extra.keys() & {"model", "messages", "stream", "temperature", "max_tokens"}:
            raise problem(f"'{key}' cannot be set in `extra`", key)
        return extra

    def server(self) -> dict[str, Any]:
        return self.model_dump(include={"url", "model", "extra"})

    def identity(self) -> dict[str, Any]:
        return {**self.server(), "temperature": self.temperature, "rubrics": self.rubrics.digests()}

    def scorers(self) -> tuple[Scorer, ...]:
        client = Client(self)  # shared, so that `concurrency` bounds all three together
        return tuple(EndpointScorer(criterion, client) for criterion in CRITERIA)

    def writer(self) -> Writer:
        return EndpointWriter(Client(self))

    def sampling(self, max_tokens: int, temperature: float | None) -> dict[str, Any]:
        limit: dict[str, Any] = {self.max_tokens_field: max_tokens}
        return limit if self.temperature is None else {**limit, "temperature": temperature}


class EndpointScorer(RemoteScorer):
    def __init__(self, name: str, client: Client) -> None:
        self.name, self.client, self.endpoint = name, client, client.endpoint

    def key(self, answer: Answer) -> Any:
        # Not max_tokens: a reply that it cut off is never stored.
        prompt = self.endpoint.rubrics.prompt(self.name, answer)
        return [self.endpoint.server(), self.endpoint.temperature, prompt]

    def prepare(self) -> None:
        self.client.run(self.client.probe()).result()

    def submit(self, answer: Answer) -> Future[Score]:
        return self.client.run(self._rate(self.endpoint.rubrics.prompt(self.name, answer)))

    def close(self) -> None:
        self.client.close()

    async def _rate(self, prompt: str) -> Score:
        sampling = self.endpoint.sampling(self.endpoint.max_tokens, self.endpoint.temperature)
        reply = await self.client.ask(prompt, **sampling)
        if reply.cut_off:
            score = Score(None, "the judge ran out of tokens; raise its `max_tokens`", retry=True)
        elif not reply.text:
            score = Score(None, reply.failure or "the judge's reply is empty", retry=True)
        else:
            score = read_verdict(reply.text)
            # Until a verdict has been read the server may be at fault; a stored failure would outlast that.
            score = replace(score, retry=score.value is None and not self.client.has_worked)
        self.client.count(score.reason)
        return replace(score, trace="\n\n".join(filter(None, [reply.thinking, reply.text])) or None)


class EndpointWriter(Writer):
    def __init__(self, client: Client) -> None:
        self.client = client
        self.identity = client.endpoint.server()

    def write(
        self, prompts: list[str], max_tokens: int = 256, temperature: float = 1.0, seed: int = 0
    ) -> list[str]:
        try:
            seeds = self.seeds(prompts, seed)
            futures = [
                self.client.run(self._write(prompt, max_tokens, temperature, own_seed))
                for prompt, own_seed in zip(prompts, seeds, strict=True)
            ]
            return [future.result() for future in futures]
        finally:
            self.client.close()

    async def _write(self, prompt: str, max_tokens: int, temperature: float, seed: int) -> str:
        endpoint = self.client.endpoint
        # A reasoning model may spend the whole limit on thinking. It then gets its own limit as well.
        for limit in (max_tokens, max_tokens + endpoint.max_tokens):
            reply = await self.client.ask(prompt, seed=seed, **endpoint.sampling(limit, temperature))
            if reply.failure or (reply.text and not (reply.cut_off and reply.thinking)):
                break
        if not reply.text:
            why = reply.failure or ("it ran out of tokens" if reply.cut_off else "its reply is empty")
            raise SteerboardError(f"{endpoint.model} at {endpoint.url} wrote nothing: {why}")
        return reply.text
