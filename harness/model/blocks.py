"""Finds a model's blocks and their parts, and hooks the states that pass through them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from harness.errors import SteerboardError, did_you_mean

Place = tuple[int, str]  # a block, and the name of a part of it ("" for the block's own output)
HEADS = "heads"  # the input of the attention's output projection: [tokens, heads * head size]
# Before a part's name: its input and output side by side, of which the output alone can be changed.
AROUND = "around "
OUTPUT_PROJECTIONS = ("o_proj", "out_proj", "c_proj", "dense", "wo")


def find_blocks(module: Any) -> nn.ModuleList:
    depth = module.config.get_text_config().num_hidden_layers
    for root in (module.get_decoder(), module):
        for child in root.modules():
            if isinstance(child, nn.ModuleList) and len(child) == depth:
                return child
    raise SteerboardError(f"{type(module).__name__} has no list of {depth} blocks to steer")


def find_part(blocks: nn.ModuleList, place: Place) -> nn.Module:
    """The module whose output lies at this place, or for `heads` whose input does."""
    layer, name = place[0], place[1].removeprefix(AROUND)
    parts = dict(blocks[layer].named_modules())
    for path, part in list(parts.items()):
        owner, _, last = path.rpartition(".")
        if last in OUTPUT_PROJECTIONS and "att" in owner:
            parts.setdefault(HEADS, part)
    if name not in parts:
        hint = did_you_mean(name, filter(None, parts))
        raise SteerboardError(f"Block {layer} has no module '{name}'. {hint}")
    return parts[name]


def map_hidden(output: Any, function: Callable[[Tensor], Tensor]) -> Any:
    """Applies `function` to a block's hidden states, which some blocks return first in a tuple."""
    return (function(output[0]), *output[1:]) if isinstance(output, tuple | list) else function(output)


def hook(blocks: nn.ModuleList, place: Place, function: Callable[[Tensor], Tensor]) -> RemovableHandle:
    """Passes the states at a place through `function`."""

    def around(_: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        return function(torch.cat([inputs[0], output], -1))[..., -output.shape[-1] :].contiguous()

    part = find_part(blocks, place)
    if place[1].startswith(AROUND):
        return part.register_forward_hook(around, prepend=True)
    if place[1] == HEADS:
        return part.register_forward_pre_hook(lambda _, inputs: map_hidden(inputs, function))
    return part.register_forward_hook(lambda _, __, output: map_hidden(output, function))


@contextmanager
def hooked(blocks: nn.ModuleList, functions: Mapping[Any, Callable[[Tensor], Tensor]]) -> Iterator[None]:
    """Hooks each function at its place or layer. Removes these hooks alone, come what may."""
    with ExitStack() as stack:
        for where, function in functions.items():
            place = where if isinstance(where, tuple) else (where, "")
            stack.callback(hook(blocks, place, function).remove)
        yield
