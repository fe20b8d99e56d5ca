"""A judge, or a writer, that is a chat model in this process, on the project's engine."""

import gc
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from harness.config.decoding import Decoding
from harness.config.models import ModelSpec
from harness.engine.request import Continuation, Request
from harness.errors import SteerboardError
from harness.judges.judge import Criterion, JudgeSettings, Writer, digest, judge_kind
from harness.judges.rubrics import Rubrics
from harness.judges.scorer import Scorer
from harness.records import CRITERIA, Answer, Item, Score

LEAD = "Rating: [["  # the reply is begun for the model, which then has only a digit to choose


@judge_kind("model")
class ChatModel(JudgeSettings):
    model: ModelSpec
    rubrics: Rubrics
    cuts: dict[Criterion, tuple[float, float]] = Field(default_factory=dict)
    """The expected ratings at which 1 and 2 begin. Without them, the likeliest digit is the rating."""

    @field_validator("model")
    @classmethod
    def _without_thinking(cls, spec: ModelSpec) -> ModelSpec:
        return spec.model_copy(
            update={"chat_template_args": {"enable_thinking": False} | spec.chat_template_args}
        )

    @field_validator("cuts")
    @classmethod
    def _in_order(cls, cuts: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
        if any(low > high for low, high in cuts.values()):
            raise ValueError("give the lower cut first")
        return cuts

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        spec = self.model
        paths = [Path(name) for name in (spec.name, spec.adapter, spec.chat_template) if name]
        files = [file for path in paths if path.is_absolute() for file in (path, *sorted(path.glob("*")))]
        stamps = [
            (file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()
        ]
        return {
            "model": spec.title,
            **spec.model_dump(include={"revision", "dtype", "chat_template_args"}),
            "files": digest(repr([spec.name, spec.adapter, stamps])),
        }

    @cached_property
    def loaded(self) -> tuple[Any, Any]:
        """The model and its engine."""
        from harness.engine.backend import open_backend
        from harness.model.loading import load_model

        model = load_model(self.model, system_prompt="", steered=False)
        return model, open_backend(model.module, model.stop_tokens)

    def identity(self) -> dict[str, Any]:
        return {
            **self.fingerprint,
            "rubrics": self.rubrics.digests(),
            **self.model_dump(mode="json", include={"cuts"}),
        }

    def scorers(self) -> tuple[Scorer, ...]:
        return tuple(DigitScorer(criterion, self) for criterion in CRITERIA)

    def writer(self) -> Writer:
        return ChatWriter(self)


class DigitScorer(Scorer):
    def __init__(self, name: Any, judge: ChatModel) -> None:
        self.name, self.judge, self.cuts = name, judge, judge.cuts.get(name)

    def key(self, answer: Answer) -> Any:
        return [self.judge.fingerprint, self.cuts, self.judge.rubrics.prompt(self.name, answer)]

    def prepare(self) -> None:
        from harness.model.loading import describe

        describe(self.judge.model)  # finds a wrong name, and leaves the memory to the steered model

    def score(self, answers: Sequence[Answer]) -> Iterator[tuple[int, Score]]:
        for index, chances in self.probabilities(answers):
            if chances is None:
                yield index, Score(None, "the rubric and the answer do not fit in the judge's context")
                continue
            rating = (
                sum(expected(chances) >= cut for cut in self.cuts)
                if self.cuts
                else chances.index(max(chances))
            )
            trace = ", ".join(f"P({digit}) = {chance:.3f}" for digit, chance in enumerate(chances))
            yield index, Score(float(rating), trace=trace)

    def probabilities(self, answers: Sequence[Answer]) -> Iterator[tuple[int, list[float] | None]]:
        """Of the ratings 0, 1 and 2, given that it is one of them."""
        if not answers:
            return
        model, engine = self.judge.loaded
        replies = [model.chat.encode(f"{LEAD}{digit}") for digit in "012"]
        lead = replies[0][:-1]
        if any(reply[:-1] != lead for reply in replies):
            raise SteerboardError(f"{self.judge.model.title} cannot judge: its digits are not single tokens")
        prompts = {}
        for index, answer in enumerate(answers):
            prompt = model.chat.prompt("", self.judge.rubrics.prompt(self.name, answer), final=True) + lead
            if len(prompt) < model.context:
                prompts[index] = prompt
            else:
                yield index, None
        indices = list(prompts)
        found: dict[int, dict[int, float]] = {index: {} for index in prompts}
        continuations = [Continuation(prompt, reply[-1:]) for prompt in prompts.values() for reply in replies]
        for likelihood in engine.likelihoods(continuations):
            row, digit = divmod(likelihood.index, len(replies))
            logs = found[indices[row]]
            logs[digit] = likelihood.log_probabilities[0]
            if len(logs) == len(replies):
                odds = [math.exp(logs[digit] - max(logs.values())) for digit in sorted(logs)]
                yield indices[row], [odd / sum(odds) for odd in odds]


def expected(chances: Sequence[float]) -> float:
    return sum(rating * chance for rating, chance in enumerate(chances))


class ChatWriter(Writer):
    def __init__(self, settings: ChatModel) -> None:
        self.settings, self.identity = settings, settings.fingerprint

    def write(
        self, prompts: list[str], max_tokens: int = 256, temperature: float = 1.0, seed: int = 0
    ) -> list[str]:
        model, engine = self.settings.loaded
        decoding = Decoding(max_new_tokens=max_tokens, temperature=temperature)
        requests = [
            Request(model.prompt(Item(prompt), room=max_tokens), decoding, seed=own_seed)
            for prompt, own_seed in zip(prompts, self.seeds(prompts, seed), strict=True)
        ]
        tokens = {done.index: done.tokens for done in engine.generate(requests)}
        return [model.chat.read(request.prompt, tokens[index])[0] for index, request in enumerate(requests)]

    def close(self) -> None:
        vars(self.settings).pop("loaded", None)
        gc.collect()  # the engine's shadow of the model holds cycles
