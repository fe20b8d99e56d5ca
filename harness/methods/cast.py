"""Conditional activation steering (CAST; Lee et al., arXiv 2409.05907)."""

from dataclasses import replace
from functools import partial
from typing import Any

from harness.errors import SteerboardError
from harness.methods.base import method
from harness.methods.diffmean import DiffMean
from harness.records import Concept, Item
from harness.steering import Memory, Site, Steering


@method("cast")
class CAST(DiffMean):
    """Adds the concept's vector only to the answers whose prompts meet a condition."""

    when: tuple[str, ...] = ()
    """Instructions like those to steer. By default, texts that lack the concept, or hold one to suppress."""
    unless: tuple[str, ...] = ()
    """Instructions like those to leave alone. By default, the concept's other texts."""

    def fit(self, model: Any, concept: Concept) -> Any:
        weights = super().fit(model, concept)
        return weights | fit_condition(model, *self.prompts(concept), min(self.layers(model, weights)))

    def steer(self, model: Any, concept: Concept, weights: Any) -> Steering:
        plain, layer = super().steer(model, concept, weights), int(weights["condition_layer"])
        condition, sign, threshold = (
            weights[name].to(model.device) for name in ("condition", "sign", "threshold")
        )
        is_met = Memory(layer, lambda prompt: sign * similarity(summary(prompt), condition) > threshold)
        edits = tuple(
            replace(edit, change=partial(gated, edit.change), memory=is_met) for edit in plain.edits
        )
        shown = {"condition_layer": layer, "condition_f1": round(weights["f1"].item(), 3)}
        return Steering(edits=edits, settings=plain.settings | shown)

    def prompts(self, concept: Concept) -> tuple[list[str], list[str]]:
        if bool(self.when) != bool(self.unless):
            raise SteerboardError("`cast` needs both `when` and `unless`, or neither")
        to_steer = int(concept.goal == "suppress")
        when = [example.text for example in concept.examples if example.label == to_steer]
        unless = [example.text for example in concept.examples if example.label != to_steer]
        return list(self.when or when), list(self.unless or unless)


def gated(change: Any, hidden: Any, site: Site, is_met: Any) -> Any:
    return hidden + is_met * (change(hidden, site) - hidden)


def summary(prompt: Any) -> Any:
    """The mean state, without the attention sink, whose size would make it a measure of length."""
    return (prompt[1:] if len(prompt) > 1 else prompt).float().mean(dim=0)


def similarity(states: Any, condition: Any) -> Any:
    """The cosine between each state and the tanh of its projection on the unit vector `condition`."""
    import torch

    return torch.cosine_similarity(states, ((states @ condition)[..., None] * condition).tanh(), dim=-1)


def fit_condition(model: Any, when: list[str], unless: list[str], last_layer: int) -> Any:
    """The layer, side and threshold with the best F1. Of equally good ones, that with the widest gap."""
    import torch

    from harness.model.capture import capture

    places = [(layer, "") for layer in range(last_layer + 1)]
    prompts = [model.prompt(Item(text)) for text in (*when, *unless)]
    means = torch.zeros(len(places), len(prompts), model.width)
    for index, states in capture(model.module, prompts, places):
        means[:, index] = torch.stack([summary(states[place]) for place in places])
    wanted, candidates = torch.arange(len(prompts)) < len(when), []
    for layer, states in enumerate(means):
        condition = torch.nn.functional.normalize(states[wanted].mean(0) - states[~wanted].mean(0), dim=0)
        for sign in torch.tensor([1.0, -1.0]):
            scores, order = (sign * similarity(states, condition)).sort(descending=True)
            f1 = 2 * wanted[order].cumsum(0) / (torch.arange(1, len(prompts) + 1) + len(when))
            cut = int(f1[:-1].argmax())
            gap = (scores[cut] - scores[cut + 1]) / scores.std().clamp(min=1e-12)
            found = {
                "condition_layer": torch.tensor(layer),
                "condition": condition,
                "sign": sign.clone(),
                "threshold": scores[cut : cut + 2].mean(),
                "f1": f1[cut].clone(),
            }
            candidates.append((f1[cut].item(), gap.item(), found))
    return max(candidates, key=lambda candidate: candidate[:2])[2]
