from typing import Any

from harness.methods.base import method
from harness.methods.direction import Direction
from harness.methods.example_states import OneState
from harness.records import Concept


@method("repe")
class RepE(Direction):
    """Representation engineering: the first principal component of pairs, each centred on its midpoint."""

    tokens: OneState = "mean"
    """Which state of each example is read: the `mean` over its answer, or its `last` token's."""

    def direction(self, model: Any, concept: Concept) -> Any:
        import torch

        positive, negative = self.contrast(model, concept)
        count = min(len(positive), len(negative))
        differences = positive[:count] - negative[:count]
        _, sizes, components = torch.linalg.svd(differences, full_matrices=False)
        # A component has no sign, and no length: it gets the differences' root mean square along it.
        votes = (differences @ components[0]).sign().sum()
        return components[0] * sizes[0] / count**0.5 * (1 if votes >= 0 else -1)
