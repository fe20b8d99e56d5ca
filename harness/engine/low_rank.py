"""Turns a low-rank adapter into edits, so that rows with different ones share a batch."""

from typing import Any

import torch
from torch import Tensor

from harness.errors import SteerboardError
from harness.model.blocks import AROUND, find_blocks
from harness.steering import Along, Edit, LowRank, Site


class _AddLowRank(Along):
    """Its vectors hold both factors side by side, so one adapter at many scales is one change."""

    def __init__(self, down: Tensor, up: Tensor) -> None:
        super().__init__(torch.cat([down, up.T], 1))
        self.widths = [down.shape[1], len(up)]

    def __call__(self, states: Tensor, site: Site) -> Tensor:
        inputs, outputs = states.split(self.widths, 1)
        down, up = self.vectors.split(self.widths, 1)
        return torch.cat([inputs, outputs + site.strength * (inputs @ down.T) @ up], 1)


def as_edits(module: Any, adapter: LowRank) -> tuple[Edit, ...]:
    places = {
        part: (layer, name)
        for layer, block in enumerate(find_blocks(module))
        for name, part in block.named_modules()
    }
    parts, edits = dict(module.named_modules()), []
    for path, factors in adapter.factors.items():
        if parts.get(path) not in places:
            raise SteerboardError(f"The adapter names '{path}', which is no part of a block.")
        layer, name = places[parts[path]]
        change = _AddLowRank(*(factor.to(module.device) for factor in factors))
        edits.append(Edit(layer, change, (adapter.scale,), module=AROUND + name))
    return tuple(edits)
