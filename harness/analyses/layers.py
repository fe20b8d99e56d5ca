from collections import defaultdict
from dataclasses import replace
from typing import Any

from pydantic import Field

from harness.analyses.base import Analysis, analysis
from harness.analyses.common import check_rows, curves_section
from harness.errors import SteerboardError, or_raise
from harness.runner.evaluate import evaluate
from harness.runner.plan import Plan
from harness.runner.rows import Recipe
from harness.runner.run import Findings
from harness.runner.tune import assignment_of, trial_of
from harness.stats.run import Trial
from harness.stats.sections import Section
from harness.tuning.base import Attempt

SPREAD = 7  # layers scanned by default
AROUND = (0.7, 1, 1.4)  # times the row's strength, since one that was tuned at a layer favours that layer


@analysis("layers")
class LayerScan(Analysis):
    """Fits a row's method at other layers, and rates each on the tune split."""

    row: str
    """The row whose method is fitted anew at each layer, with its other options as tuned."""
    layers: tuple[int, ...] = ()
    """The layers to try. By default, seven spread over the depth."""
    strengths: tuple[float, ...] = ()
    """A line for each, in the row's unit. By default 0.7, 1 and 1.4 times the row's own."""
    limit: int | None = Field(None, ge=1)
    """At most this many tuning instructions. By default, `tune.limit`."""

    def check(self, plan: Plan) -> None:
        movable = [name for name, row in plan.rows.items() if row.kind and "layer" in row.kind.model_fields]
        check_rows(plan, [self.row], movable, "whose method has a `layer`")
        kind: Any = plan.rows[self.row].kind
        if self.strengths and "strength" not in kind.model_fields:
            raise SteerboardError(f"the row '{self.row}' has no strength")
        if not (plan.tuning_for(plan.subjects[0].concepts[0], "steer") and kind.can("steer")):
            raise SteerboardError("this needs a row that steers, and a task with a tune split")

    def sections(self, findings: Findings) -> list[Section]:
        model = findings.fitter.model
        depth = model.pinned["depth"]
        spread = (round(i * (depth - 1) / (SPREAD + 1)) for i in range(1, SPREAD + 1))
        layers = sorted({model.layer(layer) for layer in self.layers} or set(spread) - {0})
        model.places |= {(layer, "") for layer in layers}  # one pass over the examples serves every fit
        lines: dict[str, dict[int, list[Trial]]] = defaultdict(lambda: defaultdict(list))
        for recipe in (recipe for recipe in findings.recipes if recipe.row == self.row):
            for label, strength in self._strengths(recipe).items():
                for trial in self._scan(findings, recipe, layers, strength):
                    lines[self.row + label][trial.settings["layer"]].append(trial)
            findings.fitter.forget(keep=())
        caption = "Means on the tune split, over all concepts. The method is fitted anew at each layer."
        heading = Section("layers", f"Layer scan: {self.row}", caption)
        return [curves_section(findings.run, heading, "layer", lines)] if lines else []

    def _strengths(self, recipe: Recipe) -> dict[str, dict[str, float]]:
        """Each line's label, and the option that sets it apart."""
        if self.strengths:
            return {f" at {value:g}": {"strength": value} for value in self.strengths}
        own = getattr(recipe.methods[0], "strength", None)
        if not isinstance(own, int | float):
            return {"": {}}
        return {f" at {factor:g} times its strength": {"strength": factor * own} for factor in AROUND}

    def _scan(
        self, findings: Findings, recipe: Recipe, layers: list[int], strength: dict[str, float]
    ) -> list[Trial]:
        [part], tuning = recipe.methods, findings.plan.tuning(recipe)
        if tuning is None:
            return []
        if part.pinned_to() is not None:
            raise SteerboardError(f"'{self.row}' names its own vector or feature, which belongs to one layer")
        attempts = {}
        for layer in layers:
            attempt = Attempt({"layer": layer, **strength}, tuple(range(len(tuning.cases))[: self.limit]))
            moved = part.model_copy(update=attempt.values)
            if {index for index, _ in moved.places()} - {layer}:
                raise SteerboardError(f"'{self.row}' steers layers that its option `layer` does not move")
            assignment = assignment_of(findings.plan, replace(recipe, methods=(moved,)), tuning, attempt)
            attempts[assignment] = attempt
        outcomes, title = evaluate(findings.fitter, list(attempts)), findings.fitter.model.spec.title
        return [trial_of(title, attempt, one, or_raise(outcomes[one])) for one, attempt in attempts.items()]
