"""What the loop asks of a trained method: what it learns from, where its weights start, and its loss."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import PositiveFloat, PositiveInt

from harness.errors import SteerboardError
from harness.methods.base import Method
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


@dataclass
class TrainingState:
    """One concept's training, under way."""

    model: Model
    concept: Concept
    passes: Passes
    stream: Generator  # the concept's own, so that its result does not depend on its neighbours
    weights: Weights = field(default_factory=dict)
    progress: float = 0.0  # from 0 to 1


class Objective(Method):
    """By default it minimises the NLL of the examples with the concept, under `edits`."""

    epochs: PositiveInt = 3
    lr: PositiveFloat = 1e-2
    """Adam's first learning rate. It falls to 0 in a straight line."""
    batch_size: PositiveInt = 6
    max_examples: PositiveInt | None = None
    """Trains on only the first so many examples of a label."""
    max_tokens: PositiveInt | None = None
    """Trains on only the first so many tokens of an answer."""

    def trainee(self, model: Model) -> Any:
        """The module that runs. A method that trains the module's own weights gives a copy."""
        return model.module

    def last_frozen(self, model: Model) -> int:
        """The last block whose output, before any edit, training cannot change; -1 for none."""
        return min(model.layer(layer) - bool(module) for layer, module in self.places())

    def reads(self, model: Model) -> Sequence[int]:
        """Layers whose answer states [layers, tokens, width] the loss takes, in place of probabilities."""
        return ()

    def lessons(self, training: TrainingState) -> Sequence[Any]:
        """What an epoch goes through."""
        return self.texts(training, label=1)

    def initial(self, training: TrainingState) -> Weights:
        """The float32 tensors to train."""
        raise NotImplementedError

    def edits(self, model: Model, weights: Weights) -> Sequence[Edit]:
        return ()

    def term(self, training: TrainingState, lesson: Any) -> Term:
        row = EditedText(lesson, self.edits(training.model, training.weights))
        return Term([row], lambda log_probs: -log_probs.mean(), len(lesson.answer))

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
