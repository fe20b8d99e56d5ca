"""A tuner asks for batches of attempts, is sent their trials, and returns its pick.

It runs nothing itself, so the attempts of every row and concept share the engine's batches.
"""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from harness.config.base import Strict
from harness.config.source import Source
from harness.errors import SteerboardError
from harness.records import CRITERIA
from harness.registry import Registry
from harness.stats.run import Trial

Values = dict[str, Any]  # an option's dotted path, such as "generation.temperature" -> its value


@dataclass(frozen=True)
class Attempt:
    values: Values
    items: tuple[int, ...] | None = None  # indices into the tuning instructions; None for all
    sample: int = 0  # another number draws other answers
    partial: bool = False  # an answer's other ratings may be skipped once one is 0


@dataclass(frozen=True)
class Pick:
    values: Values
    notes: tuple[str, ...] = ()  # clauses such as "the best strength lies at the edge of its range"


@dataclass(frozen=True)
class Problem:
    """Tuning one row for one concept."""

    objective: str
    sign: int  # -1 where lower is better
    size: int  # how many tuning instructions there are
    dimensions: int  # how many strengths the method has
    seed: int
    criteria: tuple[str, ...] = CRITERIA  # the ratings that enter this concept's harmonic mean
    assume_intact: bool = False  # unsteered answers nearly always follow the instruction, fluently
    # Stores a JSON result under a key that must hold all that it depends on, so that a resumed run skips it.
    remember: Callable[[Any, Callable[[], Any]], Any] = lambda key, compute: compute()

    def merits(self, trial: Trial) -> list[float]:
        """The objective on each scored answer, such that higher is better."""
        return [self.sign * value for value in trial.scores[self.objective] if value is not None]

    def unscored_error(self) -> SteerboardError:
        return SteerboardError(f"no tuning answer has a '{self.objective}' score to choose by")


Tuner = Generator[list[Attempt], list[Trial], Pick]


class Choice(Strict):
    """An option's value that tuning chooses, written as {name: ...}."""

    metrics: ClassVar[tuple[str, ...]] = ()  # the cheap metrics that it reads

    @classmethod
    def read(cls, source: Source) -> Self:
        return source.parse(cls)

    def examples(self) -> list[Any]:
        """Values that it may give, with which the config is checked."""
        raise NotImplementedError

    @classmethod
    def answers(cls, choices: Mapping[str, Any], problem: Problem) -> int:
        """How many answers tuning needs at most. Raises SteerboardError for choices that it cannot tune."""
        raise NotImplementedError

    @classmethod
    def tune(cls, choices: Mapping[str, Any], problem: Problem) -> Tuner:
        """Tunes all of a row's choices. Where one of them is not a sweep, its class is the one asked."""
        raise NotImplementedError


tuner: Registry[type[Choice]] = Registry("tuner", "harness.tuning")
