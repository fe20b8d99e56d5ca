"""The rows of leaderboard.json."""

from dataclasses import dataclass, replace
from typing import Any

from harness.stats.columns import Column
from harness.stats.detection import DETECTION
from harness.stats.intervals import Estimate
from harness.stats.ranks import Difference, ranks_in
from harness.stats.run import Run


@dataclass(frozen=True)
class Row:
    model: str
    judge: str
    method: str
    task: str
    metric: str
    mean: float | None
    low: float | None
    high: float | None
    rank: int | None
    n: int
    unscored: int
    cut_off: int
    items: int  # pairs of concept and instruction with a score
    shared: int | None  # the fewest of them that it has in common with another ranked method
    reference: str | None  # the method that the difference and the win rate are against
    difference: float | None
    difference_low: float | None
    difference_high: float | None
    win_rate: float | None
    win_rate_low: float | None
    win_rate_high: float | None
    settings: dict[str, dict[str, Any]]

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.mean, self.low, self.high)


def judge_label(run: Run) -> str:
    return f"{run.audit.judge} (auditing {run.judge})" if run.audit else run.judge


def rows_of(run: Run, column: Column, differences: list[Difference]) -> list[Row]:
    ranks = ranks_in(column, differences)
    reference = run.reference if run.reference in column.cells else None
    rows = []
    for method, cell in column.cells.items():
        difference, wins = Estimate(), Estimate()
        if reference is not None and method != reference:
            difference, wins = _against(column, method, reference)
        estimate = column.estimator.mean(cell.scores)
        row = Row(
            model=column.model,
            judge=judge_label(run),
            method=method,
            task=column.task,
            metric=column.name,
            mean=estimate.mean,
            low=estimate.low,
            high=estimate.high,
            rank=ranks.get(method),
            n=cell.n,
            unscored=cell.unscored,
            cut_off=cell.cut_off,
            items=len(cell.scores),
            shared=min((d.n for d in differences if method in (d.method, d.other)), default=None),
            reference=reference,
            difference=difference.mean,
            difference_low=difference.low,
            difference_high=difference.high,
            win_rate=wins.mean,
            win_rate_low=wins.low,
            win_rate_high=wins.high,
            settings=run.settings.get(column.model, {}).get(method, {}),
        )
        rows.append(row)
    return rows


def by_concept(column: Column) -> dict[str, dict[str, Estimate]]:
    """concept -> method -> its estimate on that concept alone."""
    estimator = replace(column.estimator, over_concepts=False)
    present = sorted({concept for cell in column.cells.values() for concept in cell.scores.concept.tolist()})
    return {
        column.concepts[concept]: {
            method: estimator.mean(cell.scores[cell.scores.concept == concept])
            for method, cell in column.cells.items()
        }
        for concept in present
    }


def _against(column: Column, method: str, reference: str) -> tuple[Estimate, Estimate]:
    mine, theirs, estimator = column.cells[method].scores, column.cells[reference].scores, column.estimator
    difference = estimator.contrast(mine - theirs).estimate
    if column.name in DETECTION and not estimator.over_concepts:
        return difference, Estimate()  # a single text has no AUROC to win on
    gains = mine - theirs if column.metric.higher_is_better else theirs - mine
    return difference, estimator.win_rate(gains, by_concept=estimator.over_concepts)
