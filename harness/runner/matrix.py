"""Checks every cell of a plan, and counts its work."""

from dataclasses import dataclass

from harness.errors import SteerboardError
from harness.judges.metrics import scales
from harness.runner.plan import Plan, Subject
from harness.runner.rows import Recipe, Row, stages, strategy
from harness.tuning.base import Choice, Problem

MAX_ANSWERS = 20_000_000


@dataclass
class Line:
    """One row on one model."""

    model: str
    row: Row
    examples: list[Recipe]  # between them, these hold every value that its options may take
    tuned: set[str]
    tune_answers: int = 0
    eval_answers: int = 0


def check_matrix(plan: Plan) -> list[Line]:
    lines = [line for subject in plan.subjects for line in _lines(plan, subject)]
    if (total := sum(line.tune_answers + line.eval_answers for line in lines)) > MAX_ANSWERS:
        raise plan.source.error(f"this matrix needs {total:,} answers, and the limit is {MAX_ANSWERS:,}")
    for section, extensions in (("tasks", plan.suites), ("analyses", plan.analyses)):
        for name, extension in extensions.items():
            try:
                extension.check(plan)
            except SteerboardError as error:
                raise plan.source.at(section, name).error(error) from None
    return lines


def problem_of(plan: Plan, recipe: Recipe) -> Problem:
    objective = plan.config.tune.objective
    sign = -1 if objective in scales and not scales[objective].higher_is_better else 1
    dimensions = max(1, *(len(part.places()) for part in recipe.methods))
    return Problem(objective, sign, len(plan.tune_items(recipe.concept)), dimensions, plan.config.seed)


def _lines(plan: Plan, subject: Subject) -> list[Line]:
    title, order = subject.spec.title, [row for stage in stages(plan.rows) for row in stage]
    lines = {name: Line(title, row, [], set()) for name, row in plan.rows.items()}
    checked: set[str] = set()
    owners: dict[tuple[str, str], str] = {}
    actions = {suite.action for suite in plan.suites.values()} | ({"steer"} if plan.tasks else set())
    for concept in subject.concepts:
        earlier: dict[str, Recipe] = {}
        for row in order:
            line, choices = lines[row.name], row.choices(title, concept)
            first = {path: choice.examples()[0] for path, choice in choices.items()}
            recipe = earlier[row.name] = row.recipe(title, concept, first, earlier)
            if (options := repr((row.name, recipe.methods, choices))) not in checked:
                checked.add(options)
                others = [first | {p: value} for p, choice in choices.items() for value in choice.examples()]
                line.examples += [recipe, *(row.recipe(title, concept, values, earlier) for values in others)]
            pinned = row.kind and recipe.methods[0].pinned_to()
            if (
                pinned is not None
                and owners.setdefault((row.name, repr(pinned)), concept.name) != concept.name
            ):
                raise row.source.error(
                    f"one vector or feature cannot stand for both '{owners[row.name, repr(pinned)]}' and "
                    f"'{concept.name}'. Give each its own, with {{by_concept: {{name: value}}}}."
                )
            if not any(map(recipe.can, actions)):
                lack = "does not detect" if recipe.can("steer") else "only detects, so it needs `detection`"
                raise row.source.error(f"no task can use this row: it {lack}")
            if is_tuned(plan, recipe) and choices:
                line.tuned |= choices.keys()
                line.tune_answers += _tune_answers(plan, row, recipe, choices)
            if recipe.can("steer"):
                line.eval_answers += sum(
                    len(t.items("eval", concept.name)) * t.samples for t in plan.tasks.values()
                )
    return list(lines.values())


def is_tuned(plan: Plan, recipe: Recipe) -> bool:
    """Whether its choices are tuned. Strengths do not matter where no task steers."""
    steers = plan.steers and recipe.can("steer")
    fitted = {path.split(".")[0] for path in recipe.values} - recipe.methods[0].steering_options
    if fitted and not steers:
        message = f"tuning needs steered answers, so `{min(fitted)}` must have one value here"
        raise plan.rows[recipe.row].source.error(message)
    return steers


def _tune_answers(plan: Plan, row: Row, recipe: Recipe, choices: dict[str, Choice]) -> int:
    problem, what = problem_of(plan, recipe), f"`{next(iter(choices))}` is to be tuned"
    if not problem.size:
        raise row.source.error(f"{what}, but no task has a tune split. Add such a task, or give one value.")
    if plan.judge is None and problem.objective not in scales:
        raise row.source.error(
            f"{what} on '{problem.objective}', which needs a judge. Name one, give one value, "
            "or tune on a cheap metric with `tune: {objective: keyword}`."
        )
    if problem.objective == "keyword" and not recipe.concept.keywords:
        raise row.source.error(f"{what} on 'keyword', but '{recipe.concept.name}' has no keywords")
    try:
        return strategy(choices).answers(choices, problem)
    except SteerboardError as error:
        raise row.source.error(error) from None
