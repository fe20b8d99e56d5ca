from collections import defaultdict
from typing import Any

from harness.analyses.base import Analysis, analysis
from harness.analyses.common import check_rows, curves_section, rows_tuned
from harness.runner.plan import Plan
from harness.runner.run import Findings
from harness.stats.run import Run, Trial
from harness.stats.sections import Section
from harness.tuning.sweep import Sweep


@analysis("curves")
class Curves(Analysis):
    """Every score and both means against a swept option."""

    rows: tuple[str, ...] = ()
    """Each gets a table and a figure. By default, every row that sweeps the option."""
    option: str = "strength"
    """Any swept option, as a dotted path such as `generation.temperature`."""

    needs_sweep = True

    def check(self, plan: Plan) -> None:
        able = rows_tuned(plan, Sweep, self.option)
        check_rows(plan, self.rows, able, f"that sweeps `{self.option}`, and has no other tuner")

    def sections(self, findings: Findings) -> list[Section]:
        run = findings.run
        chosen = {(recipe.row, recipe.concept.name): recipe.values for recipe in findings.recipes}
        curves: dict[str, dict[Any, list[Trial]]] = defaultdict(lambda: defaultdict(list))
        for trial in run.trials:
            if trial.partial or self.option not in trial.settings:
                continue
            value = trial.settings[self.option]
            if trial.settings == chosen[trial.method, trial.concept] | {self.option: value}:
                curves[trial.method][value if type(value) in (int, float) else str(value)].append(trial)
        return [
            curves_section(run, self._heading(row, run), self.option, {row: _comparable(points)})
            for row, points in curves.items()
            if row in (self.rows or curves) and _comparable(points)
        ]

    def _heading(self, row: str, run: Run) -> Section:
        [rows] = run.settings.values()
        settings = next(iter(rows[row].values()))
        caption = "Means on the tune split, over all concepts, with other options as tuned."
        if self.option == "strength" and "unit" in settings:
            caption += f" The unit is `{settings['unit']}`."
        return Section(f"curves-{row}", f"Scores against {self.option}: {row}", caption)


def _comparable(points: dict[Any, list[Trial]]) -> dict[Any, list[Trial]]:
    """The points that every concept has, with numbers in order."""
    concepts = {trial.concept for trials in points.values() for trial in trials}
    shared = [x for x, trials in points.items() if {trial.concept for trial in trials} == concepts]
    if any(isinstance(x, str) for x in shared):
        return {str(x): points[x] for x in shared}
    return {x: points[x] for x in sorted(shared)}
