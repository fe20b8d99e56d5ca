"""What the methods that train one direction share."""

from typing import Any

from harness.methods.training.base import Trained
from harness.methods.training.objective import TrainingState
from harness.methods.vector_steering import VectorSteering, with_lengths
from harness.steering import Change, Edit, Positions


class TrainedVector(Trained, VectorSteering):
    """Trains `vectors` [1, width], then steers and detects along it like any other direction."""

    def initial(self, training: TrainingState) -> Any:
        import torch

        vectors = torch.randn(1, training.model.width, generator=training.stream)
        return {"vectors": vectors / vectors.norm()}

    def result(self, model: Any, weights: Any) -> Any:
        return with_lengths(weights["vectors"], model)

    def layer_norm(self, model: Any) -> float:
        return model.norms[model.layer(self.layer)]

    def applied(self, model: Any, change: Change, strength: float = 1.0) -> list[Edit]:
        """Training edits every token but the attention sink."""
        return [Edit(model.layer(self.layer), change, (strength,), Positions(first=False), self.module)]
