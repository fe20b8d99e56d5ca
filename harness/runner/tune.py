"""Drives the tuners of many rows and concepts at once, so that their attempts share batches."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from harness.errors import NOT_YET, Failure, attempt
from harness.judges.means import MEANS, SKIPPED
from harness.judges.metrics import scales
from harness.records import CRITERIA, Concept, Score
from harness.runner import keys
from harness.runner.check import problem_of, tuned_choices
from harness.runner.evaluate import Assignment, Outcome, evaluate
from harness.runner.fit import Fitter
from harness.runner.plan import RATINGS, Plan, Tuning
from harness.runner.rows import Recipe, RowSpec, stages, strategy
from harness.stats.metrics import AGGREGATES
from harness.stats.run import Trial
from harness.tasks.requests import Sampling
from harness.tuning.base import Attempt, Pick, Tuner, Values

MOST_UNSCORED = 0.5  # the share of tuning answers that may lack a score for any reason
MOST_MENDABLE = 0.1  # and for a reason that running again could mend


@dataclass
class Tuned:
    """One row for one concept, and what tuning learnt on the way."""

    row: str
    concept: Concept
    recipe: Recipe | Failure
    trials: list[Trial] = field(default_factory=list)
    notes: tuple[str, ...] = ()
    unscored: list[Score] = field(default_factory=list)  # the tuning answers' missing scores
    answered: int = 0


@dataclass(eq=False)
class _Search:
    """A tuner under way."""

    result: Tuned
    row: RowSpec
    first: Recipe  # at the first value of each choice
    earlier: dict[str, Recipe]  # the concept's rows that this one takes from
    tuning: Tuning
    tuner: Tuner
    metrics: tuple[str, ...]  # that the tuner reads
    attempts: list[Attempt] = field(default_factory=list)

    def recipe(self, model: str, values: Values) -> Recipe:
        first = self.first
        return self.row.recipe(model, first.concept, first.values | values, self.earlier, first.seed)


def tune(plan: Plan, fitter: Fitter, concepts: Sequence[Concept], seed: int) -> list[Tuned]:
    """Every row for every one of these concepts, at its tuned values."""
    results: dict[tuple[str, str], Tuned] = {}
    for stage in stages(plan.rows):
        searches = []
        for row in stage:
            for concept in concepts:
                needed = {name: results[name, concept.name].recipe for name in row.needs}
                results[row.name, concept.name], search = _begin(plan, fitter, row, concept, needed, seed)
                searches += [search] if search else []
        _drive(plan, fitter, searches)
    return [results[row, concept.name] for row in plan.rows for concept in concepts]


def assignment_of(
    plan: Plan, recipe: Recipe, tuning: Tuning, attempt: Attempt, metrics: Sequence[str] = ()
) -> Assignment:
    """The work that rates a recipe on the tune split."""
    task, spec = plan.tasks[tuning.task], plan.config.tune
    decoding = task.decoding(plan.config.generation).updated(spec.generation).updated(recipe.generation)
    usual = plan.metrics(tuning.task) if spec.metrics is None else spec.metrics
    wanted = {*metrics, tuning.objective, *(() if attempt.partial else usual)}
    is_judged = not attempt.partial or tuning.objective in RATINGS
    return Assignment(
        recipe=recipe,
        task=task,
        cases=tuning.cases if attempt.items is None else [tuning.cases[index] for index in attempt.items],
        sampling=Sampling(decoding, recipe.seed, attempt.sample),
        judge=plan.judges[tuning.task] if is_judged else None,
        metrics=tuple(name for name in scales if name in wanted),
        lazy=attempt.partial and tuning.objective == "harmonic",
    )


def trial_of(model: str, attempt: Attempt, assignment: Assignment, outcomes: list[Outcome]) -> Trial:
    values = [{name: score.value for name, score in outcome.scores.items()} for outcome in outcomes]
    names = dict.fromkeys(name for own in values for name in own)
    scores = {name: [own.get(name) for own in values] for name in names}
    for name, scale in assignment.task.declared().items():
        if scale.aggregate != "mean":
            scores[name] = AGGREGATES[scale.aggregate].per_case(values)
    return Trial(
        model=model,
        method=assignment.recipe.row,
        concept=assignment.recipe.concept.name,
        settings=attempt.values,
        instructions=[outcome.instruction for outcome in outcomes],
        scores=scores,
        partial=attempt.partial or attempt.items is not None,
        seed=assignment.recipe.seed,
    )


def _begin(
    plan: Plan, fitter: Fitter, row: RowSpec, concept: Concept, needed: dict[str, Recipe | Failure], seed: int
) -> tuple[Tuned, _Search | None]:
    earlier = {name: recipe for name, recipe in needed.items() if isinstance(recipe, Recipe)}
    for name in sorted(needed.keys() - earlier.keys()):
        failure = NOT_YET if needed[name] == NOT_YET else Failure(f"it needs the row '{name}', which failed")
        return Tuned(row.name, concept, failure), None
    title = fitter.model.spec.title
    choices = row.choices(title, concept)
    values = {path: choice.examples()[0] for path, choice in choices.items()}
    first = row.recipe(title, concept, values, earlier, seed)
    result, choices = Tuned(row.name, concept, first), tuned_choices(plan, first, choices)
    tuning = plan.tuning(first) if choices else None
    if tuning is None:
        return result, None
    problem = replace(
        problem_of(plan, first, tuning),
        remember=lambda what, compute: fitter.store.remember(keys.tuner(what), compute),
    )
    kind = strategy(choices)
    return result, _Search(result, row, first, earlier, tuning, kind.tune(choices, problem), kind.metrics)


def _drive(plan: Plan, fitter: Fitter, searches: list[_Search]) -> None:
    """Runs the tuners side by side until each has made its pick, or has failed."""
    title = fitter.model.spec.title
    searches = [search for search in searches if _advance(title, search, None)]
    while searches:
        batches = {
            search: [
                assignment_of(plan, search.recipe(title, one.values), search.tuning, one, search.metrics)
                for one in search.attempts
            ]
            for search in searches
        }
        outcomes = evaluate(fitter, [one for batch in batches.values() for one in batch])
        searches = []
        for search, batch in batches.items():
            trials = _trials(title, search, {one: outcomes[one] for one in batch})
            if isinstance(trials, Failure):
                search.result.recipe = trials
            elif _advance(title, search, trials):
                searches.append(search)


def _trials(
    title: str, search: _Search, outcomes: dict[Assignment, list[Outcome] | Failure]
) -> list[Trial] | Failure:
    trials = []
    search.result.answered += sum(len(own) for own in outcomes.values() if not isinstance(own, Failure))
    for tried, (assignment, own) in zip(search.attempts, outcomes.items(), strict=True):
        if isinstance(own, Failure):
            return own
        if len(own) < len(assignment.cases) or any(_is_unrated(outcome) for outcome in own):
            return NOT_YET
        trials.append(trial_of(title, tried, assignment, own))
        for outcome in own:
            search.result.unscored += _why_unscored(outcome, search.tuning.objective)
    search.result.trials += trials
    return trials


def _is_unrated(outcome: Outcome) -> bool:
    return any(score.reason == NOT_YET.reason for score in outcome.scores.values())


def _why_unscored(outcome: Outcome, objective: str) -> list[Score]:
    """The missing score behind the objective, if it is missing. A mean is missing for a rating's reason."""
    if objective in AGGREGATES:
        objective = AGGREGATES[objective].inputs[0]
    score = outcome.scores.get(objective, Score(None, "the task does not give this score"))
    if score.value is not None:
        return []
    causes = [one for one in outcome.scores.values() if one.retry] if objective in RATINGS else []
    if objective in MEANS:
        ratings = [outcome.scores[name] for name in CRITERIA if name in outcome.scores]
        causes += [one for one in ratings if one.value is None and one is not SKIPPED]
    return causes[:1] or [score]


def _advance(title: str, search: _Search, trials: list[Trial] | None) -> bool:
    """Whether the tuner asks for more."""

    def step() -> list[Attempt] | Pick:
        try:
            return search.tuner.send(trials)  # type: ignore[arg-type]
        except StopIteration as stop:
            return stop.value

    reply = attempt(step)
    if isinstance(reply, list):
        search.attempts = reply
        return True
    reply = _too_few_scored(search) or reply
    if isinstance(reply, Failure):
        search.result.recipe = reply
    else:
        search.result.recipe, search.result.notes = search.recipe(title, reply.values), reply.notes
    return False


def _too_few_scored(search: _Search) -> Failure | None:
    """A pick among a few survivors would be a pick by chance."""
    count, unscored = sum(len(one.instructions) for one in search.result.trials), search.result.unscored
    mendable = [score for score in unscored if score.retry]
    if len(unscored) <= MOST_UNSCORED * count and len(mendable) <= MOST_MENDABLE * count:
        return None
    return Failure(
        f"{len(unscored):,} of {count:,} tuning answers have no '{search.tuning.objective}' score, which "
        f"leaves too few to choose by: {(mendable or unscored)[0].reason}"
    )
