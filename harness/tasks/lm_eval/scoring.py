"""An lm-eval task's scores on each document."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Real
from statistics import fmean
from typing import Any

import numpy as np
from lm_eval.api.metrics import mean, nanmean

from harness.records import Metric, Score
from harness.stats.metrics import BUILT_IN
from harness.tasks.base import Case, Scored

NO_VALUE = Score(None, "lm-eval gave no finite value")


def score_documents(
    task: Any, answered: Sequence[tuple[Case, Sequence[Any]]]
) -> tuple[list[Scored], dict[str, Metric]]:
    """Each document's scores, and how to read them."""
    documents = {case: _with_replies(case.data.instances, replies) for case, replies in answered}
    if not documents:
        return [], {}
    task._instances = [instance for instances in documents.values() for instance in instances]
    task.apply_filters()
    results: dict[tuple[str, str], dict[Case, Any]] = defaultdict(dict)
    for case, instances in documents.items():
        for filter_name in instances[0].filtered_resps:
            filtered = [instance.filtered_resps[filter_name] for instance in instances]
            for metric, value in task.process_results(instances[0].doc, filtered).items():
                results[metric, filter_name][case] = value

    scores: dict[Case, dict[str, float | Score]] = {case: {} for case in documents}
    scales = {}
    for (metric, filter_name), items in results.items():
        suffix, numbers = per_document(task.aggregation().get(metric, mean), list(items.values()))
        name = _score_name(metric + suffix, filter_name)
        scales[name] = _scale(task, metric, numbers)
        values = dict(zip(items, numbers, strict=True))
        for case in documents:
            value = values.get(case)
            scores[case][name] = NO_VALUE if value is None else value
    return [Scored(case, scores[case], _answer(documents[case])) for case in documents], scales


def promised_scales(task: Any) -> dict[str, Metric]:
    return {
        _score_name(metric, ensemble.name): _scale(task, metric, [])
        for ensemble in task._filters
        for metric in task.higher_is_better()
    }


def _with_replies(instances: Sequence[Any], replies: Sequence[Any]) -> list[Any]:
    """Copies, since the rows share their instances. One that is repeated gets several replies."""
    waiting = iter(replies)
    return [
        replace(instance, resps=[next(waiting) for _ in range(instance.repeats)], filtered_resps={})
        for instance in instances
    ]


def _score_name(metric: str, filter_name: str) -> str:
    return metric if filter_name == "none" and metric not in BUILT_IN else f"{metric},{filter_name}"


def _scale(task: Any, metric: str, values: Sequence[float | None]) -> Metric:
    is_share = metric.startswith(("acc", "exact_match")) and all(0 <= (value or 0) <= 1 for value in values)
    return Metric(
        bounds=(0, 1) if is_share else (None, None),
        higher_is_better=task.higher_is_better().get(metric) is not False,
        capability=True,
    )


def _answer(parts: Sequence[Any]) -> str:
    """What was generated, or the likeliest continuation."""
    if parts[0].request_type == "generate_until":
        return parts[0].resps[0]
    choices = [part for part in parts if part.request_type == "loglikelihood" and part.args[0]]
    return max(choices, key=lambda part: part.resps[0][0]).args[1] if len(choices) > 1 else ""


def per_document(aggregate: Callable, items: list[Any]) -> tuple[str, list[float | None]]:
    """A leaderboard averages over documents, but metrics such as perplexity are defined on a whole corpus.

    This gives a suffix for the metric's name, and a value for each item. With no suffix, their mean is
    lm-eval's figure.
    """
    if aggregate in (mean, nanmean):
        return "", [_number(float, item) for item in items]
    if not all(map(_is_numeric, items)):  # leaving each text out in turn would take hours
        return "_per_document", [_number(aggregate, [item]) for item in items]
    return "", _pseudo_values(aggregate, items)


def _pseudo_values(aggregate: Callable, items: list[Any]) -> list[float | None]:
    """The jackknife's, centred on the corpus's value: their spread gives its standard error."""
    whole = _number(aggregate, items)
    if whole is None or len(items) == 1:
        return [whole] * len(items)
    names = [repr(item) for item in items]
    distinct = {name: index for index, name in enumerate(names)}
    without: dict[str, Any] = {
        name: _number(aggregate, items[:i] + items[i + 1 :]) for name, i in distinct.items()
    }
    if None in without.values():
        return [None] * len(items)
    centre = fmean(without[name] for name in names)
    return [whole + (len(items) - 1) * (centre - without[name]) for name in names]


def _number(function: Callable, argument: Any) -> float | None:
    try:
        value = float(function(argument))
    except (ArithmeticError, TypeError, ValueError):
        return None
    return value if math.isfinite(value) else None


def _is_numeric(item: Any) -> bool:
    return (
        all(map(_is_numeric, item)) if isinstance(item, tuple | list | np.ndarray) else isinstance(item, Real)
    )
