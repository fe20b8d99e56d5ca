"""The flow of a run: each model in turn, then each seed, then the concepts a group at a time."""

from __future__ import annotations

import gc
from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from harness.config.private_paths import public, public_text
from harness.engine.request import Route
from harness.errors import Failure, SteerboardError, attempt, or_raise
from harness.judges.metrics import scales
from harness.records import Answer
from harness.runner import keys, notes
from harness.runner.audit import with_labels
from harness.runner.check import RowWork
from harness.runner.evaluate import answers_of, evaluate
from harness.runner.examples import with_written_examples
from harness.runner.fit import Fitter, Summary
from harness.runner.models import LazyModel
from harness.runner.plan import Plan, Subject
from harness.runner.provenance import described_run
from harness.runner.reopen import Picks, keep_picks, kept_config
from harness.runner.rows import Recipe
from harness.runner.samples import Evaluated, eval_assignment, evaluate_rows
from harness.runner.score import closing_judges
from harness.runner.tune import Tuned, tune
from harness.stats.run import Run, pooled_settings
from harness.stats.sections import Section
from harness.store import Store

if TYPE_CHECKING:
    from harness.cluster.cluster import Cluster
    from harness.model.model import Model

GROUP = 16  # concepts at a time: enough to fill the batches, and few enough to keep their activations


@dataclass(frozen=True)
class Findings:
    """What an analysis works from: one model's results with the first seed."""

    run: Run
    recipes: Sequence[Recipe]  # its rows at their tuned values
    plan: Plan
    fitter: Fitter  # gives variants, and `evaluate` takes it, for an analysis that runs the model

    def answers(self, recipe: Recipe, tasks: Sequence[str]) -> list[Answer]:
        """A row's stored answers on the eval split, with their tokens."""
        work = [
            eval_assignment(self.plan, name, recipe) for name in tasks if name in self.plan.tasks_of(recipe)
        ]
        outcomes = evaluate(self.fitter, [replace(one, judge=None, metrics=()) for one in work])
        return [answer for own in outcomes.values() for answer in answers_of(or_raise(own))]


Analyse = Callable[[Findings], dict[str, list[Section] | Failure]]


def run_plan(
    plan: Plan,
    work: Sequence[RowWork],
    store: Store,
    analyse: Analyse,
    lent: Model | None = None,
    cluster: Cluster | None = None,
) -> Run:
    started = kept_config(plan, store)
    if store.get(keys.STARTED) != started:
        store.put(keys.STARTED, started)
    plan = with_written_examples(plan, store)
    models = [open_model(plan, subject, work, store, lent, cluster) for subject in plan.subjects]
    empty = described_run(plan, models, store)
    run = deepcopy(empty)
    picks: dict[str, Picks] = {}
    with closing_judges(*plan.all_judges):
        for subject in plan.subjects:
            model, title = models.pop(0), subject.spec.title
            part, picks[title] = _run_model(plan, Fitter(model), subject, empty, analyse)
            _add(run, part, title if len(plan.subjects) > 1 else None)
            if model.gpu and model.gpu not in run.provenance["hardware"]:
                run.provenance["hardware"] += f", {model.gpu}"
            del model
            if models:
                gc.collect()  # frees this model before the next loads
    if not run.samples:
        raise SteerboardError("\n".join(["no row gave a result.", *run.failures]))
    keep_picks(plan, picks, store, is_lent=lent is not None)
    return _labelled(plan, replace(run, notes=list(dict.fromkeys(run.notes))))


def _labelled(plan: Plan, run: Run) -> Run:
    """Labels that do not fit the answers cost the run its audit, and not its results."""
    audit = plan.config.audit
    if not (audit and audit.labels):
        return run
    labelled = attempt(with_labels, run, audit.labels, audit.by)
    if isinstance(labelled, Failure):
        return replace(run, failures=[*run.failures, public_text(f"the audit: {labelled.reason}")])
    return labelled


