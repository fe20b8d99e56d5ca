"""Turns a low-rank adapter into edits, so that rows with different ones share a batch."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from harness.errors import SteerboardError
from harness.model.blocks import AROUND, find_blocks
from harness.steering import Edit, LowRank, Site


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
        down, up = (factor.to(module.device, torch.float32) for factor in factors)
        edits.append(Edit(layer, partial(_add, down, up), module=AROUND + name))
    return tuple(edits)


def _add(down: Tensor, up: Tensor, states: Tensor, site: Site) -> Tensor:
    inputs, outputs = states.split([down.shape[1], len(up)], 1)
    return torch.cat([inputs, outputs + inputs @ down.T @ up.T], 1)
