"""The auxiliary cost |surprise - s0| + k·rep3, which tells one failed answer from another."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

from harness.stats.run import Trial

PUBLISHED = (1.2, 3.0)  # s0 and k of the Eiffel Tower Llama study
WEIGHTS = [step / 2 for step in range(21)]  # the values of k that a fit tries
LEVELS = 41  # how many quantiles of surprise it tries as s0
FEWEST = 8  # answers to fit on


def auxiliary(surprise: Any, rep3: Any, s0: float, k: float) -> Any:
    return abs(surprise - s0) + k * rep3


def scored(trials: Iterable[Trial], names: Sequence[str]) -> list[tuple[float, ...]]:
    """These scores of each answer that has them all."""
    columns = ([trial.scores.get(name, ()) for name in names] for trial in trials)
    return [answer for each in columns for answer in zip(*each, strict=False) if None not in answer]


def fit_auxiliary(
    answers: Sequence[Sequence[float]], s0: float | None = None, k: float | None = None
) -> tuple[float, float] | None:
    """The s0 and k, where not given, whose cost best tracks the judge on (surprise, rep3, mean rating)."""
    import numpy as np

    if len(answers) < FEWEST:
        return None
    surprise, rep3, rating = np.array(answers).T
    targets = np.quantile(surprise, np.linspace(0, 1, LEVELS)).round(3).tolist()
    pairs = list(product(targets if s0 is None else [s0], WEIGHTS if k is None else [k]))
    with np.errstate(invalid="ignore", divide="ignore"):
        correlations = np.array([np.corrcoef(auxiliary(surprise, rep3, *p), rating)[0, 1] for p in pairs])
    return pairs[np.nanargmin(correlations.round(9))] if (correlations < 0).any() else None
