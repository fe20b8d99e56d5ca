"""The base classes of the trained methods."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from harness.methods.training.objective import Objective, TrainingState
from harness.records import Concept

if TYPE_CHECKING:
    from harness.model.model import Model, Weights


class Trained(Objective):
    """A method that is fitted by gradient descent on its objective."""

    together: ClassVar[int] = 8  # concepts that share a batch

    def fit(self, model: Model, concept: Concept) -> Weights:
        [weights] = self.fit_many(model, [(self, concept)])
        return weights

    @classmethod
    def fit_many(cls, model: Model, jobs: Sequence[tuple[Self, Concept]]) -> Iterator[Weights]:
        from harness.methods.training.loop import train

        for start in range(0, len(jobs), cls.together):
            yield from train(model, jobs[start : start + cls.together])


class Imitation(Trained):
    """Has no sign to flip, so it suppresses a concept by imitating the examples without it."""

    strength: float = 1.0
    """Multiplies the learned change, so that 1 is the model as it was trained. A task's `strength_grid` does
    not apply to it."""

    sweeps: ClassVar = {"strength": [1, 1.25, 1.5, 2]}
    steering_options: ClassVar = frozenset({"strength"})

    def lessons(self, training: TrainingState) -> Sequence[Any]:
        return self.texts(training, label=int(training.concept.goal == "add"))


def spread(model: Model, layers: Sequence[int] | None) -> list[int]:
    """By default, the layers at each fifth of the depth: AxBench's 5, 10, 15 and 20 on Gemma-2-2B."""
    return sorted({model.layer(layer) for layer in layers or [model.depth * n // 5 for n in range(1, 5)]})
