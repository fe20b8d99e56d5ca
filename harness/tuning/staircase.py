"""{staircase: [...]}: finds a strength from few answers, each of which says which way to go.

An answer without the concept asks for more, and a broken one for less.
"""

import math
import random
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter, ValidationError

from harness.config.base import Strict
from harness.config.source import Source
from harness.errors import SteerboardError
from harness.stats.run import Trial
from harness.tuning.adaptive import Inner, apart, at_each, flat
from harness.tuning.base import Attempt, Pick, Problem, Tuner, tuner
from harness.tuning.sweep import Sweep, at_edge
from harness.tuning.thresholds import Thresholds

MIN_ANSWERS, ROUNDS = 12, 4
REACH = 4  # it may go this many times beyond the listed values
RUNGS = 49


@tuner("staircase")
class Staircase(Sweep):
    """Starts among the listed values, and follows the ratings up or down, beyond them if need be."""

    values: tuple[Any, ...]
    """The usual values, of which two are enough, as in `{staircase: [0.2, 0.8]}`."""

    @classmethod
    def read(cls, source: Source) -> Self:
        choice = super().read(source)
        if not choice.is_usable:
            raise source.error("expected two or more different numbers above 0, such as [0.2, 0.8]")
        return choice

    @property
    def is_usable(self) -> bool:
        return self.is_numeric and 0 < min(self.values, default=0) < max(self.values) < math.inf

    def suits(self, method: type[Strict], option: str) -> bool:
        """Whether the option is known to allow every value that it may try."""
        validators = method.__pydantic_decorators__.field_validators.values()
        if not self.is_usable or any(option in validator.info.fields for validator in validators):
            return False
        allowed = TypeAdapter(method.model_fields[option].rebuild_annotation())
        try:
            for value in self.examples():
                allowed.validate_python(value)
        except ValidationError:
            return False
        return True

    def examples(self) -> list[Any]:
        rungs = self.rungs()
        fractions = [rung for rung in rungs if not rung.is_integer()]
        return [*super().examples(), rungs[0], *fractions[:1], rungs[-1]]

    def rungs(self) -> tuple[float, ...]:
        """Every value that it may try."""
        spaced = np.geomspace(min(self.values) / REACH, max(self.values) * REACH, RUNGS)
        return tuple(dict.fromkeys(float(f"{value:.2g}") for value in spaced))

    @classmethod
    def answers(cls, choices: Mapping[str, Any], problem: Problem) -> int:
        if problem.objective != "harmonic":
            return Sweep.answers(_as_sweeps(choices), problem)
        own, points = apart(choices)
        if len(own) > 1:
            raise SteerboardError("`staircase` tunes one option of a row. Sweep the others.")
        return len(points) * _budget(problem)

    @classmethod
    def tune(cls, choices: Mapping[str, Any], problem: Problem) -> Tuner:
        if problem.objective != "harmonic":  # only the ratings say which way to go
            return Sweep.tune(_as_sweeps(choices), problem)
        own, points = apart(choices)
        [(path, choice)] = own.items()
        return at_each(points, lambda: _climb(path, choice, problem))


def _climb(path: str, choice: Staircase, problem: Problem) -> Inner:
    rungs, merits = choice.rungs(), []
    thresholds = Thresholds(rungs, usual=choice.values, assume_intact=problem.assume_intact)
    order = random.Random(problem.seed).sample(range(problem.size), problem.size)
    for numbers in np.array_split(range(_budget(problem)), ROUNDS):
        strengths = thresholds.worth_trying(len(numbers))
        trials = yield [
            Attempt({path: strength}, items=(order[number % problem.size],), sample=number // problem.size)
            for strength, number in zip(strengths, numbers.tolist(), strict=True)
        ]
        for strength, trial in zip(strengths, trials, strict=True):
            if own := problem.merits(trial):
                thresholds.observe(strength, *_ratings(trial, problem))
                merits += own
    if not merits:
        raise problem.unscored_error()
    strength, chance = thresholds.best()
    notes = () if any(merits) else flat(merits, problem)
    notes += at_edge(path, strength, rungs)
    return chance, Pick({path: strength}, notes)


def _ratings(trial: Trial, problem: Problem) -> tuple[float, float]:
    """An answer's concept rating, and the lowest of its others."""
    ratings: dict[str, Any] = {name: trial.scores[name][0] for name in problem.criteria}
    return ratings.pop("concept"), min(ratings.values())


def _budget(problem: Problem) -> int:
    return max(MIN_ANSWERS, problem.size)


def _as_sweeps(choices: Mapping[str, Any]) -> dict[str, Sweep]:
    return {path: Sweep(values=choice.values) for path, choice in choices.items()}
