"""Checks every cell of a plan, and counts its work, before any model loads."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import product

from harness.config.source import Source
from harness.data.concepts import require_examples
from harness.errors import did_you_mean
from harness.judges.labels import read_labels
from harness.judges.means import criteria_of
from harness.judges.metrics import scales
from harness.methods.base import Method
from harness.records import CRITERIA, MIN_CONCEPTS
from harness.runner.plan import RATINGS, Plan, Subject, Tuning
from harness.runner.rows import Recipe, RowSpec, stages, strategy
from harness.stats.metrics import BUILT_IN
from harness.tuning.base import Choice, Problem

MAX_ANSWERS = 20_000_000


@dataclass(frozen=True)
class Remaining:
    """What is left of one row for one concept on one split of a task, over all seeds."""

    recipe: Recipe
    task: str
    tuning: Tuning | None  # None on the eval split
    answers: int
    ratings: int
    unaudited: int = 0  # the audit's missing ratings of the answers that are stored


@dataclass
class RowWork:
    """What one row needs on one model."""

    model: str
    row: RowSpec
    examples: list[Recipe] = field(default_factory=list)  # between them, every value that it may take
    tuned: set[str] = field(default_factory=set)
    remaining: list[Remaining] = field(default_factory=list)
    fits: list[tuple[Recipe, int]] = field(default_factory=list)  # each with how many fits it lacks

    @property
    def methods(self) -> list[Method]:
        return [part for recipe in self.examples for part in recipe.methods]

    def places(self, number_of: Callable[[int | None], int]) -> set[tuple[int, str]]:
        """The layers and modules that it may change. `number_of` refuses a layer that the model lacks."""
        source = self.row.source.at("layer") if "layer" in self.row.options else self.row.source
        with source.blamed():
            return {(number_of(layer), module) for part in self.methods for layer, module in part.places()}

    @property
    def tune_answers(self) -> int:
        return sum(one.answers for one in self.remaining if one.tuning)

    @property
    def eval_answers(self) -> int:
        return sum(one.answers for one in self.remaining if not one.tuning)

    @property
    def judge_calls(self) -> int:
        return sum(one.ratings for one in self.remaining)


@dataclass
class CellProgress:
    """What a folder holds of one row for one concept, over all seeds."""

    tuned_seeds: int = 0
    tune_answers: int = 0  # of the seeds whose tuning has not finished
    fitted_seeds: set[int] = field(default_factory=set)
    eval_answers: Counter[str] = field(default_factory=Counter)  # by task, as the next two are
    eval_ratings: Counter[str] = field(default_factory=Counter)
    unaudited: Counter[str] = field(default_factory=Counter)  # the audit's missing ratings of those answers


Cells = Mapping[tuple[str, str, str], CellProgress]  # by model, row and concept


def check_plan(plan: Plan, stored: Cells | None = None) -> list[RowWork]:
    _check_tasks(plan)
    _check_score_names(plan)
    _check_judges(plan)
    fewest = min(len(subject.concepts) for subject in plan.subjects)
    if fewest < MIN_CONCEPTS and plan.generalize == "concepts":
        message = f"this needs at least {MIN_CONCEPTS} concepts; there are {fewest}"
        raise plan.source.at("generalize").error(message)
    work = [one for subject in plan.subjects for one in _work(plan, subject, stored or {})]
    total = sum(one.tune_answers + one.eval_answers for one in work)
    if total > MAX_ANSWERS:
        raise plan.source.error(f"this matrix needs {total:,} answers, and the limit is {MAX_ANSWERS:,}")
    return work


def tuned_choices(plan: Plan, recipe: Recipe, choices: dict[str, Choice]) -> dict[str, Choice]:
    """Those that tuning has to choose. Strengths do not matter where nothing is steered."""
    if not choices or not plan.is_used(recipe):
        return {}
    if plan.steers and recipe.can("steer"):
        return choices
    return {path: choices[path] for path in recipe.fitted_values}


def fits_on_examples(part: Method) -> bool:
    return part.can("fit") and part.fits_on_examples and part.pinned_to() is None


def problem_of(plan: Plan, recipe: Recipe, tuning: Tuning) -> Problem:
    return Problem(
        objective=tuning.objective,
        sign=1 if plan.scales(tuning.task)[tuning.objective].higher_is_better else -1,
        size=len(tuning.cases),
        dimensions=max(1, *(len(part.places()) for part in recipe.methods)),
        seed=recipe.seed,
        criteria=criteria_of(recipe.concept),
        assume_intact=plan.config.tune.assume_intact,
    )


def _check_tasks(plan: Plan) -> None:
    tune, place = plan.config.tune, plan.source.at("tune")
    _check_names(tune.metrics or (), scales, "metric", place.at("metrics"))
    if tune.objective and tune.objective not in (*RATINGS, *scales):
        known = [*RATINGS, *scales, *(name for task in plan.tasks for name in plan.scales(task))]
        _check_names([tune.objective], known, "score", place.at("objective"))
    concepts = [concept.name for concept in plan.concepts]
    for name, task in plan.tasks.items():
        place = plan.source.at("tasks", name)
        _check_names(task.metrics or (), scales, "metric", place.at("metrics"))
        _check_names(task.rows, [*plan.rows, *plan.config.methods], "row", place.at("rows"))
        _check_names(task.concepts, concepts, "concept", place.at("concepts"))
        if task.headline:
            given = plan.scales(name).keys() - (scales.keys() - plan.metrics(name))
            _check_names([task.headline], given, "score", place.at("headline"))


def _check_score_names(plan: Plan) -> None:
    """A name has one meaning in a run, since tables and ranks read a score by its name."""
    meanings = BUILT_IN | scales
    for name, task in plan.tasks.items():
        for score, scale in ({} if task.is_slow_to_load else task.declared()).items():
            if replace(meanings.setdefault(score, scale), description="") != replace(scale, description=""):
                message = f"another task or metric has a score '{score}' on another scale. Rename one."
                raise plan.source.at("tasks", name).error(message)


def _check_names(names: Iterable[str], known: Iterable[str], what: str, place: Source) -> None:
    for name in names:
        if name not in known:
            raise place.error(f"unknown {what} '{name}'. {did_you_mean(name, known)}")


def _check_judges(plan: Plan) -> None:
    if plan.config.audit and plan.config.audit.labels:
        if not plan.judge:
            raise plan.source.at("audit").error("labels correct a judge, and `none` is not one")
        read_labels(plan.config.audit.labels)
    elif plan.config.audit and not (plan.judge and plan.auditor):
        raise plan.source.at("audit").error("an audit needs two judges, and `none` is not one")
    for name, judge in plan.judges.items():
        scorers = [scorer for one in (judge, judge and plan.auditor) if one for scorer in one.scorers]
        with plan.source.at("concepts").blamed():
            for concept, scorer in product(filter(plan.tasks[name].covers, plan.concepts), scorers):
                scorer.check(concept)


def _work(plan: Plan, subject: Subject, stored: Cells) -> list[RowWork]:
    title, order = subject.spec.title, [row for stage in stages(plan.rows) for row in stage]
    work = {name: RowWork(title, row) for name, row in plan.rows.items()}
    checked: set[str] = set()
    owners: dict[tuple[str, str], str] = {}
    for concept in subject.concepts:
        earlier: dict[str, Recipe] = {}
        sizes = {name: task.size(concept) for name, task in plan.tasks.items() if task.covers(concept)}
        for row in order:
            choices = row.choices(title, concept)
            first = {path: choice.examples()[0] for path, choice in choices.items()}
            recipe = earlier[row.name] = row.recipe(title, concept, first, earlier)
            options = repr((row.name, recipe.methods, choices))
            if options not in checked:
                checked.add(options)
                others = [first | {p: value} for p, choice in choices.items() for value in choice.examples()]
                work[row.name].examples += [recipe, *(row.recipe(title, concept, v, earlier) for v in others)]
            _check_use(plan, row, recipe, owners)
            done = stored.get((title, row.name, concept.name), CellProgress())
            _count(plan, work[row.name], recipe, tuned_choices(plan, recipe, choices), sizes, done)
    return list(work.values())


def _check_use(plan: Plan, row: RowSpec, recipe: Recipe, owners: dict[tuple[str, str], str]) -> None:
    """`owners` holds the first concept that each row's vector or feature was used for."""
    pinned = recipe.methods[0].pinned_to() if row.kind else None
    owner = recipe.concept.name
    if pinned is not None and plan.is_used(recipe):
        owner = owners.setdefault((row.name, repr(pinned)), owner)
    if owner != recipe.concept.name:
        raise row.source.error(
            f"one vector or feature cannot stand for both '{owner}' and '{recipe.concept.name}'. "
            "Give each its own, with {by_concept: {name: value}}."
        )
    if any(map(fits_on_examples, recipe.methods)) and not plan.config.writer:
        with row.source.blamed():
            require_examples(recipe.concept)
    if not any(recipe.can(task.action) for task in plan.tasks.values()):
        lack = "does not detect" if recipe.can("steer") else "only detects, so it needs `detection`"
        raise row.source.error(f"no task can use this row: it {lack}")


