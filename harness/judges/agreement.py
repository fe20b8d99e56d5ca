"""How well two sets of ratings agree."""

from collections.abc import Iterable, Sequence
from itertools import combinations_with_replacement
from typing import Any

from harness.phrases import listed

RATINGS = range(3)


def confusion(reference: Any, rated: Any) -> list[list[int]]:
    """Counts, with a row for each reference rating."""
    counts = [[0 for _ in RATINGS] for _ in RATINGS]
    for row, column in zip(reference, rated, strict=True):
        counts[int(row)][int(column)] += 1
    return counts


def kappa(counts: Sequence[Sequence[int]]) -> float | None:
    """Cohen's kappa with quadratic weights. None if both sides give one and the same rating throughout."""
    rows, columns = [sum(row) for row in counts], [sum(column) for column in zip(*counts, strict=True)]
    observed = sum((i - j) ** 2 * counts[i][j] for i in RATINGS for j in RATINGS)
    by_chance = sum((i - j) ** 2 * rows[i] * columns[j] for i in RATINGS for j in RATINGS)
    return 1 - sum(rows) * observed / by_chance if by_chance else None


def kappa_interval(reference: Any, rated: Any, groups: Sequence[str]) -> tuple[float, float] | None:
    """A 95% bootstrap interval that draws whole groups, since answers to one instruction are related."""
    import numpy as np

    names, group = np.unique(groups, return_inverse=True)
    counts = np.zeros((len(names), 3, 3), dtype=int)
    np.add.at(counts, (group, np.asarray(reference, dtype=int), np.asarray(rated, dtype=int)), 1)
    random = np.random.default_rng(0)
    draws = [kappa(counts[random.integers(len(names), size=len(names))].sum(0).tolist()) for _ in range(1000)]
    defined = [value for value in draws if value is not None]
    if len(set(defined)) < 2:
        return None
    low, high = np.quantile(defined, [0.025, 0.975])
    return float(low), float(high)


def best_cuts(reference: Any, values: Any) -> tuple[float, float]:
    """The two cuts that turn a continuous value into the ratings that agree best with the reference."""
    import numpy as np

    values = np.asarray(values)
    levels = np.unique(np.quantile(values, np.linspace(0, 1, 61)))
    candidates = [levels[0], *(levels[1:] + levels[:-1]) / 2, levels[-1] + 1e-3]
    low, high = max(
        combinations_with_replacement(candidates, 2),
        key=lambda cuts: kappa(confusion(reference, np.digitize(values, cuts))) or 0,
    )
    return float(low), float(high)


def agreement_on_kinds(
    agreement: dict[str, Any] | None, kinds: Iterable[str]
) -> tuple[dict[str, float] | None, str | None]:
    """The kappas to quote under a table with these kinds of concept, and what they were measured on."""
    if not agreement:
        return None, None
    by_kind, shown = agreement["by_kind"], list(dict.fromkeys(kinds))
    if not by_kind:
        return agreement["kappa"], agreement["description"]
    measured = [kind for kind in shown if kind in by_kind]
    if not measured:
        return None, None
    lowest = {
        criterion: min(kappas)
        for criterion in agreement["kappa"]
        if (kappas := [by_kind[kind][criterion] for kind in measured if criterion in by_kind[kind]])
    }
    details = ["each is the lowest over these kinds"] if len(measured) > 1 else []
    if others := [kind for kind in shown if kind not in by_kind]:
        details.append(f"not measured for {_plurals(others)}")
    labels = f"the {_plurals(measured)} among {agreement['description']}"
    return lowest, f"{labels} ({'; '.join(details)})" if details else labels


def _plurals(kinds: Sequence[str]) -> str:
    return listed([f"{kind}s" for kind in kinds], "kind")
