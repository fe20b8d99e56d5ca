"""Drives the tuners of many rows and concepts at once, so that their attempts share batches."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from harness.judges.metrics import scales
from harness.records import Concept
from harness.runner.answering import Job, Outcome, evaluate, shown
from harness.runner.matrix import is_tuned, problem_of
from harness.runner.rows import Recipe, Row, stages, strategy
from harness.runner.workbench import Workbench
from harness.stats.run import Trial
from harness.store import key_of
from harness.tuning.base import Attempt, Pick, Tuner


@dataclass
class Tuned:
    recipes: dict[str, dict[str, Recipe]] = field(default_factory=lambda: defaultdict(dict))  # concept -> row
    trials: list[Trial] = field(default_factory=list)
    notes: dict[tuple[str, str], list[str]] = field(default_factory=lambda: defaultdict(list))  # -> concepts


@dataclass(eq=False)
class _Search:
    row: Row
    concept: Concept
    tuner: Tuner
    metrics: tuple[str, ...]
    attempts: list[Attempt] = field(default_factory=list)


def tune(bench: Workbench, concepts: Sequence[Concept], tuned: Tuned) -> list[Recipe]:
    """Every row for every one of these concepts, at its tuned values. `tuned` gains what was learnt."""
    for stage in stages(bench.plan.rows):
        for row in stage:
            for name in row.needs & bench.failed.keys():
                bench.fail(row.name, f"it needs the row '{name}', which failed")
        rows = [row for row in stage if row.name not in bench.failed]
        searches = [search for row in rows for c in concepts if (search := _begin(bench, row, c, tuned))]
        results: dict[_Search, list[Trial] | None] = dict.fromkeys(searches)
        while searches := [s for s, trials in results.items() if _advance(bench, s, trials, tuned)]:
            results = {**_try(bench, searches, tuned)}
            tuned.trials += [trial for trials in results.values() for trial in trials or ()]
    rows = [row for row in bench.plan.rows.values() if row.name not in bench.failed]
    return [tuned.recipes[concept.name][row.name] for row in rows for concept in concepts]


def tuning_jobs(bench: Workbench, recipe: Recipe, attempt: Attempt, metrics: Sequence[str] = ()) -> list[Job]:
    """The answers that rate a recipe on the tune split."""
    plan, spec = bench.plan, bench.config.tune
    assert plan.tune_task
    decoding = bench.config.generation.updated(plan.tune_task.generation).updated(spec.generation)
    decoding = decoding.updated(recipe.generation)
    usual = plan.metrics(plan.tune_task) if spec.metrics is None else spec.metrics
    wanted = [*(() if attempt.partial else usual), *metrics, spec.objective]
    names = tuple(name for name in scales if name in wanted)
    judged = not attempt.partial or spec.objective not in scales
    lazy = attempt.partial and spec.objective == "harmonic"
    items = plan.tune_items(recipe.concept)
    chosen = items if attempt.items is None else [items[index] for index in attempt.items]
    return [Job(recipe, item, decoding, attempt.sample, names, judged, lazy) for item in chosen]


def _begin(bench: Workbench, row: Row, concept: Concept, tuned: Tuned) -> _Search | None:
    choices, earlier = row.choices(bench.spec.title, concept), tuned.recipes[concept.name]
    first = {path: choice.examples()[0] for path, choice in choices.items()}
    recipe = earlier[row.name] = row.recipe(bench.spec.title, concept, first, earlier)
    if not (choices and is_tuned(bench.plan, recipe)):
        return None
    problem = replace(
        problem_of(bench.plan, recipe),
        remember=lambda key, compute: bench.store.remember(key_of("tuner", key), compute),
    )
    return _Search(row, concept, strategy(choices).tune(choices, problem), strategy(choices).metrics)


def _advance(bench: Workbench, search: _Search, trials: list[Trial] | None, tuned: Tuned) -> bool:
    """Whether the tuner asks for more."""
    if search.row.name in bench.failed:
        return False
    with bench.guard(search.row.name):
        try:
            search.attempts = search.tuner.send(trials)  # type: ignore[arg-type]
            return True
        except StopIteration as stop:
            pick: Pick = stop.value
        tuned.recipes[search.concept.name][search.row.name] = _recipe(bench, search, pick.values, tuned)
        for note in pick.notes:
            tuned.notes[search.row.name, note].append(search.concept.name)
    return False


def _recipe(bench: Workbench, search: _Search, values: dict, tuned: Tuned) -> Recipe:
    return search.row.recipe(bench.spec.title, search.concept, values, tuned.recipes[search.concept.name])


def _try(bench: Workbench, searches: list[_Search], tuned: Tuned) -> dict[_Search, list[Trial]]:
    batches = {
        search: [
            (
                attempt,
                tuning_jobs(bench, _recipe(bench, search, attempt.values, tuned), attempt, search.metrics),
            )
            for attempt in search.attempts
        ]
        for search in searches
    }
    outcomes = evaluate(bench, [job for batch in batches.values() for _, jobs in batch for job in jobs])
    return {
        search: [trial_of(bench, attempt, jobs, outcomes) for attempt, jobs in batch]
        for search, batch in batches.items()
        if search.row.name not in bench.failed
    }


def trial_of(bench: Workbench, attempt: Attempt, jobs: list[Job], outcomes: dict[Job, Outcome]) -> Trial:
    recipe, names = jobs[0].recipe, outcomes[jobs[0]].scores
    scores = {name: [outcomes[job].scores[name].value for job in jobs] for name in names}
    instructions = [shown(job.item) for job in jobs]
    return Trial(
        bench.spec.title,
        recipe.row,
        recipe.concept.name,
        attempt.values,
        instructions,
        scores,
        attempt.partial or attempt.items is not None,
    )
