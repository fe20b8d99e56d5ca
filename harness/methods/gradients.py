"""Detection by attribution: how much each token's state matters to a classifier on the last block."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from pydantic import PositiveInt

from harness.methods.base import Method, method
from harness.records import Concept, Example
from harness.steering import Edit, Positions, Site

BATCH_TOKENS = 1024


@method("input_x_gradient")
class InputXGradient(Method):
    """Only detects: a token's score is Σ|h · ∂f/∂h|, where f is a classifier's probability for the text."""

    layer: int | None = None
    """The block whose output is h."""

    def places(self) -> list[tuple[int | None, str]]:
        return [(self.layer, "")]

    def path(self, model: Any) -> tuple[Any, list[float]]:
        """Where the line to h starts, and the points along it at which the gradient is taken."""
        return 0.0, [1.0]

    def fit(self, model: Any, concept: Concept) -> Any:
        """The classifier reads a text without its instruction."""
        import torch
        from sklearn.linear_model import LogisticRegression

        states = model.activations([Example(one.text, one.label) for one in concept.examples], -1)
        features = torch.stack([summary(hidden) for hidden in states]).numpy()
        head = LogisticRegression(max_iter=1000).fit(features, [one.label for one in concept.examples])
        return {"weight": torch.tensor(head.coef_[0]).float(), "bias": torch.tensor(head.intercept_).float()}

    def detect(self, model: Any, concept: Concept, weights: Any, examples: Sequence[Example]) -> list[float]:
        import torch

        from harness.methods.training.passes import Passes
        from harness.methods.training.texts import EditedText, Text
        from harness.model.capture import batches

        layer, (start, shares) = model.layer(self.layer), self.path(model)
        passes = Passes(model.module, layer)
        texts = [Text(*model.encode(Example(one.text, one.label))) for one in examples]
        states = passes.unsteered(texts, (layer, ""))
        moves = [
            hidden[len(text.prompt) :].float() - start for hidden, text in zip(states, texts, strict=True)
        ]
        totals = [torch.zeros_like(move) for move in moves]
        for share in shares:
            for batch in batches([len(move) for move in moves], BATCH_TOKENS):
                points = [(start + share * moves[n]).requires_grad_() for n in batch]
                edits = [
                    Edit(layer, partial(put, point), positions=Positions(prompt=False)) for point in points
                ]
                rows = [EditedText(texts[n], [edit]) for n, edit in zip(batch, edits, strict=True)]
                with torch.enable_grad():
                    last = torch.stack([summary(h[0]) for h in passes.states(rows, [model.depth - 1])]).cpu()
                    chances = (last @ weights["weight"] + weights["bias"]).sigmoid()
                    for n, gradient in zip(batch, torch.autograd.grad(chances.sum(), points), strict=True):
                        totals[n] += gradient / len(shares)
        return [
            (move * total).abs().sum(dim=-1).max().item() for move, total in zip(moves, totals, strict=True)
        ]


@method("integrated_gradients")
class IntegratedGradients(InputXGradient):
    """Only detects: Σ|(h - e) · g|, where g is the mean of ∂f/∂h from the average embedding e to h."""

    steps: PositiveInt = 10
    """Points of the midpoint rule. Each costs a forward and a backward pass."""

    def path(self, model: Any) -> tuple[Any, list[float]]:
        average = model.module.get_input_embeddings().weight.detach().float().mean(dim=0).cpu()
        return average, [(step + 0.5) / self.steps for step in range(self.steps)]


def summary(hidden: Any) -> Any:
    """The last token's state, scaled to a mean square of 1 as a final norm would."""
    return hidden[-1] / hidden[-1].square().mean().sqrt()


def put(states: Any, hidden: Any, site: Site) -> Any:
    """Replaces a text's states. Any tokens after them are padding."""
    hidden = hidden.clone()
    hidden[: len(states)] = states
    return hidden