def _count(
    plan: Plan,
    work: RowWork,
    recipe: Recipe,
    tuned: dict[str, Choice],
    sizes: dict[str, int],
    done: CellProgress,
) -> None:
    repeats = len(plan.config.all_seeds)
    left = []
    if tuned:
        tuning = _checked_tuning(plan, work.row, recipe, next(iter(tuned)))
        with work.row.source.blamed():
            answers = strategy(tuned).answers(tuned, problem_of(plan, recipe, tuning))
        answers *= repeats - done.tuned_seeds
        work.tuned |= tuned.keys()
        ratings = answers * len(CRITERIA) if plan.judges[tuning.task] else 0
        left.append(
            Remaining(recipe, tuning.task, tuning, answers=answers - done.tune_answers, ratings=ratings)
        )
    for name in plan.tasks_of(recipe):
        judge, total = plan.judges[name], repeats * sizes[name]
        remaining = Remaining(
            recipe=recipe,
            task=name,
            tuning=None,
            answers=total - done.eval_answers[name],
            ratings=total * len(CRITERIA) - done.eval_ratings[name] if judge else 0,
            unaudited=done.unaudited[name],
        )
        left.append(remaining)
    work.remaining += [one for one in left if one.answers or one.ratings or one.unaudited]
    if plan.is_used(recipe) and (seeds := repeats - len(done.fitted_seeds)):
        values = math.prod(len(tuned[path].examples()) for path in tuned.keys() & recipe.fitted_values.keys())
        work.fits.append((recipe, seeds * values))


def _checked_tuning(plan: Plan, row: RowSpec, recipe: Recipe, option: str) -> Tuning:
    tuning, what = plan.tuning(recipe), f"`{option}` is to be tuned"
    if tuning is None:
        raise row.source.error(
            f"{what}, but no task has a tune split for '{recipe.concept.name}' with instructions that "
            "none reports on. Give one value, add such a task, or name one with `tune: {task: NAME}`."
        )
    known = plan.scales(tuning.task)
    if tuning.objective in RATINGS and tuning.objective not in known:
        raise row.source.error(
            f"{what} on '{tuning.objective}', which needs a judge. Name one, give one value, "
            "or tune on a cheap metric with `tune: {objective: keyword}`."
        )
    if tuning.objective not in known:
        hint = did_you_mean(tuning.objective, known)
        raise row.source.error(f"{what} on '{tuning.objective}', which '{tuning.task}' does not give. {hint}")
    if tuning.objective == "keyword" and not recipe.concept.keywords:
        raise row.source.error(f"{what} on 'keyword', but '{recipe.concept.name}' has no keywords")
    return tuning
