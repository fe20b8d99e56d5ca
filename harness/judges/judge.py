"""What every judge is, and the registry of their kinds."""

import hashlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from harness.config.base import Strict
from harness.errors import SteerboardError
from harness.judges.scorer import Scorer
from harness.records import Kind
from harness.registry import Registry

Criterion = Literal["concept", "instruction", "fluency"]
Keep = Callable[[int, str], None]  # takes a prompt's index and its reply


@dataclass(frozen=True)
class Judge:
    name: str
    scorers: tuple[Scorer, ...]  # concept, instruction, fluency
    identity: dict[str, Any]  # equal for judges that rate alike; holds no key and no private path
    agreement: dict[str, Any] | None  # an Agreement, as JSON
    config: str | dict[str, Any]  # what to write after `judge:` to get it; no key and no private path


class Agreement(Strict):
    """A judge's measured agreement with labels, which reports quote."""

    kappa: dict[Criterion, float]
    """The quadratic weighted kappa of each criterion."""
    description: str
    """The answers that it was measured on, as a phrase for the caption."""
    by_kind: dict[Kind, dict[Criterion, float]] = {}  # noqa: RUF012
    """The kappas of each kind of concept that it was measured on."""


class Writer(ABC):
    """A chat model that answers prompts. Like a scorer, it loads nothing until it is used."""

    identity: dict[str, Any]

    @abstractmethod
    def write(
        self,
        prompts: list[str],
        max_tokens: int = 256,
        temperature: float = 1.0,
        seed: int = 0,
        keep: Keep = lambda index, text: None,
    ) -> list[str]:
        """A reply to each prompt, without its thinking. Equal prompts get separate draws.

        A prompt that a server declines gets "". `keep` gets each reply as it comes, perhaps on another
        thread, so that a later fault loses none.
        """

    def close(self) -> None:  # noqa: B027
        """Frees its model, if it holds one."""

    @staticmethod
    def seeds(prompts: list[str], seed: int) -> Iterator[int]:
        """A seed for each prompt, which does not depend on the other prompts beside it."""
        seen: Counter[str] = Counter()
        for prompt in prompts:
            seen[prompt] += 1
            yield int(digest(f"{seed} {seen[prompt]} {prompt}"), 16) % 2**31


class JudgeSettings(Strict):
    """The keys of a judge's YAML. A kind of judge is a subclass, under `@judge_kind`."""

    kind: str | None = None
    """The kind of judge. By default `model` where only a chat model's keys are given, else `endpoint`."""
    name: str | None = None
    """Its name in reports. By default, that of its file or its model."""
    agreement: Agreement | None = None
    """As `steerboard judge check` prints it."""

    @abstractmethod
    def scorers(self) -> tuple[Scorer, ...]:
        """One for each criterion, in order."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """The settings that ratings depend on, as JSON, with no key and no private path."""

    def measured_agreement(self) -> Agreement | None:
        return self.agreement

    def writer(self) -> Writer:
        raise SteerboardError("this judge only rates. To write text, name an endpoint or a chat model.")


judge_kind: Registry[type[JudgeSettings]] = Registry("kind of judge", "harness.judges")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
