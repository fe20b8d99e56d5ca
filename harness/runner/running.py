"""Runs a plan: each model in turn, and its concepts a group at a time."""

from __future__ import annotations

import gc
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from harness.errors import SteerboardError
from harness.judges import Judge
from harness.judges.metrics import scales
from harness.records import Concept, Metric
from harness.runner.evaluation import eval_samples
from harness.runner.matrix import Line
from harness.runner.plan import Plan, Subject
from harness.runner.provenance import conditions, provenance, public
from harness.runner.reopening import keep_picks
from harness.runner.rows import Recipe
from harness.runner.tuning import Tuned, tune
from harness.runner.workbench import Workbench
from harness.runner.writing import with_written_examples
from harness.stats.run import Audit, Run
from harness.store import Store

if TYPE_CHECKING:
    from harness.cluster.cluster import Cluster
    from harness.model.model import Model

GROUP = 16  # concepts at a time: enough to fill the batches, and few enough to keep their activations


def run_plan(
    plan: Plan,
    lines: Sequence[Line],
    store: Store,
    loaded: Model | None = None,
    cluster: Cluster | None = None,
) -> Run:
    plan = with_written_examples(plan, store)
    benches = [Workbench(plan, subject.spec, store, loaded, cluster) for subject in plan.subjects]
    for bench in benches:
        check_layers(bench, lines)
    run = replace(
        judged_by(plan.judge),
        generalize=plan.generalize,
        conditions=conditions(plan),
        provenance=provenance(plan, {bench.spec.title: bench.pinned for bench in benches}, store),
        reference=next((name for name, row in plan.rows.items() if row.kind and row.kind.is_reference), None),
        audit=Audit(plan.auditor.name, plan.config.audit.share)
        if plan.auditor and plan.config.audit
        else None,
    )
    recipes, gpu_keys = {}, [bench.gpu_key for bench in benches]
    with closing_judges(plan.judge, plan.auditor):
        for subject in plan.subjects:
            part, recipes[subject.spec.title] = _run_model(benches.pop(0), subject, run)
            for name in ("samples", "trials", "notes", "failures", "sections"):
                getattr(run, name).extend(getattr(part, name))
            run.settings.update(part.settings)
            run.metrics.update(part.metrics)
            if benches:
                gc.collect()  # frees this model before the next loads
    for gpu in dict.fromkeys(filter(None, map(store.get, gpu_keys))):
        run.provenance["hardware"] += f", {gpu}"
    if not run.samples:
        raise SteerboardError("\n".join(["no row gave a result.", *run.failures]))
    keep_picks(plan, recipes, store)
    return replace(run, notes=list(dict.fromkeys(run.notes)))


def judged_by(judge: Judge | None) -> Run:
    """A run with no samples yet."""
    measured = (judge.agreement if judge else None) or {}
    run = Run(judge.name if judge else "none", [], metrics=dict(scales))
    return replace(run, agreement=measured.get("kappa"), agreement_on=measured.get("description"))


@contextmanager
def closing_judges(*judges: Judge | None) -> Iterator[None]:
    with ExitStack() as stack:
        for scorer in (scorer for judge in judges if judge for scorer in judge.scorers):
            stack.callback(scorer.close)
        yield


def check_layers(bench: Workbench, lines: Sequence[Line]) -> None:
    """Refuses a layer that the model lacks before its weights load, and notes those that rows read."""
    bench.layer(None)
    for line in lines:
        parts = [part for recipe in line.examples for part in recipe.methods]
        places = (
            {place for part in parts for place in part.places()} if line.model == bench.spec.title else ()
        )
        try:
            found = {(bench.layer(layer), module) for layer, module in places}
        except SteerboardError as error:
            raise line.row.source.at(*{"layer"} & line.row.options.keys()).error(error) from None
        if any(part.can("detect") for part in parts):  # the others read nothing, and would deepen every pass
            bench.places |= {place for place in found if not place[1]}  # a wrong module fails one row alone


