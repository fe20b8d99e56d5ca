from functools import partial
from typing import Any, ClassVar

from pydantic import PositiveFloat, PositiveInt

from harness.methods.base import method
from harness.methods.example_states import OneState, ReadsExamples
from harness.methods.vector_steering import STRENGTH_SWEEPS, FromPromptEnd
from harness.records import Concept
from harness.steering import Edit, Site, Steering


@method("odesteer")
class ODESteer(ReadsExamples):
    """Moves each state in small steps up the gradient of a quadratic classifier of its direction."""

    layer: int | None = None
    """The block whose output is steered."""
    strength: float = 0.5
    """The length of the path, as a fraction of the layer's norm."""
    steps: PositiveInt = 10
    """How many steps the path has."""
    gamma: PositiveFloat = 0.1
    """The classifier's kernel is (gamma·cosine + 1)²."""
    tokens: OneState = "mean"
    """Which state of each example is read: the `mean` over its answer, or its `last` token's."""

    sweeps: ClassVar = {"strength": STRENGTH_SWEEPS["norm"]}
    steering_options: ClassVar = frozenset({"strength", "steps"})

    def places(self) -> list[tuple[int | None, str]]:
        return [(self.layer, "")]

    def fit(self, model: Any, concept: Concept) -> Any:
        """Logistic regression in the kernel's feature space: a weight for each example's direction."""
        import torch
        from sklearn.kernel_approximation import Nystroem
        from sklearn.linear_model import LogisticRegression

        positive, negative = self.contrast_at(model, concept, self.layer)
        points = torch.nn.functional.normalize(torch.cat([positive, negative])).double().numpy()
        kernel = Nystroem(
            "poly", gamma=self.gamma, coef0=1, degree=2, n_components=len(points), random_state=0
        )
        labels = [1] * len(positive) + [0] * len(negative)
        fitted = LogisticRegression(max_iter=1000).fit(kernel.fit_transform(points), labels)
        return {
            "points": torch.tensor(kernel.components_).float(),
            "weights": torch.tensor(fitted.coef_[0] @ kernel.normalization_).float(),
        }

    def steer(self, model: Any, concept: Concept, weights: Any) -> Steering:
        layer, sign = model.layer(self.layer), -1 if concept.goal == "suppress" else 1
        change = partial(self.climb, weights["points"].to(model.device), weights["weights"].to(model.device))
        edit = Edit(layer, change, (sign * self.strength * model.norms[layer],), FromPromptEnd(first=False))
        return Steering(edits=(edit,), settings={"layer": layer, "strength": self.strength})

    def climb(self, points: Any, weights: Any, hidden: Any, site: Site) -> Any:
        from torch.nn.functional import normalize

        for _ in range(self.steps):
            unit = normalize(hidden)
            gradient = (weights * (self.gamma * unit @ points.T + 1)) @ points
            # The classifier ignores a state's length, so its gradient has no part along the state.
            gradient = gradient - (gradient * unit).sum(dim=-1, keepdim=True) * unit
            hidden = hidden + site.strength / self.steps * normalize(gradient)
        return hidden
