"""Adds a vector until the answer names the concept, with edits that each see only one token.

The model's own attention is the memory. Below one block, the name's last token is disguised as the attention
sink, with a tag. Every later token attends to it there and picks up the tag, which switches the vector off.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import NonNegativeInt

from harness.errors import SteerboardError
from harness.methods.base import Method
from harness.methods.training.texts import EditedText, Text
from harness.steering import Add, Edit, Positions, Site

if TYPE_CHECKING:
    from torch import Tensor

    from harness.model.model import Model, Weights

MARK_SIZE = 20  # times the layer's norm, so that the block sees the mark and little else
TAG_SHARE = 0.5  # a smaller tag is harder to read, and a larger one draws less attention
TAGS = 4  # random ones are tried, and the one that is read best is kept
ANSWER_TOKENS = 80


@dataclass(frozen=True)
class After(Positions):
    """The answer's tokens from number `start` on, and before `stop`."""

    start: int = 0
    stop: int = 2**30

    def select(self, position: Any, prompt_length: Any) -> Any:
        return (position >= prompt_length + self.start) & (position < prompt_length + self.stop)


@dataclass(eq=False)
class Latch:
    mark: Tensor
    name_probe: Tensor  # each probe ends with its bias
    tag_probe: Tensor
    trace: Tensor  # what attending to the mark adds to a later token, on average
    vector: Tensor

    def set(self, hidden: Tensor, site: Site) -> Tensor:
        return hidden + (read(self.name_probe, hidden) > 0.5) * self.mark

    def push(self, hidden: Tensor, site: Site) -> Tensor:
        """Takes the mark and its trace out again, and adds the vector where there was neither."""
        is_name = hidden @ self.mark[:, None] > self.mark @ self.mark / 2
        tag = read(self.tag_probe, hidden)
        is_later = (tag > 0.5) & ~is_name
        cleaned = hidden - is_name * self.mark - is_later * tag * self.trace
        return cleaned + ~(is_name | is_later) * site.strength * self.vector


class Latched(Method):
    layer: int | None = None
    """Where the vector is added. By default, the block at 45% of the depth."""
    delay: NonNegativeInt = 6
    """So many of the answer's first tokens are left alone, which gets it on topic."""
    latch: bool = True
    """Whether the vector stops once the answer has named the concept."""

    def places(self) -> list[tuple[int | None, str]]:
        return [(self.layer, "")]

    def latched(self, model: Model, weights: Weights, strength: float) -> tuple[Edit, ...]:
        layer, vectors = model.layer(self.layer), weights["vectors"].to(model.device)
        if not (self.latch and strength):
            return (Edit(layer, Add(vectors), (strength,), After(start=self.delay)),)
        parts = {
            name: weights[name].to(model.device) for name in ("mark", "name_probe", "tag_probe", "trace")
        }
        latch = Latch(**parts, vector=vectors[0])
        return (
            Edit(layer - 1, latch.set, positions=After()),
            Edit(layer, latch.push, (0.0,), After(stop=self.delay)),
            Edit(layer, latch.push, (strength,), After(start=self.delay)),
        )

    def fit_latch(self, model: Model, mentions: Sequence[Text]) -> Weights:
        """Each of the `mentions` ends with the concept's name. Their prompts are ordinary requests."""
        import torch

        from harness.model.capture import capture

        if not (layer := model.layer(self.layer)):
            raise SteerboardError("the latch is set one block below `layer`, so `layer` cannot be 0")
        prompts, below = [text.prompt for text in mentions], (layer - 1, "")
        key = ["latch", Path(__file__).read_text(encoding="utf-8"), prompts, layer, model.seed]
        shared = dict(model.remember(key, lambda: _tagging(model, prompts, layer)))
        found = dict(capture(model.module, [text.prompt + text.answer for text in mentions], [below]))
        names = torch.stack([found[n][below][-1].float() for n in range(len(mentions))])
        name_probe = discriminant(names, shared.pop("ordinary"), ridge=0.5)
        return shared | {"name_probe": name_probe}


def _tagging(model: Model, prompts: Sequence[tuple[int, ...]], layer: int) -> Weights:
    """Marks a token in each of the model's own answers, and learns to see that from the tokens after it."""
    import torch
    from torch.nn.functional import normalize

    from harness.methods.training.answers import own_answers
    from harness.methods.training.passes import Passes

    texts = own_answers(model, [Text(prompt, (0,) * ANSWER_TOKENS) for prompt in prompts])
    passes, stream = Passes(model.module, layer - 1), torch.Generator().manual_seed(model.seed)
    below = [hidden.float() for hidden in passes.unsteered(texts, (layer - 1, ""))]
    marked_at = [min(n, len(text.answer) // 4) for n, text in enumerate(texts)]

    @torch.no_grad()
    def later(mark: Tensor) -> Tensor:
        change = Add(mark[None].to(model.device))
        edits = [Edit(layer - 1, change, positions=After(start=at, stop=at + 1)) for at in marked_at]
        states = passes.states(
            [EditedText(text, [edit]) for text, edit in zip(texts, edits, strict=True)], [layer]
        )
        return torch.cat([hidden[0, at + 1 :] for hidden, at in zip(states, marked_at, strict=True)]).cpu()

    def trial(tag: Tensor) -> Weights:
        mark = MARK_SIZE * model.norms[layer] * (normalize(below[0][0], dim=0) + TAG_SHARE * tag)
        tagged, cut = later(mark), len(plain) * 2 // 3
        early = discriminant(tagged[:cut], plain[:cut])  # checked on answers that it has not seen
        right = torch.cat([read(early, tagged[cut:]) > 0.5, read(early, plain[cut:]) <= 0.5])
        probe, trace = discriminant(tagged, plain), (tagged - plain).mean(dim=0)
        return {"mark": mark, "tag_probe": probe, "trace": trace, "accuracy": right.float().mean()}

    if len(plain := later(torch.zeros(model.width))) < 10:
        raise SteerboardError("the model's own answers are too short to fit the latch on")
    trials = map(trial, normalize(torch.randn(TAGS, model.width, generator=stream)))
    ordinary = torch.cat([hidden[len(text.prompt) :] for hidden, text in zip(below, texts, strict=True)])
    return max(trials, key=lambda weights: weights["accuracy"].item()) | {"ordinary": ordinary}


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
    return hidden @ probe[:-1, None] + probe[-1]
