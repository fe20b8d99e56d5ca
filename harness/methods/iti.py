from typing import Any, ClassVar

from pydantic import PositiveInt

from harness.errors import SteerboardError
from harness.methods.base import method
from harness.methods.example_states import OneState, ReadsExamples, read_together
from harness.methods.vector_steering import FromPromptEnd
from harness.records import Concept
from harness.steering import Add, Edit, Steering

DEFAULT_SHARE = 48 / 1024  # of all heads, as in the paper
VALIDATION_SHARE = 0.2


@method("iti")
class ITI(ReadsExamples):
    """Inference-time intervention: shifts the attention heads whose outputs show the concept best."""

    heads: PositiveInt | None = None
    """How many heads are shifted. By default, about 5% of them."""
    strength: float = 15
    """In standard deviations of a head's output along its direction."""
    tokens: OneState = "mean"
    """Which state of each example is read: the `mean` over its answer, or its `last` token's."""

    sweeps: ClassVar = {"strength": [3, 5, 7, 10, 15, 20]}
    steering_options: ClassVar = frozenset({"strength", "heads"})

    def fit(self, model: Any, concept: Concept) -> Any:
        """Each layer's `shifts` [heads, head width], and the `ranking` of all (layer, head) pairs."""
        import torch
        from torch.nn.functional import normalize

        count = model.module.config.get_text_config().num_attention_heads
        weights, merits = {}, {}
        with read_together(model, range(model.depth), "heads"):
            for layer in range(model.depth):
                both = self.contrast_at(model, concept, layer, "heads")
                positive, negative = (states.unflatten(-1, (count, -1)) for states in both)
                if min(len(positive), len(negative)) < 2:
                    raise SteerboardError(f"`iti` needs two examples of each label for '{concept.name}'")
                directions = normalize(positive.mean(dim=0) - negative.mean(dim=0))
                projections = (torch.cat([positive, negative]) * directions).sum(dim=-1)
                weights[f"shifts.{layer}"] = projections.std(dim=0, correction=0)[:, None] * directions
                for head in range(count):
                    merits[layer, head] = probe_merit(positive[:, head], negative[:, head])
        return weights | {"ranking": torch.tensor(sorted(merits, key=merits.__getitem__, reverse=True))}

    def steer(self, model: Any, concept: Concept, weights: Any) -> Steering:
        import torch

        ranking = weights["ranking"]
        count = self.heads or max(1, round(DEFAULT_SHARE * len(ranking)))
        if count > len(ranking):
            raise SteerboardError(f"`heads` is {count}, but the model has {len(ranking)}")
        vectors: dict[int, Any] = {}
        for layer, head in sorted(ranking[:count].tolist()):
            shifts = weights[f"shifts.{layer}"]
            vectors.setdefault(layer, torch.zeros_like(shifts))[head] = shifts[head]
        strength = -self.strength if concept.goal == "suppress" else self.strength
        edits = (
            Edit(layer, Add(vector.reshape(1, -1).to(model.device)), (strength,), FromPromptEnd(), "heads")
            for layer, vector in vectors.items()
        )
        return Steering(edits=tuple(edits), settings={"heads": count, "strength": self.strength})


def probe_merit(positive: Any, negative: Any) -> tuple[float, float]:
    """A logistic probe's accuracy on the last examples, and their log-likelihood to break ties."""
    import torch
    from sklearn.linear_model import LogisticRegression
    from torch.nn.functional import logsigmoid

    ones, zeros = (max(1, round(VALIDATION_SHARE * len(states))) for states in (positive, negative))
    states = torch.cat([positive[:-ones], negative[:-zeros]])
    labels = [1] * (len(positive) - ones) + [0] * (len(negative) - zeros)
    probe = LogisticRegression(max_iter=1000).fit(states.numpy(), labels)
    logits = torch.tensor(probe.decision_function(torch.cat([positive[-ones:], negative[-zeros:]]).numpy()))
    margins = torch.cat([logits[:ones], -logits[ones:]])
    return (margins > 0).double().mean().item(), logsigmoid(margins).mean().item()
