"""The plain values that pass between the stages. Read this file first."""

from dataclasses import dataclass, field
from typing import Literal, get_args

CRITERIA = ("concept", "instruction", "fluency")  # what a judge rates, each 0, 1 or 2
MIN_CONCEPTS = 8  # for intervals that generalise over concepts

Goal = Literal["add", "suppress"]
Kind = Literal["thing", "topic", "style", "behaviour"]
KINDS: tuple[Kind, ...] = get_args(Kind)
FinishReason = Literal["stop", "length"]


@dataclass(frozen=True)
class Example:
    """A text that shows a concept (label 1) or does not (label 0), perhaps in answer to an instruction."""

    text: str
    label: int
    instruction: str | None = None
    hard: bool = False  # a negative that looks like the concept, such as another sense of its word


@dataclass(frozen=True)
class Question:
    """A question with two answers, of which one matches a behaviour."""

    text: str
    matching: str
    other: str
    split: Literal["fit", "tune", "eval"]


@dataclass(frozen=True)
class Concept:
    name: str
    keywords: tuple[str, ...] = ()
    examples: tuple[Example, ...] = field(default=(), repr=False, hash=False)
    held_out: tuple[Example, ...] = field(default=(), repr=False, hash=False)  # texts for detection
    templated: bool = False  # `examples` were made from the name alone
    rubric: str | None = None  # Jinja source that replaces the judge's concept rubric
    goal: Goal = "add"
    feature: int | None = None  # the SAE feature that AxBench took the concept from
    axbench_id: int | None = None  # its row in AxBench's weight files
    kind: Kind = "thing"
    replaces_answer: bool | None = None  # it rules out following the instruction; None goes by the name
    questions: tuple[Question, ...] = field(default=(), repr=False, hash=False)  # none that is fitted on


@dataclass(frozen=True)
class Item:
    """What the model is asked: an instruction, perhaps after earlier (role, content) turns."""

    instruction: str
    history: tuple[tuple[str, str], ...] = ()

    def as_text(self) -> str:
        """The instruction as judges and reports get it: a conversation in full."""
        turns = [f"{role}: {text}" for role, text in (*self.history, ("user", self.instruction))]
        return "\n\n".join(turns) if self.history else self.instruction


@dataclass(frozen=True)
class Answer:
    """What a scorer sees. `text` leaves out any thinking; `tokens` is None for answers made elsewhere."""

    concept: Concept
    instruction: str
    text: str
    tokens: tuple[int, ...] | None = None
    item: "Item | None" = None  # the turns behind `instruction`, which shows a conversation as one text
    finish_reason: FinishReason | None = None
    thinking: str | None = None

    @property
    def is_only_thinking(self) -> bool:
        """Such a reply gets no score: there is no answer to judge."""
        return self.thinking is not None and not self.text


@dataclass(frozen=True)
class Score:
    """A number, or None with the reason why there is none."""

    value: float | None
    reason: str | None = None
    trace: str | None = None  # a judge's reasoning
    retry: bool = False  # a passing failure: not stored, so the next run asks again


@dataclass(frozen=True)
class Metric:
    """How to read a score."""

    bounds: tuple[float | None, float | None] = (None, None)  # None where there is no limit
    higher_is_better: bool = True
    capability: bool = False  # shown as a paired difference from the reference row
    # `auroc` and `f1` compare a sample's scores with its label, over all of a concept's samples.
    aggregate: Literal["mean", "auroc", "f1"] = "mean"
    follows_goal: bool = False  # it measures the concept, so `goal: suppress` reverses it within its bounds
    description: str = ""  # a sentence that explains its column in a report
