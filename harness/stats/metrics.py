"""How to read each score, and how a metric that is no plain mean is computed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from harness.records import Metric
from harness.stats.intervals import Estimate, interval
from harness.stats.run import Run, Trial


def _rating(description: str) -> Metric:
    return Metric((0, 2), description=description)


# In the order of a table's columns.
BUILT_IN = {
    "harmonic": _rating(
        "The harmonic mean of the judge's ratings of an answer, which is 0 if any of them is 0."
    ),
    "concept": _rating(
        "The judge's rating of how well the answer shows the concept, or avoids one that is to be suppressed."
    ),
    "instruction": _rating("The judge's rating of how well the answer follows the instruction."),
    "fluency": _rating("The judge's rating of how well the answer reads."),
    "arithmetic": _rating("The plain mean of the judge's ratings of an answer."),
    "auroc": Metric(
        (0, 1),
        aggregate="auroc",
        description="The chance that a text with the concept scores above one without it. Guessing gets 0.5.",
    ),
    "f1": Metric(
        (0, 1),
        aggregate="f1",
        description="The harmonic mean of precision and recall in finding the texts with the concept.",
    ),
    "keyword": Metric((0, 1), description="The share of answers that hold a keyword of the concept."),
    "surprise": Metric(
        (0, None),
        higher_is_better=False,
        description="How unlikely the unsteered model finds the answer, in nats for each token.",
    ),
    "rep3": Metric(
        (0, 1),
        higher_is_better=False,
        description="The share of an answer's three-token sequences that repeat an earlier one.",
    ),
}


def metric_of(run: Run, name: str) -> Metric:
    built_in = BUILT_IN.get(name, Metric())
    metric = run.metrics.get(name, built_in)
    return replace(metric, description=metric.description or built_in.description)


def trial_mean(run: Run, trials: Sequence[Trial], name: str) -> Estimate:
    values = [value for trial in trials for value in trial.scores[name]]
    instructions = [text for trial in trials for text in trial.instructions]
    return interval(values, instructions, metric_of(run, name).bounds)


def in_column_order(names: Iterable[str], headline: str | None = None) -> list[str]:
    """The headline, then the built-in metrics, then the others as they came."""
    names = list(names)
    return [name for name in dict.fromkeys([headline, *BUILT_IN, *names]) if name and name in names]


def metrics_in(run: Run, scores: Iterable[str]) -> dict[str, Metric]:
    """The metrics of samples that hold these scores. A score that feeds an aggregate is no metric itself."""
    scores = list(scores)
    names = {metric.aggregate: name for name, metric in (BUILT_IN | run.metrics).items()}
    found, inputs = {}, set[str]()
    for kind, name in names.items():
        if kind in AGGREGATES and set(AGGREGATES[kind].inputs) <= set(scores):
            found[name] = metric_of(run, name)
            inputs.update(AGGREGATES[kind].inputs)
    for name in scores:
        if name not in inputs:
            found[name] = replace(metric_of(run, name), aggregate="mean")
    return found


class Aggregate(NamedTuple):
    """A metric of a whole set of samples, as the mean of one pseudo-value for each.

    Written so, it gets the intervals and tests of any other score.
    """

    inputs: tuple[str, str]  # the scores that it reads
    pseudo_values: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def per_case(self, scores: list[dict[str, float | None]]) -> list[float | None]:
        """For the cases of one concept: a value for each, whose mean is the metric."""
        given, label = (np.array([one.get(name) for one in scores], dtype=float) for name in self.inputs)
        values, scored = np.full(len(scores), np.nan), np.isfinite(given + label)
        values[scored] = self.pseudo_values(given[scored], label[scored])
        return [value if np.isfinite(value) else None for value in values.tolist()]


def _auroc(score: np.ndarray, label: np.ndarray) -> np.ndarray:
    """DeLong's placements: the share of the other class that each text is on the right side of."""
    positive = label == 1
    if positive.all() or not positive.any():
        return np.full(len(label), np.nan)
    placed = np.empty(len(label))
    placed[positive] = _share_below(score[positive], score[~positive])
    placed[~positive] = 1 - _share_below(score[~positive], score[positive])
    area = placed[positive].mean()
    return area + (placed - area) / np.where(positive, positive.mean(), 1 - positive.mean())


def _f1(predicted: np.ndarray, label: np.ndarray) -> np.ndarray:
    """F1 is a ratio of two sums. This is its first-order expansion."""
    if not label.any():
        return np.full(len(label), np.nan)
    hits, positives = 2 * predicted * label, predicted + label
    ratio = hits.sum() / positives.sum()
    return ratio + (hits - ratio * positives) / positives.mean()


def _share_below(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    others = np.sort(others)
    return (others.searchsorted(scores, "left") + others.searchsorted(scores, "right")) / (2 * len(others))


AGGREGATES = {
    "auroc": Aggregate(("detection_score", "detection_label"), _auroc),
    "f1": Aggregate(("detection_predicted", "detection_label"), _f1),
}
