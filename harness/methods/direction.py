"""The base class of a method that finds a direction in a concept's examples."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from pydantic import model_validator

from harness.config.base import problem
from harness.errors import SteerboardError
from harness.methods.example_states import ReadsExamples, read_together
from harness.methods.layers import Layers, layer_numbers, layer_places
from harness.methods.vector_steering import VectorSteering, with_lengths
from harness.records import Concept

if TYPE_CHECKING:
    from torch import Tensor

    from harness.model.model import Model, Weights


class Direction(ReadsExamples, VectorSteering):
    """A subclass gives `direction`. One with several vectors on a layer gives `fit` and `places` instead."""

    layer: Layers = None  # type: ignore[assignment]
    """A zero-based block, a list of them, or `all`. Each gets its own vector."""

    @model_validator(mode="after")
    def _check_strengths(self) -> Self:
        """Refuses a list of the wrong length before a model loads, where the number of vectors is known."""
        if type(self).fit is Direction.fit and not isinstance(self.layer, tuple | str):
            try:
                self.strengths(1)
            except SteerboardError as error:
                raise problem(str(error), "strength") from None
        return self

    def direction(self, model: Model, concept: Concept) -> Tensor:
        """A vector [width] that points toward the concept. Here `self.layer` is always one layer."""
        raise NotImplementedError

    def contrast(self, model: Model, concept: Concept) -> tuple[Tensor, Tensor]:
        """The states [n, width] of the texts with the concept, and of those without it."""
        [(layer, module)] = layer_places(self.layer, self.module)
        return self.contrast_at(model, concept, layer, module)

    def places(self) -> list[tuple[int | None, str]]:
        return layer_places(self.layer, self.module)

    def fit(self, model: Model, concept: Concept) -> Weights:
        """Unit `vectors` [k, width], with the `lengths` [k] that they had and their `layers` [k]."""
        import torch

        concept = self.limited(concept)
        if self.layer is None or isinstance(self.layer, int):
            return with_lengths(self.direction(model, concept).reshape(1, -1), model)
        layers = layer_numbers(model, self.layer)
        with read_together(model, layers, self.module):
            singles = [self.model_copy(update={"layer": layer}) for layer in layers]
            vectors = torch.stack([single.direction(model, concept).flatten() for single in singles])
        return with_lengths(vectors, model) | {"layers": torch.tensor(layers)}
