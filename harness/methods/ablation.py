from typing import Any, ClassVar

from harness.methods.base import method
from harness.methods.diffmean import DiffMean
from harness.records import Concept
from harness.steering import Clamp, Edit, Steering


@method("ablation")
class Ablation(DiffMean):
    """Directional ablation: h - (h·v)v at every layer, for the one mean difference v of `layer`."""

    layer: int | None = None
    """The block at which v is fitted."""

    sweeps: ClassVar = {}

    def steer(self, model: Any, concept: Concept, weights: Any) -> Steering:
        change = Clamp(weights["vectors"].to(model.device))
        edits = (Edit(n, change, (0.0,), self.where(change), self.module) for n in range(model.depth))
        return Steering(edits=tuple(edits), settings={"fitted_layer": model.layer(self.layer)})

    def note(self) -> str:
        return "It removes the concept's direction, whatever the goal."
