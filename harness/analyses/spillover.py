from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import Field

from harness.analyses.base import Analysis, analysis
from harness.analyses.common import INTERVALS, check_answering_rows, check_reference
from harness.errors import SteerboardError
from harness.records import Answer, Concept
from harness.runner.plan import Plan
from harness.runner.rows import Recipe
from harness.runner.run import Findings
from harness.runner.score import Grader
from harness.stats import Estimate, interval
from harness.stats.sections import Panel, Section, Series, with_intervals


@analysis("spillover")
class Spillover(Analysis):
    """How far steering toward one concept brings each of the others into the answers."""

    rows: tuple[str, ...] = ()
    """The rows to examine. By default, all that steer but the baseline."""
    limit: int = Field(20, ge=2)
    """At most this many of a row's answers for each concept. Each is rated once for every concept."""

    def check(self, plan: Plan) -> None:
        check_reference(plan)
        check_answering_rows(plan, self.rows)
        for subject in plan.subjects:
            concepts = list(filter(plan.tasks[plan.main_tasks[0]].covers, subject.concepts))
            if len(concepts) < 2:
                raise SteerboardError("this needs at least two concepts")
            if not plan.judges[plan.main_tasks[0]] and not all(one.keywords for one in concepts):
                raise SteerboardError("this needs a judge, or keywords for every concept")

    def sections(self, findings: Findings) -> list[Section]:
        task = findings.plan.main_tasks[0]
        steering = [recipe for recipe in findings.recipes if task in findings.plan.tasks_of(recipe)]
        baselines = {one.concept.name: one for one in steering if one.row == findings.run.reference}
        concepts = [recipe.concept for recipe in baselines.values()]
        rows: list[list[Any]] = []
        maps: dict[str, list[Series]] = {}
        for recipe in steering:
            if recipe.row in (self.rows or [recipe.row]) and recipe.row != findings.run.reference:
                pair = (recipe, baselines[recipe.concept.name])
                changes = [self._change(findings, pair, concept) for concept in concepts]
                for concept, change in zip(concepts, changes, strict=True):
                    rows.append([recipe.row, recipe.concept.name, concept.name, *change])
                names, means = [concept.name for concept in concepts], [change.mean for change in changes]
                maps.setdefault(recipe.row, []).append(Series(recipe.concept.name, names, means))
        score = "concept rating" if findings.plan.judges[task] else "keyword share"
        caption = (
            f"The change from the baseline in each concept's {score}, when steering for one of them. "
            f"The diagonal is the effect that is wanted, and the rest is spillover. {INTERVALS}"
        )
        columns = ["row", "steered for", "measured", *with_intervals(["change"])]
        panels = [Panel("heatmap", series, row, "measured", "steered for") for row, series in maps.items()]
        return [Section("spillover", "Spillover between concepts", caption, columns, rows, panels)]

    def _change(self, findings: Findings, pair: Sequence[Recipe], concept: Concept) -> Estimate:
        task = findings.plan.main_tasks[0]
        steered, plain = (findings.answers(recipe, [task])[: self.limit] for recipe in pair)
        after, before = (_presence(findings, answers, concept) for answers in (steered, plain))
        changes = [None if a is None or b is None else a - b for a, b in zip(after, before, strict=True)]
        return interval(changes, [answer.instruction for answer in steered])


def _presence(findings: Findings, answers: list[Answer], concept: Concept) -> list[float | None]:
    grader, judge = Grader(findings.fitter.store), findings.plan.judges[findings.plan.main_tasks[0]]
    answers = [replace(answer, concept=replace(concept, goal="add")) for answer in answers]
    scores = grader.score(judge.scorers[0], answers) if judge else grader.metric("keyword", answers)
    return [score.value for score in scores]
