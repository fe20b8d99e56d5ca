"""How much more data would separate two tied methods."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from harness.stats.columns import Column, Difference
from harness.stats.estimator import MIN_DIFFERING
from harness.stats.intervals import ALPHA, NOISE, critical

POWER = 0.8
MOST = 1_000_000  # needing more than this counts as never


@dataclass(frozen=True)
class SampleSize:
    """How many more are needed, of either kind alone. None where no number would do."""

    difference: Difference
    instructions: int
    concepts: int
    more_instructions: int | None
    more_concepts: int | None


def sample_sizes(column: Column) -> list[SampleSize]:
    """The data that each tied pair needs, if its true difference is the observed one."""
    alpha = ALPHA / max(len(column.differences), 1)  # the strictest step of Holm's correction
    return [_sample_size(column, each, alpha) for each in column.differences if each.better is None]


def _sample_size(column: Column, tie: Difference, alpha: float) -> SampleSize:
    estimator = column.estimator
    paired = column.paired(tie.method, tie.other)
    instructions, concepts = len(np.unique(paired.instruction)), len(np.unique(paired.concept))
    if tie.mean is None or tie.low is None or tie.high is None or abs(tie.mean) < NOISE:
        return SampleSize(tie, instructions, concepts, None, None)

    observed = estimator.observed(paired)
    whole, gap = observed.spread(estimator.over_concepts), abs(tie.mean)
    variance = whole.variance
    if estimator.audited:  # the interval knows what the cheap judge adds
        variance = ((tie.high - tie.low) / 2 / critical(whole.units)) ** 2
    by_instruction, by_concept = observed.by(observed.instruction), observed.by(observed.concept)
    least_growth = MIN_DIFFERING / max(estimator.differing(paired), 1)

    def separates(growth: float, shrinking: float, units: float) -> bool:
        share = min(shrinking / whole.variance, 1) if whole.variance > NOISE**2 else 1
        left = variance * (1 - share + share / growth)
        left += (whole.seed_margin / critical(units)) ** 2  # only more seeds would shrink this part
        needed = critical(units, alpha) + critical(units, 2 * (1 - POWER))
        return growth >= least_growth and gap >= needed * left**0.5

    def with_instructions(growth: float) -> bool:
        units = by_instruction.units * growth
        return separates(growth, by_instruction.variance, min(units, by_concept.units) if sampled else units)

    def with_concepts(growth: float) -> bool:
        return separates(growth, by_concept.variance, min(by_concept.units * growth, by_instruction.units))

    sampled = estimator.over_concepts
    more_concepts = _fewest(concepts, with_concepts) if sampled else None
    return SampleSize(tie, instructions, concepts, _fewest(instructions, with_instructions), more_concepts)


def _fewest(have: int, enough: Callable[[float], bool]) -> int | None:
    more = bisect_left(range(MOST), True, lo=1, key=lambda more: enough((have + more) / have))
    return more if more < MOST else None
