from typing import Any, Literal

from pydantic import PositiveFloat

from harness.methods.base import method
from harness.methods.training.objective import TrainingState
from harness.methods.training.vector import TrainedVector
from harness.steering import Add, Edit

START_STRENGTH = 0.3  # of the layer's norm


@method("ssv")
class SSV(TrainedVector):
    """A free vector w, trained to make the answers with the concept likely under h + w."""

    relative_lr: PositiveFloat = 0.03
    start: Literal["diffmean", "zero"] = "diffmean"
    """Training starts from `diffmean`, or from `zero`, which needs far more training."""

    def initial(self, training: TrainingState) -> Any:
        import torch

        if self.start == "zero":
            return {"vectors": torch.zeros(1, training.model.width)}
        norm = training.model.norms[training.model.layer(self.layer)]
        return {"vectors": START_STRENGTH * norm * self.unit_start(training, self.start)}

    def typical_entry(self, training: TrainingState, name: str) -> float:
        return training.hidden_entry(self.layer)

    def edits(self, model: Any, weights: Any) -> list[Edit]:
        return self.applied(model, Add(weights["vectors"]))