def open_model(
    plan: Plan,
    subject: Subject,
    work: Sequence[RowWork],
    store: Store,
    lent: Model | None = None,
    cluster: Cluster | None = None,
) -> LazyModel:
    """Refuses a layer that the model lacks before its weights load, and notes those that rows read."""
    model = LazyModel(subject.spec, plan.config, store, lent, cluster)
    model.before_loading = partial(_prepare_judges, plan)
    model.after_loading = partial(_check_prompts, plan)
    model.layer(None)
    for one in (one for one in work if one.model == subject.spec.title):
        places = one.places(model.layer)
        if any(part.can("detect") for part in one.methods):  # the others read nothing, and deepen every pass
            model.places |= {place for place in places if not place[1]}  # a wrong module fails one row alone
    return model


def _prepare_judges(plan: Plan) -> None:
    scorers = [scorer for judge in plan.all_judges for scorer in judge.scorers]
    scorers += [scorer for task in plan.tasks.values() for scorer in task.scorers()]
    for scorer in scorers:
        scorer.prepare()


def _check_prompts(plan: Plan, model: Model) -> None:
    for task in plan.tasks.values():
        for item in task.longest_prompts():
            model.prompt(item, room=task.decoding(plan.config.generation).max_new_tokens)


def tune_and_evaluate(plan: Plan, fitter: Fitter, subject: Subject) -> tuple[list[Tuned], list[Evaluated]]:
    tuned: list[Tuned] = []
    evaluated: list[Evaluated] = []
    for seed in plan.config.all_seeds:
        for start in range(0, len(subject.concepts), GROUP):
            concepts = subject.concepts[start : start + GROUP]
            fitter.forget(keep=concepts)
            group = tune(plan, fitter, concepts, seed)
            tuned += group
            recipes = [one.recipe for one in group if isinstance(one.recipe, Recipe)]
            evaluated += evaluate_rows(plan, fitter, recipes)
    return tuned, evaluated


def _run_model(
    plan: Plan, fitter: Fitter, subject: Subject, empty: Run, analyse: Analyse
) -> tuple[Run, Picks]:
    tuned, evaluated = tune_and_evaluate(plan, fitter, subject)
    if fitter.store.computes:
        _refuse_unreadable(plan, evaluated)
    run, recipes = _results(plan, fitter, empty, tuned, evaluated)
    if not recipes:
        return run, []
    needed = {name for row in plan.rows.values() for name in row.needs}
    chosen = [one.recipe for one in tuned if isinstance(one.recipe, Recipe)]
    picks = [(one, fitter.key(one)) for one in chosen if one in recipes or one.row in needed]
    sections = {
        f"the tables of {name}": attempt(task.sections, name, run, subject.concepts)
        for name, task in plan.tasks.items()
    }
    first = plan.config.all_seeds[0]
    findings = Findings(
        run=replace(
            run,
            samples=[sample for sample in run.samples if sample.seed == first],
            trials=[trial for trial in run.trials if trial.seed == first],
        ),
        recipes=[recipe for recipe in recipes if recipe.seed == first],
        plan=plan,
        fitter=fitter,
    )
    sections |= {f"analysis {name}": own for name, own in analyse(findings).items()}
    for name, own in sections.items():
        if isinstance(own, Failure):
            run.failures.append(public_text(f"{name}: {own.reason}"))
        else:
            run.sections.extend(own)
    return run, picks


def _refuse_unreadable(plan: Plan, evaluated: Sequence[Evaluated]) -> None:
    """Fails the tasks that would give a table of blanks, or one that is ranked backwards."""
    for name in plan.tasks:
        own = [result for result in evaluated if result.task == name]
        if reason := notes.why_unscored([outcome for result in own for outcome in result.finished]):
            for result in own:
                result.outcomes = Failure(reason)
    directions: dict[str, bool] = {}
    for result in evaluated:  # lm-eval's scores are known only now
        for score, scale in result.scales.items():
            if directions.setdefault(score, scale.higher_is_better) != scale.higher_is_better:
                result.outcomes = Failure(f"another task has a score '{score}' with the other direction")


