import gc
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import partial
from typing import Any, ClassVar, Self

from pydantic import PositiveFloat, PositiveInt

from harness.methods.base import method
from harness.methods.training.base import Imitation
from harness.methods.training.objective import TrainingState
from harness.records import Concept
from harness.steering import Steering


@method("sft")
class SFT(Imitation):
    """Fine-tunes every weight."""

    steps: PositiveInt = 16
    relative_lr: PositiveFloat = 0.003

    sweeps: ClassVar = {"strength": [0.6, 0.8, 1, 1.25]}

    @classmethod
    def fit_many(cls, model: Any, jobs: Sequence[tuple[Self, Concept]]) -> Iterator[Any]:
        for job in jobs:
            yield from super().fit_many(model, [job])
            gc.collect()  # cycles hold the trained copy of the model

    def last_frozen(self, model: Any) -> int:
        return -1

    def trainee(self, model: Any) -> Any:
        # In bfloat16, a step this small would round to nothing.
        return deepcopy(model.module).float().requires_grad_(True)

    def initial(self, training: TrainingState) -> Any:
        return dict(training.passes.module.named_parameters())

    def typical_entry(self, training: TrainingState, name: str) -> float:
        return training.weights[name].detach().square().mean().sqrt().item()

    def result(self, model: Any, weights: Any) -> Any:
        return {name: weights[name].to(old.dtype) for name, old in model.module.named_parameters()}

    def steer(self, model: Any, concept: Concept, weights: Any) -> Steering:
        return Steering(
            adapter=partial(swapped, weights, self.strength), settings={"strength": self.strength}
        )


@contextmanager
def swapped(weights: Any, strength: float, module: Any) -> Iterator[None]:
    """Stored weights are mapped from their file, and reach the device only while they are in use."""
    with ExitStack() as stack:
        for name, weight in module.named_parameters():
            stack.callback(setattr, weight, "data", weight.data)
            weight.data = weight.data.lerp(weights[name].to(weight.device), strength)
        yield
