from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import Field

from harness.analyses.common import check_rows, curves_section
from harness.errors import SteerboardError
from harness.runner.answering import evaluate
from harness.runner.extensions import Analysis, analysis
from harness.runner.plan import Plan
from harness.runner.rows import Recipe
from harness.runner.tuning import trial_of, tuning_jobs
from harness.runner.workbench import Workbench
from harness.stats.run import Run, Trial
from harness.stats.sections import Section
from harness.tuning.base import Attempt

LABEL = "analysis layers"  # a fault at one layer fails the scan under this name, and not the row
SPREAD = 7  # layers scanned by default


@analysis("layers")
class LayerScan(Analysis):
    """Fits a row's method at other layers, and rates each on the tune split."""

    row: str
    layers: tuple[int, ...] = ()
    """By default, seven spread over the depth."""
    strengths: tuple[float, ...] = ()
    """A line for each, in the row's unit. By default, the row's own strength."""
    limit: int | None = Field(None, ge=1)
    """At most so many of the tuning instructions."""

    def check(self, plan: Plan) -> None:
        movable = [name for name, row in plan.rows.items() if row.kind and "layer" in row.kind.model_fields]
        check_rows(plan, [self.row], movable, "whose method has a `layer`")
        kind: Any = plan.rows[self.row].kind
        if self.strengths and "strength" not in kind.model_fields:
            raise SteerboardError(f"the row '{self.row}' has no strength")
        if not (plan.tune_task and plan.tune_task.tune and kind.can("steer")):
            raise SteerboardError("this needs a row that steers, and a task with a tune split")

    def sections(self, bench: Workbench, recipes: Sequence[Recipe], run: Run) -> list[Section]:
        depth = bench.pinned["depth"]
        spread = (round(i * (depth - 1) / (SPREAD + 1)) for i in range(1, SPREAD + 1))
        layers = sorted({bench.layer(layer) for layer in self.layers} or set(spread) - {0})
        bench.places |= {(layer, "") for layer in layers}  # one pass over the examples serves every fit
        lines: dict[str, dict[int, list[Trial]]] = defaultdict(lambda: defaultdict(list))
        for recipe in (recipe for recipe in recipes if recipe.row == self.row):
            for trial in self._scan(bench, recipe, layers):
                at = f" at {trial.settings['strength']:g}" if self.strengths else ""
                lines[self.row + at][trial.settings["layer"]].append(trial)
            if bench.is_loaded:
                bench.model.forget(keep=set())
        if not lines or LABEL in bench.failed:
            return []
        caption = "Means on the tune split, over all concepts. The method is fitted anew at each layer."
        return [curves_section(run, Section("layers", f"Layer scan: {self.row}", caption), "layer", lines)]

    def _scan(self, bench: Workbench, recipe: Recipe, layers: list[int]) -> list[Trial]:
        [part], count = recipe.methods, len(bench.plan.tune_items(recipe.concept)[: self.limit])
        if part.pinned_to() is not None:
            raise SteerboardError(f"'{self.row}' names its own vector or feature, which belongs to one layer")
        batches = []
        for strength in [{"strength": value} for value in dict.fromkeys(self.strengths)] or [{}]:
            for layer in layers:
                attempt = Attempt({"layer": layer, **strength}, tuple(range(count)))
                moved = part.model_copy(update=attempt.values)
                if {index for index, _ in moved.places()} - {layer}:
                    raise SteerboardError(f"'{self.row}' steers layers that its option `layer` does not move")
                batches.append(
                    (attempt, tuning_jobs(bench, replace(recipe, row=LABEL, methods=(moved,)), attempt))
                )
        outcomes = evaluate(bench, [job for _, jobs in batches for job in jobs])
        return [trial_of(bench, attempt, jobs, outcomes) for attempt, jobs in batches if outcomes]