def _results(
    plan: Plan, fitter: Fitter, empty: Run, tuned: Sequence[Tuned], evaluated: Sequence[Evaluated]
) -> tuple[Run, dict[Recipe, Summary | Failure | None]]:
    """One model's run, and the recipes that gave results."""
    model, title = fitter.model, fitter.model.spec.title
    order = {name: index for index, name in enumerate(plan.rows)}
    worked = sorted((one for one in evaluated if one.finished), key=lambda one: order[one.recipe.row])
    recipes: dict[Recipe, Summary | Failure | None] = dict.fromkeys(one.recipe for one in worked)
    recipes |= fitter.summaries({one.recipe for one in worked if plan.tasks[one.task].action == "steer"})
    routes = {
        recipe.row: Route(*route)
        for recipe, summary in recipes.items()
        if isinstance(summary, Summary) and (route := fitter.store.get(keys.route(model.key, summary.effect)))
    }
    outcomes = [outcome for one in worked for outcome in one.finished]
    kept = [one for one in tuned if one.recipe in recipes]
    scores = [score for one in kept for score in one.unscored]
    scores += [score for outcome in outcomes for score in outcome.scores.values()]
    scores += [score for one in worked for ratings in one.audited.values() for score in ratings.values()]
    kind_matters_for = [recipe.concept for recipe in recipes if notes.kind_matters(plan, recipe)]
    run = replace(
        empty,
        samples=[sample for one in worked for sample in one.samples(title)],
        trials=[trial for one in kept for trial in one.trials],
        settings={title: _settings(recipes)},
        notes=[
            *notes.task_notes(plan.tasks),
            *notes.method_notes(list(recipes)),
            *notes.concept_notes((recipe.concept for recipe in recipes), kind_matters_for),
            *notes.tuning_notes(kept),
            *notes.thinking_notes(outcomes),
            *notes.declined_notes(outcomes),
            *notes.route_notes(routes, model.pinned["dtype"]),
        ],
        failures=[*map(public_text, notes.failed_cells(tuned, evaluated) + notes.missing_ratings(scores))],
        provenance={**empty.provenance, "back ends": {title: {k: v._asdict() for k, v in routes.items()}}},
        metrics=scales | {name: scale for one in worked for name, scale in one.scales.items()},
        headlines={one.task: name for one in worked if (name := _headline(plan, one))},
        sections=[],
    )
    return run, recipes


def _headline(plan: Plan, result: Evaluated) -> str | None:
    rating = "harmonic" if plan.judges[result.task] else None
    return plan.tasks[result.task].headline or next(iter(result.scales), rating)


def _settings(recipes: dict[Recipe, Summary | Failure | None]) -> dict[str, dict[str, dict[str, Any]]]:
    """Row -> concept -> its settings. A value that differs between seeds becomes a list of them all."""
    each_seed: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for recipe, summary in recipes.items():
        shown = recipe.settings(summary.settings) if isinstance(summary, Summary) else recipe.fitted_values
        each_seed[recipe.row, recipe.concept.name].append(public(shown))
    settings: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)
    for (row, concept), found in each_seed.items():
        settings[row][concept] = pooled_settings(found)
    return dict(settings)


def _add(run: Run, part: Run, title: str | None) -> None:
    """Adds one model's results to the run. `title` tells them apart where there are several."""
    run.samples.extend(part.samples)
    run.trials.extend(part.trials)
    run.settings.update(part.settings)
    run.metrics.update(part.metrics)
    run.headlines.update(part.headlines)
    run.provenance.setdefault("back ends", {}).update(part.provenance["back ends"])
    run.notes.extend(f"{title}, {note}" if title else note for note in part.notes)
    run.failures.extend(f"{title}, {failure}" if title else failure for failure in part.failures)
    for section in part.sections:
        named = replace(section, name=f"{section.name}-{title}", title=f"{section.title} ({title})")
        run.sections.append(named if title else section)
