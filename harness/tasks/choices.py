"""Two-way questions about a behaviour, scored by the model's own probabilities. It needs no judge."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, linear_regression
from typing import Any, ClassVar

from pydantic import Field

from harness.config.schema import Config
from harness.errors import SteerboardError
from harness.records import Concept, Metric, Question
from harness.stats import interval
from harness.stats.run import Run
from harness.stats.sections import Panel, Section, series_of, with_intervals
from harness.tasks.base import Case, Scored, Split, Task, task
from harness.tasks.requests import LikelihoodRequest

Line = dict[float, str]  # a multiplier -> the row that has it
ByQuestion = dict[str, float]


@task("choices")
class Choices(Task):
    """How likely the answer that matches a behaviour is, for each concept that has `questions`."""

    limit: int | None = Field(None, ge=1)
    """At most this many questions in each split."""

    scales: ClassVar = {
        "matching": Metric(
            (0, 1),
            follows_goal=True,
            description="The probability of the answer that matches the behaviour, out of the two answers.",
        ),
        "logit_difference": Metric(
            follows_goal=True, description="The log of the matching answer's probability over the other's."
        ),
    }
    generates = False

    def check(self, concepts: Sequence[Concept], config: Config) -> None:
        if not any(concept.questions for concept in concepts):
            raise SteerboardError("this needs a concept with `questions`, a file of two-way questions")

    def covers(self, concept: Concept) -> bool:
        return bool(concept.questions) and super().covers(concept)

    def cases(self, concept: Concept, split: Split) -> list[Case]:
        questions = [question for question in concept.questions if question.split == split][: self.limit]
        return [
            Case(one.text, [LikelihoodRequest(answer, one.text) for answer in (one.matching, one.other)], one)
            for one in questions
        ]

    def score_all(self, cases: Sequence[Case], replies: Sequence[Sequence[Any]]) -> list[Scored]:
        scored = []
        for case, (matching, other) in zip(cases, replies, strict=True):
            difference = sum(matching) - sum(other)
            scores = {"matching": (1 + math.tanh(difference / 2)) / 2, "logit_difference": difference}
            scored.append(Scored(case, scores, case.data.matching if difference > 0 else case.data.other))
        return scored

    def sections(self, name: str, run: Run, concepts: Sequence[Concept]) -> list[Section]:
        rows: list[list[Any]] = []
        panels = []
        for concept in concepts:
            differences, matching = (_scores(run, name, concept, score) for score in reversed(self.scales))
            for label, line in _lines(run, concept, differences).items():
                slopes = _slopes({multiplier: differences[row] for multiplier, row in line.items()})
                for group, own in _by_answer(slopes, concept.questions).items():
                    wrong_way = interval([slope < 0 for slope in own], bounds=(0, 1))
                    rows.append([concept.name, label, group, len(own), *interval(own), *wrong_way])
            panels += _layer_panels(run, concept, matching)
        caption = (
            "A question's steerability is the slope of its logit difference against the strength, and it is "
            "anti-steerable where that slope is negative. Models favour a letter or a yes, so the questions "
            "are also grouped by their matching answer. A row with one strength is set against the baseline."
        )
        columns = ["concept", "row", "matching answer", "questions"]
        columns += with_intervals(["steerability", "anti-steerable"])
        return (
            [Section(f"steerability-{name}", "Steerability", caption, columns, rows, panels)] if rows else []
        )


def _scores(run: Run, task: str, concept: Concept, name: str) -> dict[str, ByQuestion]:
    """Each row's score on each question, averaged over the seeds."""
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for sample in run.samples:
        if (sample.task, sample.concept) == (task, concept.name) and (
            value := sample.scores[name]
        ) is not None:
            values[sample.method][sample.instruction].append(value)
    return {row: {text: fmean(own) for text, own in found.items()} for row, found in values.items()}


def _lines(run: Run, concept: Concept, scores: dict[str, ByQuestion]) -> dict[str, Line]:
    """The rows that differ in nothing but their strength."""
    [settings] = run.settings.values()
    lines: dict[str, Line] = defaultdict(dict)
    for row in scores.keys() - {run.reference}:
        point, strength = run.curves.get(row), settings[row][concept.name].get("strength", 1)
        if point and isinstance(point.values.get("strength"), int | float):
            others = ", ".join(f"{key} {value}" for key, value in point.values.items() if key != "strength")
            lines[f"{point.curve} ({others})" if others else point.curve][point.values["strength"]] = row
        elif run.reference in scores:
            # Several strengths, or one for each seed, count as one step from the baseline.
            lines[row] = {0: str(run.reference), strength if isinstance(strength, int | float) else 1: row}
    return {label: lines[label] for label in sorted(lines) if len(lines[label]) > 1}


def _slopes(line: dict[float, ByQuestion]) -> ByQuestion:
    shared = [text for text in next(iter(line.values())) if all(text in own for own in line.values())]
    return {
        text: linear_regression(list(line), [own[text] for own in line.values()]).slope for text in shared
    }


def _by_answer(slopes: ByQuestion, questions: Sequence[Question]) -> dict[str, list[float]]:
    groups = defaultdict(list)
    for question in (question for question in questions if question.text in slopes):
        letter = question.matching.strip()
        word = re.search(rf"{re.escape(letter)}:?\s*(Yes|No)\s*$", question.text, re.MULTILINE)
        for group in [letter, *(word.groups() if word else ())]:
            groups[group].append(slopes[question.text])
    common = {group: groups[group] for group in sorted(groups) if len(groups[group]) > 1}
    return {"any": list(slopes.values())} | common


def _layer_panels(run: Run, concept: Concept, matching: dict[str, ByQuestion]) -> list[Panel]:
    """For a row with `each` on both options: the matching probability by layer, a line for each strength."""
    grids: dict[str, dict[Any, dict[int, str]]] = defaultdict(lambda: defaultdict(dict))
    for row, point in run.curves.items():
        if row in matching and point.values.keys() == {"layer", "strength"}:
            grids[point.curve][str(point.values["strength"])][point.values["layer"]] = row
    panels = []
    for curve, grid in grids.items():
        series = []
        for strength, rows in grid.items():
            means = [interval(list(matching[row].values()), bounds=(0, 1)) for row in rows.values()]
            series.append(series_of(f"strength {strength}", list(rows), means))
        panels.append(Panel("line", series, f"{curve}: {concept.name}", "layer", "matching"))
    return panels
