from typing import Any

from harness.methods.base import method
from harness.methods.training.objective import TrainingState
from harness.methods.training.vector import TrainedVector
from harness.steering import Add, Edit


@method("ssv")
class SSV(TrainedVector):
    """A free vector w, trained to make the answers with the concept likely under h + w."""

    def initial(self, training: TrainingState) -> Any:
        import torch

        return {"vectors": torch.zeros(1, training.model.width)}

    def typical_entry(self, training: TrainingState, name: str) -> float:
        return training.hidden_entry(self.layer)

    def edits(self, model: Any, weights: Any) -> list[Edit]:
        return self.applied(model, Add(weights["vectors"]))
