"""How to read each score."""

from harness.records import CRITERIA, Metric
from harness.stats.run import Run

# In the order of a table's columns: a task's first metric is its headline.
BUILT_IN = {
    **dict.fromkeys(("harmonic", *CRITERIA, "arithmetic"), Metric((0, 2))),
    **dict.fromkeys(("auroc", "f1", "keyword"), Metric((0, 1))),
    "surprise": Metric((0, None), higher_is_better=False),
    "rep3": Metric((0, 1), higher_is_better=False),
}


def metric_of(run: Run, name: str) -> Metric:
    return run.metrics.get(name) or BUILT_IN.get(name) or Metric()


def in_column_order(names: list[str]) -> list[str]:
    return [name for name in BUILT_IN if name in names] + [name for name in names if name not in BUILT_IN]
