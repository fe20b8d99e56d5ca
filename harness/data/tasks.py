"""A task supplies items, their tune/eval split, and how to answer and score them."""

import hashlib
import json
import random
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from harness.config import resources
from harness.config.base import Strict, folder_of, problem
from harness.config.decoding import Decoding
from harness.config.source import Source
from harness.data import hub
from harness.data.items import divide, read_items
from harness.errors import SteerboardError, did_you_mean
from harness.records import Item

Split = Literal["tune", "eval"]


class StrengthGrid(Strict):
    """Replaces the default sweep of every method that steers along a direction."""

    unit: str
    values: tuple[float, ...] = Field(min_length=1)
    measured_on: Literal["examples", "held_out"] = "examples"
    """The concept's texts on which the unit `max_activation` is measured."""


class TaskSpec(Strict):
    data: str | None = Field(default=None, min_length=1)
    """A file, hf://datasets/OWNER/NAME/FILE, or a hub id or folder for `datasets`."""
    column: str | None = Field(default=None, min_length=1)
    """By default `instruction`, `messages` or both."""
    subset: str | None = None
    split: str = "train"
    """The hub dataset's own split, which is then divided like any file."""
    revision: str | None = None
    tune_fraction: float = Field(default=0.5, ge=0, lt=1)
    shuffle_seed: int | None = None
    """Divides as published splits do: after `random.Random(seed).shuffle` of the file's order."""
    limit: int | None = Field(default=None, ge=1)
    """Per split, after dividing."""
    per_concept: int | None = Field(default=None, ge=1)
    samples: int = Field(default=1, ge=1)
    metrics: tuple[str, ...] | None = None
    generation: Decoding = Field(default_factory=Decoding)
    strength_grid: StrengthGrid | None = None
    generalize: Literal["instructions", "concepts"] | None = None
    credit: str | None = None

    @field_validator("data")
    @classmethod
    def _locate(cls, data: str | None, info: ValidationInfo) -> str | None:
        if data is None or data.startswith("hf://") or hub.is_id(data, folder_of(info)):
            return data
        path = folder_of(info) / Path(data).expanduser()
        if not path.exists():
            raise problem(resources.missing(path))
        return str(path)


@dataclass(frozen=True)
class Task:
    name: str
    tune: tuple[Item, ...] = field(repr=False, hash=False)
    eval: tuple[Item, ...] = field(repr=False, hash=False)
    digest: str  # of the data and its split, whatever the limit
    per_concept: int | None = None
    samples: int = 1
    metrics: tuple[str, ...] | None = None  # None for all
    generation: Decoding = field(default_factory=Decoding)  # only the fields that are set override
    strength_grid: StrengthGrid | None = None
    generalize: Literal["concepts"] | None = None
    credit: str | None = None

    def items(self, split: Split, concept_name: str) -> tuple[Item, ...]:
        pool = self.tune if split == "tune" else self.eval
        if self.per_concept is None or self.per_concept >= len(pool):
            return pool
        return tuple(random.Random(f"{split} {concept_name}").sample(pool, self.per_concept))


def task_settings(name: str, source: Source) -> dict[str, Any]:
    """The task's keys, unchecked: those of its file in tasks/, then the config's."""
    return reduce(_extended, (layer.data or {} for layer in _layers(name, source)), {})


def load_task(name: str, source: Source) -> Task:
    spec = TaskSpec()
    # Layer by layer, so that errors and relative paths start from the right file.
    for layer in _layers(name, source):
        spec = layer.parse(TaskSpec, _extended(spec.model_dump(exclude_unset=True), layer.data or {}))
    if spec.data is None:
        hint = did_you_mean(name, resources.available("tasks", source.folder))
        raise source.error(f"a task needs `data`, or the name of a file in tasks/. {hint}")
    try:
        items = read_items(spec.data, spec.column, spec.subset, spec.split, spec.revision)
    except SteerboardError as error:
        raise source.at("data").error(error) from None
    tune, evaluation = divide(items, spec.tune_fraction, spec.shuffle_seed)
    content = json.dumps([[(item.instruction, item.history) for item in part] for part in (tune, evaluation)])
    return Task(
        name,
        tune[: spec.limit],
        evaluation[: spec.limit],
        digest=hashlib.sha256(content.encode()).hexdigest(),
        per_concept=spec.per_concept,
        samples=spec.samples,
        metrics=spec.metrics,
        generation=spec.generation,
        strength_grid=spec.strength_grid,
        generalize="concepts" if spec.generalize == "concepts" else None,
        credit=spec.credit,
    )


def _layers(name: str, source: Source) -> list[Source]:
    file = resources.available("tasks", source.folder).get(name)
    layers = [Source.read(file), source] if file else [source]
    for layer in layers:
        if not isinstance(layer.data, dict | None):
            raise layer.error(
                f"expected keys with values, such as {{data: prompts.csv}}, not {layer.data!r:.60}"
            )
    return layers


def _extended(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: base[key] | value if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in changes.items()
    }
