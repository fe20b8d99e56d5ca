"""What the methods that train one direction share."""

from typing import Any

from harness.methods.direction import Direction, unit_vectors
from harness.methods.training.base import Trained
from harness.methods.training.objective import TrainingState
from harness.steering import Change, Edit, Positions


class TrainedVector(Trained, Direction):
    """Trains `vectors` [1, width], then steers and detects along it like any other direction."""

    def initial(self, training: TrainingState) -> Any:
        import torch

        vectors = torch.randn(1, training.model.width, generator=training.stream)
        return {"vectors": vectors / vectors.norm()}

    def result(self, model: Any, weights: Any) -> Any:
        return {"vectors": unit_vectors(weights["vectors"], model)}

    def applied(self, model: Any, change: Change, strength: float = 1.0) -> list[Edit]:
        """Training edits every token but the attention sink."""
        return [Edit(model.layer(self.layer), change, (strength,), Positions(first=False), self.module)]
