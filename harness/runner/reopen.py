"""Keeps what a finished run chose, so that its rows can be used again without tuning or a judge."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from pydantic_core import to_jsonable_python

from harness.config.source import Source
from harness.errors import SteerboardError, did_you_mean
from harness.progress import say
from harness.runner import keys
from harness.runner.examples import with_written_examples
from harness.runner.fit import Fitter
from harness.runner.models import LazyModel
from harness.runner.plan import Plan, read_plan
from harness.runner.rows import Recipe
from harness.runner.variants import Variant
from harness.store import FILE, Store, open_store

Lent = tuple[Any, Any]  # a transformers model that the user loaded, and its tokenizer or None
Picks = list[tuple[Recipe, str]]  # tuned rows, each with the key of its steering

_in_use: WeakValueDictionary[Any, LazyModel] = WeakValueDictionary()  # so that variants share their model


def keep_picks(plan: Plan, chosen: Mapping[str, Picks], store: Store, is_lent: bool) -> None:
    """With several seeds, those of the first."""
    picks: dict[str, dict[str, dict]] = {model: {} for model in chosen}
    steerings = []
    for model, own in chosen.items():
        for recipe, key in own:
            if recipe.seed == plan.config.all_seeds[0]:
                picks[model].setdefault(recipe.concept.name, {})[recipe.row] = recipe.values
                steerings.append(key)
    kept = {"picks": picks, "steerings": steerings, "version": version("steerboard"), "lent": is_lent}
    store.put(keys.LAST_RUN, kept_config(plan, store) | to_jsonable_python(kept))


def kept_config(plan: Plan, store: Store) -> dict[str, Any]:
    folder = os.path.relpath(plan.source.folder.resolve(), store.folder.resolve())
    return {"config": to_jsonable_python(plan.source.data), "folder": folder}


def kept_source(kept: dict[str, Any], folder: Path) -> Source:
    """Its relative paths start where they did."""
    return Source(kept["config"], (folder.resolve() / kept["folder"]).resolve() / "(the run's config)")


@contextmanager
def open_row(
    folder: str | Path,
    row: str,
    concept: str | None = None,
    model: str | None = None,
    lent: Lent | None = None,
) -> Iterator[tuple[Plan, Fitter, Recipe]]:
    """A row of a finished run, at its tuned values. `concept` and `model` are needed where it has several."""
    folder = Path(folder)
    if not (folder / FILE).is_file():
        raise SteerboardError(f"{folder} holds no run. Give the folder that `steerboard run` wrote.")
    with open_store(folder) as store:
        kept = store.get(keys.LAST_RUN)
        if kept is None:
            raise SteerboardError(f"no matrix has finished in {folder}; `steerboard run` resumes one")
        if kept.get("lent") and not lent:
            raise SteerboardError(
                "this run used a model that was already loaded. Pass it to `harness.run` again, which "
                "computes nothing twice, and take the variant from what that returns."
            )
        model = _one("model", model, kept["picks"])
        concept = _one("concept", concept, kept["picks"][model])
        picks = kept["picks"][model][concept]
        if kept["config"].get("extends") and row not in picks:
            raise SteerboardError(
                f"'{row}' is not a row that this run made: {', '.join(picks)}. Of a published row only the "
                "answers are kept. To use its method, add it to the config under a new name."
            )
        plan = with_written_examples(_plan_of(kept, folder), store)
        subject = next(subject for subject in plan.subjects if subject.spec.title == model)
        target = next(known for known in subject.concepts if known.name == concept)

        def recipe(name: str) -> Recipe:
            earlier = {other: recipe(other) for other in plan.rows[name].needs}
            values = picks[_one("row", name, picks)]
            return plan.rows[name].recipe(
                subject.spec.title, target, values, earlier, plan.config.all_seeds[0]
            )

        with borrowing(plan, lent)() as loaded:
            fitter = Fitter(LazyModel(subject.spec, plan.config, store, loaded))
            found = recipe(_one("row", row, picks))
            if kept.get("version") != version("steerboard"):
                say("Another version of Steerboard made this run. The row uses today's code.")
            elif fitter.key(found) not in kept["steerings"]:
                raise SteerboardError(
                    f"the model, code or files behind '{row}' have changed since the run, so it would not be "
                    "the row of its table. Run the matrix again, which computes only what changed."
                )
            yield plan, fitter, found


def open_variant(
    folder: str | Path,
    row: str,
    concept: str | None = None,
    model: str | None = None,
    lent: Lent | None = None,
) -> Variant:
    """It keeps no hold on the folder, which other runs may then use."""
    with open_row(folder, row, concept, model, lent) as (plan, fitter, recipe):
        same = (Path(folder).resolve(), fitter.model.key, fitter.model.layer(None), fitter.model.spec.device)
        fitter.model = _in_use.get(same, fitter.model)
        variant = fitter.variant(recipe)
        _in_use[same] = fitter.model
    decoding = plan.config.generation
    if plan.main_tasks:
        decoding = plan.tasks[plan.main_tasks[0]].decoding(decoding)
    variant.decoding = decoding.updated(recipe.generation)
    variant.in_use = borrowing(plan, lent)
    return variant


def _plan_of(kept: dict[str, Any], folder: Path) -> Plan:
    config = kept["config"] | {"judge": "none", "audit": None}
    if not config.get("writer"):
        config.pop("pairs", None)  # a stored config may hold it, though nothing read it
    if "version" not in kept:
        config["methods"] = {name: _as_in_0_1(name, row or {}) for name, row in config["methods"].items()}
    return read_plan(kept_source(kept, folder).holding(config))


def _as_in_0_1(name: str, row: dict[str, Any]) -> dict[str, Any]:
    """That release, which stored no version, had another default prompt."""
    is_prompt = row.get("method", name) == "prompt" and "combine" not in row
    return {"template": "steer"} | row if is_prompt else row


def borrowing(plan: Plan, lent: Lent | None) -> Any:
    if lent is None:
        return nullcontext
    from harness.model.loading import borrowed

    return partial(borrowed, *lent, plan.subjects[0].spec, plan.config.system_prompt, plan.config.seed)


def _one(kind: str, name: str | None, known: Mapping[str, object]) -> str:
    if name is None and len(known) == 1:
        return next(iter(known))
    if name is None:
        raise SteerboardError(f"the run has several {kind}s; name one with --{kind}: {', '.join(known)}")
    if name not in known:
        raise SteerboardError(f"the run has no {kind} '{name}'. {did_you_mean(name, known)}")
    return name
