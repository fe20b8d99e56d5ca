"""{sweep: [...]}: rates every value on every tuning instruction."""

import math
from collections.abc import Collection, Mapping
from itertools import product
from statistics import fmean, harmonic_mean
from typing import Any, Self

from harness.config.source import Source
from harness.records import CRITERIA
from harness.stats.run import Trial
from harness.tuning.base import Attempt, Choice, Pick, Problem, Tuner, Values, tuner


@tuner("sweep")
class Sweep(Choice):
    """Tries each listed value, and keeps the best."""

    values: tuple[Any, ...]
    """The values, written as a list right after the tuner's name, as in `{sweep: [0.2, 0.4]}`."""

    @classmethod
    def read(cls, source: Source) -> Self:
        if not isinstance(source.data, list) or not source.data:
            raise source.error("expected a list of values to try, such as [0.2, 0.4]")
        return cls(values=tuple(source.data))

    @property
    def is_numeric(self) -> bool:
        return all(type(value) in (int, float) for value in self.values)

    def examples(self) -> list[Any]:
        """In the order that breaks ties: the smallest number, or else the first listed."""
        return sorted(set(self.values), key=lambda v: (abs(v), v)) if self.is_numeric else list(self.values)

    @classmethod
    def answers(cls, choices: Mapping[str, Any], problem: Problem) -> int:
        return problem.size * math.prod(len(choice.examples()) for choice in choices.values())

    @classmethod
    def tune(cls, choices: Mapping[str, Any], problem: Problem) -> Tuner:
        points = grid(choices)
        trials = yield [Attempt(values) for values in points]
        tried = list(zip(points, trials, strict=True))
        if problem.objective == "harmonic":
            tried.sort(key=lambda pair: -_balance(pair[1]))
        return best(choices, [(values, problem.merits(trial)) for values, trial in tried], problem)


def _balance(trial: Trial) -> float:
    """The harmonic mean of the mean ratings, which breaks ties.

    Where few answers get all three ratings at once, the smallest value would win, and it may not steer.
    """
    columns = ([value for value in trial.scores.get(name, ()) if value is not None] for name in CRITERIA)
    return round(harmonic_mean([fmean(column) if column else 0 for column in columns]), 12)


def grid(choices: Mapping[str, Any]) -> list[Values]:
    axes = [choice.examples() for choice in choices.values()]
    return [dict(zip(choices, values, strict=True)) for values in product(*axes)]


def best(choices: Mapping[str, Any], tried: list[tuple[Values, list[float]]], problem: Problem) -> Pick:
    """The first point with the highest mean merit."""
    most = max(len(merits) for _, merits in tried)
    if not most:
        raise problem.unscored_error()
    # A few lucky answers must not beat a value that was scored in full.
    means = [(values, fmean(merits)) for values, merits in tried if 2 * len(merits) > most]
    values, top = max(means, key=lambda point: round(point[1], 12))
    if len(means) > 1 and all(math.isclose(mean, top) for _, mean in means):
        return Pick(values, (f"every value tied at {problem.objective} {problem.sign * top:.2f}",))
    notes: tuple[str, ...] = ()
    for path, choice in choices.items():
        if choice.is_numeric:
            notes += at_edge(path, values[path], choice.values)
    return Pick(values, notes)


def at_edge(path: str, value: float, allowed: Collection[float]) -> tuple[str, ...]:
    """A note, if a better value may lie beyond those that could be tried."""
    if len(set(allowed)) > 1 and value in (min(allowed), max(allowed)):
        return (f"the best {path}, {value}, lies at the edge of its range",)
    return ()
