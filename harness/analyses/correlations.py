from itertools import combinations, product
from typing import Any, Literal

from harness.analyses.base import Analysis, analysis
from harness.analyses.common import INTERVALS, check_answering_rows, check_rows, rows_tuned, score_names
from harness.analyses.pearson import correlation
from harness.judges.means import MEANS
from harness.runner.plan import Plan
from harness.runner.run import Findings
from harness.stats.run import Trial
from harness.stats.sections import Panel, Section, Series, with_intervals
from harness.tuning.auxiliary import fit_auxiliary, scored
from harness.tuning.sweep import Sweep


@analysis("correlations")
class Correlations(Analysis):
    """Pearson's r between the ratings and metrics, over single answers."""

    rows: tuple[str, ...] = ()
    """The rows whose answers are used. By default, all."""
    split: Literal["tune", "eval"] = "tune"
    """`tune` takes the answers of sweeps, from too weak to too strong. `eval` takes the leaderboard's."""

    needs_sweep = True

    def check(self, plan: Plan) -> None:
        if self.split == "tune":
            check_rows(plan, self.rows, rows_tuned(plan, Sweep), "tuned by `sweep` alone (or `split: eval`)")
        else:
            check_answering_rows(plan, self.rows)

    def sections(self, findings: Findings) -> list[Section]:
        trials = [
            t for t in self._trials(findings) if not t.partial and t.method in (self.rows or [t.method])
        ]
        names = [name for name in score_names(trial.scores for trial in trials) if name not in MEANS]
        if len(names) < 2:
            return []
        instructions = [text for trial in trials for text in trial.instructions]
        columns = {
            name: [v for t in trials for v in t.scores.get(name, [None] * len(t.instructions))]
            for name in names
        }
        found = {(a, b): correlation(columns[a], columns[b], instructions) for a, b in combinations(names, 2)}
        matrix = {
            (a, b): found.get((a, b), found.get((b, a), (None,)))[0] for a, b in product(names, repeat=2)
        }
        caption = f"Pearson's r over {len(instructions):,} answers of the {self.split} split. {INTERVALS}"
        if fit := fit_auxiliary(scored(trials, ("surprise", "rep3", "arithmetic"))):
            caption += (
                " The auxiliary cost tracks the mean rating best with s0 = {:.2f} and k = {:g}.".format(*fit)
            )
        rows: list[list[Any]] = [[*pair, *estimate] for pair, estimate in found.items()]
        series = [Series(a, names, [matrix[a, b] for b in names]) for a in names]
        heatmap = Panel("heatmap", series, "Correlations")
        heads = ["score", "with", *with_intervals("r")]
        return [Section("correlations", "Correlations between scores", caption, heads, rows, [heatmap])]

    def _trials(self, findings: Findings) -> list[Trial]:
        run = findings.run
        if self.split == "tune":
            return run.trials
        return [
            Trial(s.model, s.method, s.concept, {}, [s.instruction], {n: [v] for n, v in s.scores.items()})
            for s in run.samples
            if s.task in findings.plan.main_tasks
        ]
