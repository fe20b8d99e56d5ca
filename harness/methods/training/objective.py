"""What the loop asks of a trained method: what it learns from, where its weights start, and its loss."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from pydantic import PositiveFloat, PositiveInt, model_validator

from harness.config.base import problem
from harness.errors import SteerboardError
from harness.methods.swept import Swept
from harness.methods.training.texts import EditedText, Text
from harness.records import Concept
from harness.steering import Edit

if TYPE_CHECKING:
    from torch import Generator, Tensor

    from harness.methods.training.passes import Passes
    from harness.model.model import Model, Weights


class Term(NamedTuple):
    """One lesson's share of a step's loss."""

    rows: list[EditedText]
    loss: Callable[..., Tensor]  # takes what was read of each row: its answer's log-probabilities [tokens]
    size: int = 1  # its weight in the step's mean
    layers: tuple[int, ...] = ()  # if given, the answer's states [layers, tokens, width] are read instead


def nll_term(row: EditedText) -> Term:
    """The mean negative log-likelihood of an answer's tokens."""
    return Term([row], lambda log_probs: -log_probs.mean(), len(row.text.answer))


@dataclass
class TrainingState:
    """One concept's training, under way."""

    model: Model
    concept: Concept
    passes: Passes
    stream: Generator  # the concept's own, so that its result does not depend on its neighbours
    weights: Weights = field(default_factory=dict)
    progress: float = 0.0  # from 0 to 1
    extras: Weights = field(default_factory=dict)  # not trained, but stored with the result

    def hidden_entry(self, layer: int | None) -> float:
        """The size of a typical entry of a layer's hidden states."""
        return self.model.norms[self.model.layer(layer)] / self.model.width**0.5


class Objective(Swept):
    """By default it minimises the NLL of the examples with the concept, under `edits`."""

    steps: PositiveInt = 24
    """How many batches are trained on. A fifth of the examples is held out to choose the best weights."""
    epochs: PositiveInt | None = None
    """In place of `steps`: this many passes over all examples, after which the last weights are kept."""
    batch_size: PositiveInt = 2
    """Examples in each step."""
    relative_lr: PositiveFloat = 0.1
    """Adam's first rate for each tensor, relative to the size of what it changes. It falls to 0."""
    lr: PositiveFloat | None = None
    """In place of `relative_lr`: Adam's first rate for every tensor, as papers state it."""
    max_examples: PositiveInt | None = None
    """How many examples of each label are used, from the start."""
    max_tokens: PositiveInt | None = None
    """How many tokens of each answer are trained on, from the start."""

    @model_validator(mode="after")
    def _check_alternatives(self) -> Self:
        for name, other in (("steps", "epochs"), ("relative_lr", "lr")):
            if name in self.model_fields_set and getattr(self, other) is not None:
                raise problem(f"`{name}` has no effect while `{other}` is set; give one of them", name)
        return self

    def rate(self, training: TrainingState, name: str) -> float:
        """Adam's first learning rate for one tensor."""
        return self.lr or self.relative_lr * self.typical_entry(training, name)

    def typical_entry(self, training: TrainingState, name: str) -> float:
        """How large a tensor's entries must be to matter. By default, as large as a unit vector's."""
        return training.model.width**-0.5

    def trainee(self, model: Model) -> Any:
        """The module that runs. A method that trains the module's own weights gives a copy."""
        return model.module

    def last_frozen(self, model: Model) -> int:
        """The last block whose output, before any edit, training cannot change; -1 for none."""
        return min(model.layer(layer) - bool(module) for layer, module in self.places())

    def lessons(self, training: TrainingState) -> Sequence[Any]:
        """What an epoch goes through."""
        return self.texts(training, label=1)

    def initial(self, training: TrainingState) -> Weights:
        """The float32 tensors to train."""
        raise NotImplementedError

    def edits(self, model: Model, weights: Weights) -> Sequence[Edit]:
        return ()

    def term(self, training: TrainingState, lesson: Any) -> Term:
        edits = self.edits(training.model, training.weights)
        has_memory = any(edit.memory for edit in edits)
        row = EditedText(lesson, edits, owner=None if has_memory else id(training.weights))
        return nll_term(row)

    def constrain(self, weights: Weights) -> None:
        """Changes the weights in place after each step."""

    def result(self, model: Model, weights: Weights) -> Weights:
        """What is stored of the trained weights."""
        return weights

    def texts(self, training: TrainingState, label: int) -> list[Text]:
        chosen = [example for example in training.concept.examples if example.label == label]
        encoded = map(training.model.encode, chosen[: self.max_examples])
        if texts := [Text(prompt, answer[: self.max_tokens]) for prompt, answer in encoded if answer]:
            return texts
        raise SteerboardError(f"'{training.concept.name}' has no example with label {label} to train on")
