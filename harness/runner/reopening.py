"""Keeps what a finished run chose, so that its rows can be used again without tuning or a judge."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pydantic_core import to_jsonable_python

from harness.config.source import Source
from harness.errors import SteerboardError, did_you_mean
from harness.runner.plan import Plan, read_plan
from harness.runner.rows import Recipe
from harness.runner.workbench import Workbench
from harness.runner.writing import with_written_examples
from harness.store import FILE, Store, open_store

LAST_RUN = "last run"


def keep_picks(plan: Plan, recipes: Mapping[str, Iterable[Recipe]], store: Store) -> None:
    picks: dict[str, dict[str, dict]] = {model: {} for model in recipes}
    for model, chosen in recipes.items():
        for recipe in chosen:
            picks[model].setdefault(recipe.concept.name, {})[recipe.row] = recipe.values
    folder = os.path.relpath(plan.source.folder.resolve(), store.folder.resolve())
    config = {key: value for key, value in plan.source.data.items() if key not in ("judge", "audit")}
    store.put(LAST_RUN, to_jsonable_python({"config": config, "folder": folder, "picks": picks}))


@contextmanager
def open_row(
    folder: str | Path, row: str, concept: str | None = None, model: str | None = None
) -> Iterator[tuple[Workbench, Recipe]]:
    """A row of a finished run, at its tuned values. `concept` and `model` are needed where it has several."""
    folder = Path(folder)
    if not (folder / FILE).is_file():
        raise SteerboardError(f"{folder} holds no run. Give the folder that `steerboard run` wrote.")
    with open_store(folder) as store:
        if (kept := store.get(LAST_RUN)) is None:
            raise SteerboardError(f"no matrix has finished in {folder}; `steerboard run` resumes one")
        model = _one("model", model, kept["picks"])
        concept = _one("concept", concept, kept["picks"][model])
        picks = kept["picks"][model][concept]
        row = _one("row", row, picks)
        file = (folder.resolve() / kept["folder"]).resolve() / "(the run's config)"
        plan = with_written_examples(read_plan(Source(kept["config"] | {"judge": "none"}, file)), store)
        subject = next(subject for subject in plan.subjects if subject.spec.title == model)
        target = next(known for known in subject.concepts if known.name == concept)

        def recipe(name: str) -> Recipe:
            earlier = {other: recipe(other) for other in plan.rows[name].needs}
            return plan.rows[name].recipe(subject.spec.title, target, picks[name], earlier)

        yield Workbench(plan, subject.spec, store), recipe(row)


def _one(kind: str, name: str | None, known: Mapping[str, object]) -> str:
    if name is None and len(known) == 1:
        return next(iter(known))
    if name is None:
        raise SteerboardError(f"the run has several {kind}s; name one with --{kind}: {', '.join(known)}")
    if name not in known:
        raise SteerboardError(f"the run has no {kind} '{name}'. {did_you_mean(name, known)}")
    return name
