"""Sorts a run's samples into columns: one model, task and metric, with a cell for each method."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from harness.records import Metric
from harness.stats.detection import DETECTION, LABEL, per_text
from harness.stats.intervals import RARE, numbered
from harness.stats.metrics import in_column_order, metric_of
from harness.stats.run import Run, Sample
from harness.stats.scores import Estimator, Scores

AVERAGE = "Average"  # stands in for the model in a column that averages over the models


@dataclass(frozen=True)
class Cell:
    scores: Scores
    n: int
    unscored: int
    coverage: float  # the share that is scored, by the judge that failed more
    cut_off: int  # answers that reached the token limit


@dataclass(frozen=True)
class Column:
    model: str
    task: str
    name: str
    metric: Metric
    estimator: Estimator
    cells: dict[str, Cell]  # by method
    concepts: list[str]  # names, by id


def columns_of(run: Run) -> list[Column]:
    samples = run.samples
    ids = np.stack(
        [
            numbered([(s.model, s.concept, s.instruction) for s in samples]),
            numbered([s.instruction for s in samples]),
            numbered([s.concept for s in samples]),
        ]
    )
    concepts = list(dict.fromkeys(s.concept for s in samples))
    audited = {name for s in samples for name in s.audited or ()} if run.audit else set()
    groups: dict[tuple[str, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, sample in enumerate(samples):
        groups[sample.model, sample.task][sample.method].append(index)

    columns = []
    for (model, task), methods in groups.items():
        cells: dict[str, dict[str, Cell]] = defaultdict(dict)
        for method, indices in methods.items():
            own = [samples[index] for index in indices]
            for name in _metric_names(own):
                cells[name][method] = _cell(own, ids[:, indices], name, name in audited)
        for name in in_column_order(list(cells)):
            metric = metric_of(run, name)
            rare = 0 if name in DETECTION else RARE  # a good detector's errors are rare at any sample size
            estimator = Estimator(metric.bounds, run.generalize == "concepts", name in audited, rare)
            columns.append(Column(model, task, name, metric, estimator, cells[name], concepts))
    return columns


def averages_of(columns: list[Column]) -> list[Column]:
    """For each task and metric that several models have, the methods that ran on all of them."""
    groups = defaultdict(list)
    for column in columns:
        groups[column.task, column.name].append(column)
    averages = []
    for group in groups.values():
        cells = {}
        for method in group[0].cells:
            parts = [column.cells[method] for column in group if method in column.cells]
            if len(parts) == len(group) > 1 and all(part.n for part in parts):
                cells[method] = Cell(
                    Scores.pooled([part.scores for part in parts]),
                    n=sum(part.n for part in parts),
                    unscored=sum(part.unscored for part in parts),
                    coverage=min(part.coverage for part in parts),
                    cut_off=sum(part.cut_off for part in parts),
                )
        if cells:
            averages.append(replace(group[0], model=AVERAGE, cells=cells))
    return averages


def _metric_names(samples: list[Sample]) -> list[str]:
    derived = {score: metric for metric, (score, _) in DETECTION.items()}
    names = dict.fromkeys(name for sample in samples for name in sample.scores)
    return [derived.get(name, name) for name in names if name != LABEL]


def _cell(samples: list[Sample], ids: np.ndarray, name: str, audited: bool) -> Cell:
    if name in DETECTION and LABEL in samples[0].scores:
        values, weights = per_text(name, [s.scores for s in samples], concepts=ids[2])
    else:
        values, weights = np.array([s.scores.get(name) for s in samples], dtype=float), np.ones(len(samples))
    scored = np.isfinite(values)
    coverage, strong = float(scored.mean()), np.full(len(samples), np.nan)
    if audited:
        strong = np.array([(s.audited or {}).get(name) for s in samples], dtype=float)
        asked = sum(s.audited is not None for s in samples)
        coverage = min(coverage, float(np.isfinite(strong).sum() / max(asked, 1)))

    _, first, item = np.unique(ids[0, scored], return_index=True, return_inverse=True)
    weight = np.bincount(item, weights[scored])
    value, strong = (np.bincount(item, (weights * each)[scored]) / weight for each in (values, strong))
    items, instructions, concepts = ids[:, scored][:, first]
    return Cell(
        Scores(items, instructions, concepts, value, weight, strong),
        n=int(scored.sum()),
        unscored=int((~scored).sum()),
        coverage=coverage,
        cut_off=sum(s.finish_reason == "length" for s in samples),
    )
