"""A 95% interval for a mean that holds for few, skewed and related scores."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import hypot, inf, isfinite, sqrt
from typing import NamedTuple

import numpy as np

ALPHA = 0.05
RARE = 0.1  # a small sample may well have missed an outcome this common
NOISE = 1e-9  # smaller differences are rounding

# For intervals over concepts, calibrated on real scores with `python -m bench.report concepts`.
COUNTED = 0.6  # the means of a few concepts are far from normal, so Student's t counts this share of them
DRAWS = 3  # a whole concept or instruction seldom lies at the far bound, so each counts as this many draws

Bounds = tuple[float | None, float | None]


class Estimate(NamedTuple):
    """A mean and its 95% interval. What cannot be computed is None."""

    mean: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Spread:
    """What an interval needs to know about a sample of independent units."""

    mean: float
    variance: float  # of the mean
    units: float  # fewer than the clusters, where their sizes differ
    smallest: float  # of the units' own means
    largest: float
    draws: float  # how many independent chances a rare outcome had to show up
    counted: float = 1.0  # the share of the units that Student's t counts
    seeds: int = 1
    seed_margin: float = 0.0  # half the interval that the spread between seeds alone would give

    @property
    def constant(self) -> bool:
        return max(self.largest - self.smallest, sqrt(self.variance), self.seed_margin) < NOISE


def interval(
    values: Sequence[float | None], clusters: Sequence[Hashable] | None = None, bounds: Bounds = (None, None)
) -> Estimate:
    """The mean of the scored values. Those with the same cluster label count as related."""
    scores = np.array(values, dtype=float)
    scored = np.isfinite(scores)
    if not scored.any():
        return Estimate()
    ids = np.arange(len(scores)) if clusters is None else numbered(clusters)
    return limits(clustered(scores[scored], np.ones(scored.sum()), ids[scored]), bounds)


def numbered(labels: Sequence[Hashable]) -> np.ndarray:
    ids: dict[Hashable, int] = {}
    return np.array([ids.setdefault(label, len(ids)) for label in labels], dtype=np.int64)


def clustered(values: np.ndarray, weights: np.ndarray, clusters: np.ndarray) -> Spread:
    """The cluster-robust variance of a weighted mean."""
    _, ids = np.unique(clusters, return_inverse=True)
    sizes = np.bincount(ids, weights)
    means, shares = np.bincount(ids, weights * values) / sizes, sizes / sizes.sum()
    mean = float((weights * values).sum() / weights.sum())
    units = round(float((shares @ shares) ** 2 / (shares**4).sum()), 9)  # Satterthwaite's
    # A cluster pulls the mean towards itself, and a large one more so. With equal sizes this is n / (n - 1).
    unbias = 1 / (1 - 2 * shares + shares @ shares) if len(shares) > 1 else 0
    variance = float((unbias * (shares * (means - mean)) ** 2).sum())
    return Spread(
        mean=mean,
        variance=variance,
        units=units,
        smallest=float(means.min()),
        largest=float(means.max()),
        draws=units,
    )


def crossed(instructions: Spread, concepts: Spread, both: Spread) -> Spread:
    """Two-way clustering: each grouping's variance, less what the two count twice."""
    variances = instructions.variance, concepts.variance
    units = min(instructions.units, concepts.units)
    wider = max(instructions, concepts, key=lambda spread: spread.variance)  # its skew is the one to follow
    return Spread(
        mean=instructions.mean,
        variance=max(sum(variances) - both.variance, *variances),
        units=units,
        smallest=wider.smallest,
        largest=wider.largest,
        draws=min(DRAWS * units, both.units),
        counted=COUNTED,
    )


def critical(units: float, alpha: float = ALPHA) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(max(units - 1, 1), 1 - alpha / 2))


def limits(spread: Spread, bounds: Bounds, rare: float = RARE) -> Estimate:
    """The widest of Student's interval, one that follows the skew, and room for outcomes not yet seen.

    That room fades once the sample would hardly have missed an outcome of probability `rare`.
    """
    mean = spread.mean
    floor = min(mean, -inf if bounds[0] is None else bounds[0])
    ceiling = max(mean, inf if bounds[1] is None else bounds[1])
    bounded = isfinite(ceiling - floor)
    if spread.constant and not bounded:
        return Estimate(mean)
    margin = critical(spread.units * spread.counted) * sqrt(spread.variance)
    reached = [mean - margin, mean + margin, *_skewed(spread, open_ended=isfinite(floor) and ceiling == inf)]
    if bounded:
        share = _unseen_share(spread, rare)
        reached += [mean + share * (bound - mean) for bound in (floor, ceiling)]
    below = hypot(mean - min(reached), spread.seed_margin)
    above = hypot(max(reached) - mean, spread.seed_margin)
    return Estimate(mean, float(max(mean - below, floor)), float(min(mean + above, ceiling)))


def _skewed(spread: Spread, open_ended: bool) -> list[float]:
    """An interval that is longer on the side where the scores have their tail.

    The units are treated as flips of a coin that shows the smallest or the largest of them. The number of
    flips is chosen to give the observed variance, and the result is the exact (Clopper-Pearson) interval.
    """
    from scipy.special import betaincinv

    above, below = spread.mean - spread.smallest, spread.largest - spread.mean
    if min(above, below) < NOISE or spread.units <= 1:
        return []
    flips = above * below / spread.variance + 1
    if open_ended:  # the same formula with the ceiling far away is the gamma interval
        below *= 10
        flips = above * below / spread.variance * (critical(inf) / critical(spread.units)) ** 2
    span = above + below
    heads, tails = flips * above / span, flips * below / span
    ends = betaincinv(heads, tails + 1, ALPHA / 2), betaincinv(heads + 1, tails, 1 - ALPHA / 2)
    return [spread.smallest + span * end for end in ends]


def _unseen_share(spread: Spread, rare: float) -> float:
    """How much of the population a sample of this size could have missed altogether."""
    if spread.constant:
        return 1 - (ALPHA / 2) ** (1 / spread.draws)
    fading = min(1.0, (1 - rare) ** spread.units / ALPHA)
    return fading * (1 - ALPHA ** (1 / spread.draws))
