"""Adds a vector until the answer names the concept. A probe sees the name, and the edit remembers it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import NonNegativeInt

from harness.errors import SteerboardError
from harness.methods.base import Method
from harness.methods.training.texts import Text
from harness.records import Concept
from harness.steering import Add, Edit, Memory, Positions, Site

if TYPE_CHECKING:
    from torch import Tensor

    from harness.model.model import Model, Weights

ANSWER_TOKENS = 80


@dataclass(frozen=True)
class After(Positions):
    """The answer's tokens from number `start` on."""

    start: int = 0

    def select(self, position: Any, prompt_length: Any) -> Any:
        return position >= prompt_length + self.start


class Latched(Method):
    layer: int | None = None
    """Where the vector is added."""
    delay: NonNegativeInt = 6
    """This many of the answer's first tokens are left alone, which gets it on topic."""
    latch: bool = True
    """Whether the vector stops once the answer has named the concept."""

    def places(self) -> list[tuple[int | None, str]]:
        return [(self.layer, "")]

    def latched(self, model: Model, weights: Weights, strength: float) -> tuple[Edit, ...]:
        layer, vectors = model.layer(self.layer), weights["vectors"].to(model.device)
        if not (self.latch and strength):
            return (Edit(layer, Add(vectors), (strength,), After(start=self.delay)),)
        probe = weights["name_probe"].to(model.device)
        has_named = Memory(
            layer=layer,
            summarize=lambda prompt: prompt.new_zeros(1),
            update=lambda named, hidden: named.maximum((read(probe, hidden) > 0.5).float()),
        )

        def push(hidden: Tensor, site: Site, named: Tensor) -> Tensor:
            return hidden + (1 - named) * site.strength @ vectors

        return (Edit(layer, push, (strength,), After(start=self.delay), memory=has_named),)

    def fit_latch(self, model: Model, mentions: Sequence[Text]) -> Weights:
        """Each of the `mentions` ends with the concept's name. Their prompts are ordinary requests."""
        import torch

        from harness.model.capture import capture

        prompts, place = [text.prompt for text in mentions], (model.layer(self.layer), "")
        key = ["ordinary answers", prompts, place, ANSWER_TOKENS]
        ordinary = model.remember(key, lambda: {"states": _answer_states(model, prompts, place)})["states"]
        found = dict(capture(model.module, [text.prompt + text.answer for text in mentions], [place]))
        names = torch.stack([found[n][place][-1].float() for n in range(len(mentions))])
        return {"name_probe": discriminant(names, ordinary, ridge=0.5)}


def refuse_to_suppress(method: str, concept: Concept) -> None:
    if concept.goal == "suppress":
        raise SteerboardError(f"`{method}` can only add a concept, and '{concept.name}' is to be suppressed")


def _answer_states(model: Model, prompts: Sequence[tuple[int, ...]], place: tuple[int, str]) -> Tensor:
    """The states [tokens, width] of the model's own answers."""
    import torch

    from harness.methods.training.answers import own_answers
    from harness.model.capture import capture

    texts = own_answers(model, [Text(prompt, (0,) * ANSWER_TOKENS) for prompt in prompts])
    found = dict(capture(model.module, [text.prompt + text.answer for text in texts], [place]))
    states = torch.cat([found[n][place][len(text.prompt) :] for n, text in enumerate(texts)]).float()
    if len(states) < 10:
        raise SteerboardError("the model's own answers are too short to fit the latch on")
    return states


def discriminant(positive: Tensor, negative: Tensor, ridge: float = 0.05) -> Tensor:
    """Fisher's linear probe, scaled to read 1 at the positives' mean and 0 at the negatives'."""
    import torch

    origin, spread = (
        negative.mean(dim=0),
        torch.cat([part - part.mean(dim=0) for part in (positive, negative)]),
    )
    gap, scatter = positive.mean(dim=0) - origin, spread.T @ spread
    weights = torch.linalg.solve(scatter + ridge * scatter.diag().mean() * torch.eye(len(gap)), gap)
    return torch.cat([weights, -(origin @ weights)[None]]) / (gap @ weights)


def read(probe: Tensor, hidden: Tensor) -> Tensor:
    """A probe ends with its bias."""
    return hidden @ probe[:-1, None] + probe[-1]
