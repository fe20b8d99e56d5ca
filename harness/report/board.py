"""A run's statistics, each computed once and only when asked for."""

from collections.abc import Sequence
from functools import cached_property

from harness.stats.columns import Column, averages_of, columns_of
from harness.stats.leaderboard import Row, rows_of
from harness.stats.metrics import metric_of
from harness.stats.ranks import Difference, differences_in
from harness.stats.run import Run


class Board:
    def __init__(self, run: Run, metrics: Sequence[str] = (), order: Sequence[str] = ()):
        self.run = run
        self.metrics = list(metrics)  # those to show, in this order; all if empty
        self.order = list(order)  # of the methods in a table; best first if empty
        self._differences: dict[int, list[Difference]] = {}

    @cached_property
    def columns(self) -> list[Column]:
        columns = columns_of(self.run)
        return [c for name in self.metrics for c in columns if c.name == name] if self.metrics else columns

    @cached_property
    def average_columns(self) -> list[Column]:
        return averages_of(self.columns)

    @cached_property
    def rows(self) -> list[Row]:
        """A row for each model, task, metric and method."""
        return self._rows(self.columns)

    @cached_property
    def averages(self) -> list[Row]:
        """The same, averaged over the models, where there are several."""
        return self._rows(self.average_columns)

    @cached_property
    def headlines(self) -> list[Column]:
        """Each model and task's first metric that has a score."""
        first: dict[tuple[str, str], Column] = {}
        for column in self.columns:
            if any(cell.n for cell in column.cells.values()):
                first.setdefault((column.model, column.task), column)
        return list(first.values())

    def paired(self, column: Column) -> list[Difference]:
        if id(column) not in self._differences:
            self._differences[id(column)] = differences_in(column)
        return self._differences[id(column)]

    def ordered(self, rows: list[Row], higher_is_better: bool) -> list[Row]:
        if self.order:
            return sorted(rows, key=lambda row: self.order.index(row.method))
        sign = -1 if higher_is_better else 1
        return sorted(rows, key=lambda row: (row.mean is None, row.rank is None, sign * (row.mean or 0)))

    def grouped(self) -> dict[str, dict[str, dict[str, list[Row]]]]:
        """task -> model -> metric -> rows, best first, without the metrics that have no score at all."""
        groups: dict[str, dict[str, dict[str, list[Row]]]] = {}
        for row in self.rows + self.averages:
            groups.setdefault(row.task, {}).setdefault(row.model, {}).setdefault(row.metric, []).append(row)
        for models in groups.values():
            for model, metrics in models.items():
                scored = [name for name, rows in metrics.items() if any(row.n for row in rows)]
                models[model] = {
                    name: self.ordered(metrics[name], metric_of(self.run, name).higher_is_better)
                    for name in scored or metrics
                }
        return groups

    def _rows(self, columns: list[Column]) -> list[Row]:
        return [row for column in columns for row in rows_of(self.run, column, self.paired(column))]