def _run_model(bench: Workbench, subject: Subject, shared: Run) -> tuple[Run, list[Recipe]]:
    plan, title, tuned = bench.plan, bench.spec.title, Tuned()
    recipes, samples = [], []
    settings: dict[Recipe, dict[str, Any]] = {}
    metrics: dict[str, Metric] = {}
    for start in range(0, len(subject.concepts), GROUP):
        concepts = subject.concepts[start : start + GROUP]
        _forget(bench, concepts)
        recipes += (group := tune(bench, concepts, tuned))
        samples += eval_samples(bench, group)
        for name, suite in plan.suites.items():
            able = [r for r in group if r.can(suite.action) and r.row not in bench.failed]
            samples += (made := suite.samples(name, bench, able))
            metrics |= suite.metrics(made)
        settings |= _settings(bench, group)
    recipes = [recipe for recipe in recipes if recipe.row not in bench.failed]
    order = {name: index for index, name in enumerate(plan.rows)}
    where = f"{title}, " if len(plan.subjects) > 1 else ""
    run = replace(
        shared,
        samples=sorted((s for s in samples if s.method not in bench.failed), key=lambda s: order[s.method]),
        trials=[trial for trial in tuned.trials if trial.method not in bench.failed],
        settings={title: {}},
        notes=_notes(recipes, tuned, where, len(subject.concepts)),
        failures=[public(f"{where}{row}: {reason}") for row, reason in bench.failed.items()],
        metrics=shared.metrics | metrics,
        sections=[],
    )
    for recipe in recipes:
        run.settings[title].setdefault(recipe.row, {})[recipe.concept.name] = public(settings[recipe])
    for name, analysis in plan.analyses.items() if recipes else ():
        with bench.guard(label := f"analysis {name}"):
            for section in analysis.sections(bench, recipes, run):
                named = replace(section, name=f"{section.name}-{title}", title=f"{section.title} ({title})")
                run.sections.append(named if where else section)
        if label in bench.failed:
            run.failures.append(public(f"{where}{label}: {bench.failed[label]}"))
    return run, recipes


def _forget(bench: Workbench, concepts: Sequence[Concept]) -> None:
    bench.fitter.forget()
    if bench.is_loaded:
        bench.model.forget(keep={example for concept in concepts for example in concept.examples})


def _settings(bench: Workbench, recipes: Sequence[Recipe]) -> dict[Recipe, dict[str, Any]]:
    summaries = bench.fitter.summaries(
        recipe for recipe in recipes if bench.plan.steers and recipe.can("steer")
    )
    settings: dict[Recipe, dict[str, Any]] = {recipe: {} for recipe in recipes}
    for recipe, summary in summaries.items():
        own = {f"generation.{k}": v for k, v in recipe.generation.model_dump(exclude_unset=True).items()}
        settings[recipe] = recipe.values | own | summary.settings
    return settings


def suppression_notes(concepts: Iterable[Concept]) -> list[str]:
    return [
        f"'{name}' is to be suppressed, so its concept score is 2 minus the judge's rating."
        for name in dict.fromkeys(concept.name for concept in concepts if concept.goal == "suppress")
    ]


def _notes(recipes: Sequence[Recipe], tuned: Tuned, where: str, count: int) -> list[str]:
    rows_with: dict[str, list[str]] = defaultdict(list)
    for recipe in recipes:
        for note in filter(None, (part.note() for part in recipe.methods)):
            rows_with[note].append(recipe.row)
    notes = [f"{', '.join(dict.fromkeys(rows))}: {note}" for note, rows in rows_with.items()]
    notes += suppression_notes(recipe.concept for recipe in recipes)
    for (row, note), concepts in tuned.notes.items():
        which = f" for {', '.join(concepts)}" if len(concepts) <= 2 else f" for {len(concepts)} concepts"
        notes.append(f"{where}{row}: {note}{which if count > 1 else ''}.")
    return notes
