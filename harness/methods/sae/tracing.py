"""Reads an SAE's features at each token of a row's answers, with its steering and without."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from harness.methods.sae.autoencoder import Autoencoder
from harness.model.capture import capture
from harness.model.edits import edited
from harness.model.model import Model
from harness.records import Answer, Item
from harness.steering import Steering


class Window(NamedTuple):
    """The end of `tokens` is traced, at these distances from the mark."""

    item: Item
    tokens: tuple[int, ...]
    offsets: range


def window(model: Model, answer: Answer, pattern: str, before: int, after: int) -> Window | None:
    """Around the token in which the pattern first matches; None if it never does."""
    tokens, decode = list(answer.tokens or ()), model.tokenizer.decode
    if not tokens or not (match := re.search(pattern, decode(tokens), re.IGNORECASE)):
        return None
    mark = bisect_right(range(len(tokens) - 1), match.start(), key=lambda i: len(decode(tokens[: i + 1])))
    kept = tuple(tokens[: mark + after + 1])
    return Window(answer.item or Item(answer.instruction), kept, range(-min(before, mark), len(kept) - mark))


def replay(model: Model, windows: Sequence[Window], steering: Steering, layers: list[int]) -> list[Tensor]:
    """Each layer's states [tokens, width] over all the windows, as read under `steering`."""
    states = []
    with steering.adapter(model.module) if steering.adapter else nullcontext():
        for one in windows:
            prompt = model.prompt(one.item, steering)
            with edited(model.blocks, [steering.edits], [len(prompt)]):
                [(_, found)] = capture(model.module, [prompt + one.tokens], [(layer, "") for layer in layers])
            states.append([found[layer, ""][-len(one.offsets) :].float() for layer in layers])
    return [torch.cat(parts).to(model.device) for parts in zip(*states, strict=True)]


def movers(sae: Autoencoder, plain: Tensor, steered: Tensor, offsets: list[int], count: int) -> list[Any]:
    """The features that rise most, then those that fall most, with their mean activation at each offset."""
    _, column, sizes = torch.tensor(offsets, device=plain.device).unique(
        return_inverse=True, return_counts=True
    )
    averaging = torch.nn.functional.one_hot(column).T / sizes[:, None]
    slices = sae.slices(torch.cat([plain, steered]))
    means = torch.cat([averaging @ active.unflatten(0, (2, -1)) for active in slices], dim=-1)
    change = sizes.float() @ (means[1] - means[0]) / len(offsets)
    order = change.argsort(descending=True, stable=True).tolist()
    chosen = [f for f in order[:count] if change[f] > 0] + [f for f in order[::-1][:count] if change[f] < 0]
    return [
        {
            "feature": f,
            "change": change[f].item(),
            "plain": means[0, :, f].tolist(),
            "steered": means[1, :, f].tolist(),
        }
        for f in chosen
    ]
