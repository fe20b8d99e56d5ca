"""{optimize: ...}: Bayesian optimisation of any number of strengths, on single noisy answers."""

import math
import random
from collections.abc import Callable, Mapping
from statistics import fmean
from typing import Any, ClassVar, Literal

from pydantic import Field

from harness.digests import code_digest
from harness.errors import SteerboardError
from harness.stats.run import Trial
from harness.tuning import surrogate
from harness.tuning.adaptive import Inner, Range, apart, at_each, flat
from harness.tuning.auxiliary import PUBLISHED, auxiliary, fit_auxiliary, scored
from harness.tuning.base import Attempt, Choice, Pick, Problem, Tuner, Values, tuner
from harness.tuning.surrogate import Point

EDGE = 0.01  # of the range


@tuner("optimize")
class Optimize(Choice):
    """Models the cost with a Gaussian process, and tries where it expects the most improvement."""

    steps: int = Field(200, ge=2, le=2000)
    """How many points it tries, for each concept."""
    range: Range = (0.0, 1.0)
    """The bounds of each strength, in the row's unit. Set it for `absolute`; narrow it for many vectors."""
    batch: int = Field(20, ge=1, le=128)
    """How many points it proposes at a time."""
    initial: int | None = Field(None, ge=2)
    """How many points are spread evenly at the start. By default one batch, and at least 10."""
    instructions: int = Field(1, ge=1)
    """How many answers rate one point. The steps take the tuning instructions in turn."""
    kernel: Literal["rbf", "matern"] = "rbf"
    """The Gaussian process's kernel: `rbf`, or `matern` with a smoothness of 2.5."""
    auxiliary_weight: float = Field(0.05, ge=0)
    """An answer whose harmonic mean is 0 costs this times |surprise - s0| + k·rep3."""
    s0: float | Literal["fit"] = "fit"
    """The surprise that this cost aims at, or `fit`. The Eiffel Tower study used 1.2."""
    k: float | Literal["fit"] = PUBLISHED[1]
    """The weight of rep3 in this cost, or `fit`."""
    resample_every: int = Field(5, ge=0)
    """The number of steps after which the best point so far is tried again. 0 is never."""
    starts: int = Field(500, ge=2, le=5000)
    """How many starting points the search for the final pick has."""
    beta: float = Field(1.0, ge=0)
    """The larger it is, the more the final pick avoids uncertain points."""

    metrics: ClassVar = ("surprise", "rep3")

    def examples(self) -> list[Any]:
        low, high = self.range
        return [low, high, low + (high - low) / math.pi]  # an option of whole numbers refuses the last

    @classmethod
    def answers(cls, choices: Mapping[str, Any], problem: Problem) -> int:
        own, points = apart(choices)
        options = _shared(own)
        if options.instructions > problem.size:
            raise SteerboardError(
                f"`instructions` is {options.instructions}, but tuning has only {problem.size} of them"
            )
        return len(points) * options.steps * options.instructions

    @classmethod
    def tune(cls, choices: Mapping[str, Any], problem: Problem) -> Tuner:
        own, points = apart(choices)
        return at_each(points, lambda: _shared(own)._minimise(own, problem))

    def _minimise(self, choices: Mapping[str, "Optimize"], problem: Problem) -> Inner:
        def stored(function: Callable[..., Any], *arguments: Any) -> Any:
            key = [code_digest(function), *arguments]
            return problem.remember(key, lambda: function(*arguments))

        axes = [path for path in choices for _ in range(problem.dimensions if path == "strength" else 1)]
        first = min(self.initial or max(self.batch, 10), self.steps)
        batch = stored(surrogate.spread, len(axes), first, problem.seed)
        points: list[list[float]] = []
        trials: list[Trial] = []
        while True:
            places = enumerate(batch, len(points))
            trials += yield [self._attempt(_values(p, axes, choices), step, problem) for step, p in places]
            points += batch
            seen, costs = self._costs(points, trials, problem)
            if not (steps := range(len(points), min(len(points) + self.batch, self.steps))):
                break
            again = [bool(self.resample_every) and (step + 1) % self.resample_every == 0 for step in steps]
            seed = problem.seed + len(points)
            fresh, incumbent = stored(surrogate.propose, seen, costs, self.kernel, again.count(False), seed)
            batch = [incumbent if repeat else fresh.pop() for repeat in again]
        point, cost = stored(surrogate.settle, seen, costs, self.kernel, self.starts, self.beta, problem.seed)
        return -cost, Pick(_values(point, axes, choices), self._notes(point, axes, trials, problem))

    def _attempt(self, values: Values, step: int, problem: Problem) -> Attempt:
        """Steps go through the instructions in turn, and draw new answers each time round."""
        lap, place = divmod(step, problem.size // self.instructions)
        order = random.Random(f"{problem.seed} {lap}").sample(range(problem.size), problem.size)
        return Attempt(values, tuple(order[place * self.instructions :][: self.instructions]), lap)

    def _costs(
        self, points: list[Point], trials: list[Trial], problem: Problem
    ) -> tuple[list[Point], list[float]]:
        """The points that have a scored answer, and their mean costs."""
        s0, k = self._constants(trials)
        weight = self.auxiliary_weight if problem.objective == "harmonic" else 0

        def cost(trial: Trial, index: int, value: float) -> float:
            if value or not weight:
                return -problem.sign * value
            surprise, rep3 = (trial.scores[name][index] for name in self.metrics)
            return weight * auxiliary(surprise or 0.0, rep3 or 0.0, s0, k)  # an empty answer has no surprise

        each = [
            [
                cost(trial, i, value)
                for i, value in enumerate(trial.scores[problem.objective])
                if value is not None
            ]
            for trial in trials
        ]
        if not any(each):
            raise problem.unscored_error()
        seen = [point for point, costs in zip(points, each, strict=True) if costs]
        return seen, [fmean(costs) for costs in each if costs]

    def _constants(self, trials: list[Trial]) -> tuple[float, float]:
        """s0 and k. The published values stand in until the answers allow a fit."""
        s0, k = (None if value == "fit" else value for value in (self.s0, self.k))
        fit = None in (s0, k) and fit_auxiliary(scored(trials, (*self.metrics, "arithmetic")), s0, k)
        return fit or (PUBLISHED[0] if s0 is None else s0, PUBLISHED[1] if k is None else k)

    def _notes(self, point: Point, axes: list[str], trials: list[Trial], problem: Problem) -> tuple[str, ...]:
        if notes := flat([merit for trial in trials for merit in problem.merits(trial)], problem):
            return notes
        # Among several strengths, one at the bottom is only a vector that is not needed.
        at_edge = (
            path for path, x in zip(axes, point, strict=True) if x > 1 - EDGE or (x < EDGE and len(axes) == 1)
        )
        return tuple(f"the best {path} lies at the edge of its range" for path in dict.fromkeys(at_edge))


def _shared(choices: Mapping[str, Optimize]) -> Optimize:
    """One optimiser serves the row, so an option may be given beside any of its ranges."""
    options: dict[str, Any] = {}
    for choice in choices.values():
        for name, value in choice.model_dump(exclude_unset=True, exclude={"range"}).items():
            if options.setdefault(name, value) != value:
                raise SteerboardError(f"one optimiser serves a row, so `{name}` cannot have two values")
    return Optimize(**options)


def _values(point: Point, axes: list[str], choices: Mapping[str, Optimize]) -> Values:
    numbers: dict[str, list[float]] = {path: [] for path in choices}
    for path, x in zip(axes, point, strict=True):
        low, high = choices[path].range
        numbers[path].append(float(f"{low + x * (high - low):.4g}"))
    return {path: each if len(each) > 1 else each[0] for path, each in numbers.items()}
