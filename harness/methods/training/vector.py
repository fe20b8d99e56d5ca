"""What the methods that train one direction share."""

from typing import Any, Literal

from harness.methods.diffmean import DiffMean
from harness.methods.training.base import Trained
from harness.methods.training.objective import TrainingState
from harness.methods.vector_steering import VectorSteering, with_lengths
from harness.steering import Change, Edit, Positions

Start = Literal["diffmean", "random"]


class TrainedVector(Trained, VectorSteering):
    """Trains `vectors` [1, width], then steers and detects along it like any other direction."""

    def unit_start(self, training: TrainingState, start: Start) -> Any:
        """A unit vector [1, width] to start from."""
        import torch

        if start == "diffmean":
            diffmean = DiffMean(layer=self.layer, module=self.module, max_examples=self.max_examples)
            return diffmean.fit(training.model, training.concept)["vectors"]
        return torch.nn.functional.normalize(torch.randn(1, training.model.width, generator=training.stream))

    def result(self, model: Any, weights: Any) -> Any:
        return with_lengths(weights["vectors"], model)

    def applied(self, model: Any, change: Change, strength: float = 1.0) -> list[Edit]:
        """Training edits every token but the attention sink."""
        return [Edit(model.layer(self.layer), change, (strength,), Positions(first=False), self.module)]
