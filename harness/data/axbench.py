"""AxBench's concept sets, in the layout of its repository or of its hub datasets."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from harness.config.base import Strict
from harness.data import hub
from harness.data.examples import first_of_each_label
from harness.data.formats import open_parquet
from harness.data.tables import read_table
from harness.errors import SteerboardError
from harness.records import Concept, Example

SHARED = -1  # the id of the negatives that all concepts of a genre share
HUB_VARIANT = "2b/l20"
COLUMNS = ["concept_id", "input", "output", "output_concept", "concept_genre", "category"]
# A training file, and the evaluation file that goes with it.
LAYOUTS = {
    "train_data.parquet": ("latent_eval_data.parquet", "../inference/latent_eval_data.parquet"),
    "train/data.parquet": ("../test/data.parquet",),
}


class AxBenchSpec(Strict):
    """One of AxBench's sets, in place of a list of concepts."""

    axbench: str = Field(min_length=1)
    """A folder or a hub id."""
    limit: int | None = Field(None, ge=1)
    """How many concepts are taken, from the start."""
    variant: str | None = None
    """The model and layer that the concepts came from. By default, `2b/l20` on the hub."""
    max_examples: int | None = Field(None, ge=1)
    """How many texts of each label are taken from the start, for fitting and for detection."""
    max_words: int | None = Field(None, ge=1, le=100_000)
    """Cuts each text after this many words."""


def read_axbench(spec: AxBenchSpec, folder: Path) -> list[Concept]:
    training_file, evaluation_file = _files(spec, folder)
    ids = sorted({row["concept_id"] for row in _rows(training_file, ["concept_id"])} - {SHARED})[: spec.limit]
    names: dict[int, str] = {}
    genres, shared, own, held_out = (defaultdict[Any, list[Any]](list) for _ in range(4))
    for row in _rows(training_file, COLUMNS, {*ids, SHARED}):
        number, example = row["concept_id"], _example(training_file, row)
        (shared[row["concept_genre"]] if number == SHARED else own[number]).append(example)
        if example.label:
            names[number] = row["output_concept"].strip()
            genres[number].append(row["concept_genre"])
    features = _features(training_file.with_name("metadata.jsonl"))
    if evaluation_file:
        for row in _rows(evaluation_file, [*COLUMNS, "sae_id"], set(ids)):
            held_out[row["concept_id"]].append(_example(evaluation_file, row))
            features.setdefault(row["concept_id"], row.get("sae_id"))

    concepts, uses = [], Counter[str]()
    for number in ids:
        examples = own[number] + [one for genre in dict.fromkeys(genres[number]) for one in shared[genre]]
        if {example.label for example in examples} != {0, 1}:
            raise SteerboardError(
                f"{training_file}: concept {number} lacks positives, or negatives of its genre"
            )
        name = names[number]
        uses[name] += 1  # two features can have one description, and results are told apart by name
        concepts.append(
            Concept(
                name if uses[name] == 1 else f"{name} ({uses[name]})",
                kind="topic",  # AxBench asks whether a text holds a concept, whatever its description
                examples=_shortened(examples, spec),
                held_out=_shortened(held_out[number], spec),
                feature=int(features[number]) if str(features.get(number)).isdecimal() else None,
                axbench_id=number,
            )
        )
    if not concepts:
        raise SteerboardError(f"{training_file}: there are no concepts")
    return concepts


def _shortened(examples: list[Example], spec: AxBenchSpec) -> tuple[Example, ...]:
    kept = first_of_each_label(examples, spec.max_examples) if spec.max_examples else tuple(examples)
    if not spec.max_words:
        return kept
    opening = re.compile(rf"(?:\s*+\S++){{0,{spec.max_words}}}")
    return tuple(replace(one, text=opening.findall(one.text)[0]) for one in kept)


def _files(spec: AxBenchSpec, folder: Path) -> tuple[Path, Path | None]:
    root, variant = folder / Path(spec.axbench).expanduser(), spec.variant
    if hub.is_id(spec.axbench, folder):
        variant = variant or HUB_VARIANT
        root = hub.download_folder(spec.axbench, f"{variant.replace('_', '/')}/*")
    if not root.is_dir():
        raise SteerboardError(f"there is no folder {root}")
    found = {
        file: next((file.parent / name for name in others if (file.parent / name).is_file()), None)
        for pattern, others in LAYOUTS.items()
        for file in sorted(root.rglob(pattern))
    }
    if not found:
        raise SteerboardError(f"{root} holds no {' or '.join(LAYOUTS)}")
    wanted = f"_{variant}_".replace("/", "_") if variant else ""
    chosen = [file for file in found if wanted in "_".join(file.parts)]
    if len(chosen) != 1:
        choices = ", ".join(str(file.relative_to(root)) for file in found)
        raise SteerboardError(f"`variant`, such as {HUB_VARIANT}, must pick one of: {choices}")
    return chosen[0], found[chosen[0]]


def _rows(path: Path, columns: list[str], ids: set[int] | None = None) -> Iterator[dict[str, Any]]:
    """Not `read_table`: the largest set has over a million rows, of which a run may need only a few."""
    with open_parquet(path) as file:
        if missing := [name for name in COLUMNS if name not in file.schema_arrow.names]:
            raise SteerboardError(f"{path}: there is no column '{missing[0]}'")
        for batch in file.iter_batches(batch_size=4096, columns=columns):
            if ids is None or not ids.isdisjoint(batch["concept_id"].to_pylist()):
                yield from (row for row in batch.to_pylist() if ids is None or row["concept_id"] in ids)


def _example(path: Path, row: dict[str, Any]) -> Example:
    category = row["category"]
    if category not in ("positive", "negative", "hard negative") or row["output"] is None:
        raise SteerboardError(f"{path}: concept {row['concept_id']} has a row with no output or category")
    return Example(row["output"], int(category == "positive"), row["input"], category == "hard negative")


def _features(metadata: Path) -> dict[int, Any]:
    rows = read_table(metadata, ["concept_id"], ["ref"]) if metadata.is_file() else []
    return {row.number("concept_id"): row.text("ref", may_be_empty=True).rpartition("/")[2] for row in rows}
