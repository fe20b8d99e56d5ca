"""The two places where a run takes work of another kind: tasks that are not judged answers, and analyses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from harness.config.base import Strict
from harness.records import Metric
from harness.registry import Registry
from harness.stats.run import Run, Sample
from harness.stats.sections import Section

if TYPE_CHECKING:
    from harness.runner.plan import Plan
    from harness.runner.rows import Recipe
    from harness.runner.workbench import Workbench


class Suite(Strict):
    """A kind of task that makes its own samples. Its fields are its options."""

    action: ClassVar[str] = "steer"  # it gets the rows that can do this: "steer" or "detect"

    def check(self, plan: Plan) -> None:
        """Raises SteerboardError, before any model loads, if it cannot serve this config."""

    def samples(self, name: str, bench: Workbench, recipes: Sequence[Recipe]) -> list[Sample]:
        """Scores each row and concept at its tuned values. What is slow belongs in `bench.store`."""
        raise NotImplementedError

    def metrics(self, samples: Sequence[Sample]) -> dict[str, Metric]:
        """How to read the scores that it gave."""
        return {}


class Analysis(Strict):
    """Adds tables and figures to the report. Its fields are its options."""

    def check(self, plan: Plan) -> None:
        """Raises SteerboardError, before any model loads, if it cannot serve this config."""

    def sections(self, bench: Workbench, recipes: Sequence[Recipe], run: Run) -> list[Section]:
        """`run` holds one model's results, and `recipes` its rows at their tuned values."""
        raise NotImplementedError


suite: Registry[type[Suite]] = Registry("kind of task", "harness.suites")
analysis: Registry[type[Analysis]] = Registry("analysis", "harness.analyses")
