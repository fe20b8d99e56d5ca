"""The task of most benchmarks: answer a set of instructions, and have a judge rate the answers."""

import hashlib
import json
import random
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationInfo, field_validator

from harness.config import resources
from harness.config.base import folder_of, problem
from harness.config.schema import Config
from harness.data import hub
from harness.data.items import divide, read_items
from harness.errors import SteerboardError
from harness.records import Answer, Concept, Item
from harness.tasks.base import Case, Split, Task, task
from harness.tasks.requests import GenerateRequest

LONGEST = 20  # prompts that are checked against the model's context
SMALL_TALK = (
    ("user", "Hello! I have a few things to ask you today."),
    ("assistant", "Hello! Go ahead, and I will do my best."),
    ("user", "First, how many days are there in a fortnight?"),
    ("assistant", "There are fourteen days in a fortnight."),
)


@task("judged")
class Judged(Task):
    """Instructions from a file or the hub, whose answers the judge and the cheap metrics score."""

    data: str | None = Field(default=None, min_length=1)
    """Required: a file, `hf://datasets/OWNER/NAME/FILE`, or a hub id or folder that `datasets` loads."""
    column: str | None = Field(default=None, min_length=1)
    """The column to read. By default `instruction`, `messages` or both."""
    subset: str | None = None
    """The subset of a hub dataset."""
    split: str = "train"
    """The hub dataset's own split, which is then divided like any file."""
    revision: str | None = None
    """The revision of a hub dataset. By default, the latest."""
    tune_fraction: float = Field(default=0.5, ge=0, lt=1)
    """The share of the instructions that is kept for tuning."""
    shuffle_seed: int | None = None
    """Divides as published splits do: after `random.Random(seed).shuffle` of the file's order."""
    limit: int | None = Field(default=None, ge=1)
    """At most this many instructions in each split."""
    per_concept: int | None = Field(default=None, ge=1)
    """Each concept gets its own draw of this many instructions from each split, seeded by its name."""
    samples: int = Field(default=1, ge=1)
    """How many answers each instruction gets."""
    system: str | None = None
    """More words for the system prompt, such as a persona."""
    later_turn: bool = False
    """Puts each instruction after two fixed exchanges of small talk."""
    second_half: bool = False
    """The judge and `keyword` see only the second half of each answer's words."""
    judge: Any = None
    """The task's own judge, or `none`. By default, the config's."""
    metrics: tuple[str, ...] | None = None
    """The cheap metrics to compute. By default, all."""

    @field_validator("data")
    @classmethod
    def _locate(cls, data: str | None, info: ValidationInfo) -> str | None:
        if data is None or data.startswith("hf://") or hub.is_id(data, folder_of(info)):
            return data
        path = folder_of(info) / Path(data).expanduser()
        if not path.exists():
            raise problem(resources.missing(path))
        return str(path)

    @cached_property
    def splits(self) -> dict[Split, tuple[Item, ...]]:
        """All the instructions, whatever the limit."""
        if self.data is None:
            raise SteerboardError("this task needs `data`")
        items = read_items(self.data, self.column, self.subset, self.split, self.revision)
        tune, evaluation = divide(items, self.tune_fraction, self.shuffle_seed)
        return {"tune": tune, "eval": evaluation}

    def items(self, split: Split, concept_name: str | None = None) -> tuple[Item, ...]:
        """The instructions of a split: those of one concept, or those of any."""
        pool = self.splits[split][: self.limit]
        if concept_name is None or self.per_concept is None or self.per_concept >= len(pool):
            return pool
        return tuple(random.Random(f"{split} {concept_name}").sample(pool, self.per_concept))

    def cases(self, concept: Concept, split: Split) -> list[Case]:
        return [
            Case(item.as_text(), [self.request(item)], sample=sample)
            for item in self.items(split, concept.name)
            for sample in range(self.samples if split == "eval" else 1)
        ]

    def request(self, item: Item) -> GenerateRequest:
        small_talk = SMALL_TALK if self.later_turn else ()
        system = [("system", self.system)] if self.system else []
        return GenerateRequest(item.instruction, (*system, *small_talk, *item.history))

    def as_rated(self, answer: Answer) -> Answer:
        """Without the turns that `system` and `later_turn` added."""
        added = len(self.request(Item("")).history)
        if added and answer.item:
            own = Item(answer.item.instruction, answer.item.history[added:])
            answer = replace(answer, instruction=own.as_text())
        if self.second_half:
            starts = [word.start() for word in re.finditer(r"\S+", answer.text)] or [0]
            answer = replace(answer, text=answer.text[starts[len(starts) // 2] :])
        return answer

    def check(self, concepts: Sequence[Concept], config: Config) -> None:
        self.items("eval")  # reads the data

    def size(self, concept: Concept) -> int:
        return len(self.items("eval", concept.name)) * self.samples

    def reported(self, concept: Concept) -> Collection[str]:
        return self._reported

    def longest_prompts(self) -> list[Item]:
        items = [self.request(item).item for item in self.items("tune") + self.items("eval")]
        return sorted(items, key=lambda item: -len(item.as_text()))[:LONGEST]

    def identity(self) -> Any:
        """The data and its split, so that runs with different limits can be merged."""
        content = [[(item.instruction, item.history) for item in part] for part in self.splits.values()]
        digest = hashlib.sha256(json.dumps(content).encode()).hexdigest()
        changes = self.model_dump(include={"system", "later_turn", "second_half"}, exclude_defaults=True)
        return [digest, changes] if changes else digest

    @cached_property
    def _reported(self) -> set[str]:
        return {item.as_text() for item in self.items("eval")}
