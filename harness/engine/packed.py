"""Runs a stock model over the tokens of many rows, packed side by side with no padding."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from harness.engine.attention import NAME, Attend, attending
from harness.engine.delta import step_in_place
from harness.engine.linear import PackedWeights, use_onednn
from harness.engine.norms import fuse_norms
from harness.engine.recurrent import find_mixers
from harness.engine.shadow import shadow
from harness.model.blocks import Place, find_blocks, find_part, hook, map_hidden
from harness.model.devices import sent

LOGITS = 2**23 - 2**16  # computed at a time: under 32 MiB, which the C allocator reuses
MIN_LOGIT_ROWS = 128  # but with enough rows to pay for reading a large vocabulary's weights
GPU_LOGIT_ROWS = 512  # likewise, where each call costs more than its arithmetic

# Runs one stock block on states [tokens, width]. An index says which of the pass's tokens they are.
Block = Callable[[Tensor, Attend, Tensor | None], Tensor]
# Runs one stock recurrent layer on states [rows, tokens, width], given `cache` and `attention_mask`.
Mixer = Callable[..., Tensor]


class Pass(Protocol):
    """One trip through the blocks."""

    def through(self, layer: int, block: Block, hidden: Tensor) -> Tensor: ...

    def mix(self, layer: int, mixer: Mixer, hidden: Tensor) -> Tensor:
        """Runs the recurrent part of the current block on its packed states."""

    def edit_part(self, place: Place, hidden: Tensor) -> Tensor:
        """Edits the states at a place inside the current block."""


class _Done(Exception):
    """Leaves the model's forward after its last block."""


def take(states: Tensor, index: Tensor, dim: int = 0) -> Tensor:
    """Like `states[index]` along `dim`, but faster, and the index may lie on any device."""
    return states.index_select(dim, sent(index.flatten(), states.device)).unflatten(dim, index.shape)


class PackedModel:
    """The model in two halves: `states` runs its blocks, and `logits` all that follows them."""

    def __init__(self, module: Any, weights: PackedWeights | None = None) -> None:
        self.module = shadow(module)
        self.module.config._attn_implementation = NAME
        if weights:
            weights.install(self.module)
        use_onednn(self.module)
        fuse_norms(self.module)
        self.device = module.device
        self.blocks = find_blocks(self.module)
        least = MIN_LOGIT_ROWS if self.device.type == "cpu" else GPU_LOGIT_ROWS
        self.logit_rows = max(least, LOGITS // module.config.get_text_config().vocab_size)
        self.has_hooks = any(p._forward_hooks or p._forward_pre_hooks for p in self.module.modules())
        self.key_sources = _key_sources(module.config.get_text_config())
        self.mixers = find_mixers(self.blocks)
        self._opened: dict[Place, bool] = {}  # whether each lies inside a recurrent part
        self._pass: Pass | None = None
        self._hidden = torch.empty(0)
        self._form: Any = None  # of a block's output: a tensor or a tuple
        self.forwards = [block.forward for block in self.blocks]  # the stock ones, or what stands in for them
        for layer, block in enumerate(self.blocks):
            block.forward = partial(self._forward_block, layer)
        for layer, name in self.mixers.items():
            mixer = self.blocks[layer].get_submodule(name)
            step_in_place(mixer)
            mixer.forward = partial(self._forward_mixer, layer, mixer.forward)

    def open(self, places: Iterable[Place]) -> None:
        """From now on, a pass is asked to edit those of the places that lie inside a block."""
        for place in places:
            if place[1] and place not in self._opened:
                mixer = self.blocks[place[0]].get_submodule(self.mixers.get(place[0], ""))
                inside = list(mixer.modules())[1:] if place[0] in self.mixers else []
                self._opened[place] = find_part(self.blocks, place) in inside
                hook(self.blocks, place, partial(self._edit_part, place))

    def is_in_mixer(self, place: Place) -> bool:
        return self._opened.get(place, False)

    def states(self, trip: Pass, inputs: Tensor) -> Tensor:
        """The last block's edited output, from a row of tokens and a row of their positions."""
        self._pass, self._per_token = trip, (1, inputs.shape[1])
        try:
            self._forward(inputs)
        except _Done as done:
            return done.args[0]
        finally:
            self._pass = None
        raise AssertionError("the last block did not run")

    def logits(self, states: Tensor) -> Tensor:
        """In float32. Ask for one of `chunks` at a time."""
        self._hidden, blank = states, torch.zeros(2, len(states), dtype=torch.long, device=self.device)
        return self._forward(blank).logits[0].float()

    def chunks(self, count: int) -> list[slice]:
        if not count:
            return []
        size = math.ceil(count / math.ceil(count / self.logit_rows))
        return [slice(start, min(start + size, count)) for start in range(0, count, size)]

    def _forward(self, inputs: Tensor) -> Any:
        ids, places = inputs.split(1)
        # With no mask, transformers would look for the ends of packed rows by itself.
        mask = torch.ones_like(ids, dtype=torch.bool)
        # Unless it is given the tokens to keep, a model that shares keys slices its masks.
        keep = {"logits_to_keep": torch.arange(ids.shape[1], device=ids.device)} if self.key_sources else {}
        return self.module(input_ids=ids, position_ids=places, attention_mask=mask, use_cache=False, **keep)

    def _edit_part(self, place: Place, hidden: Tensor) -> Tensor:
        assert self._pass
        return self._pass.edit_part(place, hidden)

    def _forward_mixer(self, layer: int, stock: Mixer, hidden_states: Tensor, *_: Any, **__: Any) -> Tensor:
        assert self._pass
        return self._pass.mix(layer, stock, hidden_states[0])[None]

    def _forward_block(self, layer: int, hidden: Tensor, *args: Any, **kwargs: Any) -> Any:
        if self._pass is None:
            return map_hidden(self._form, lambda _: self._hidden[None])
        per_token = self._per_token

        def block(states: Tensor, attend: Attend, index: Tensor | None) -> Tensor:
            rest, named = args, kwargs
            if index is not None:
                rest, named = tree_map_only(
                    Tensor, lambda x: take(x, index, 1) if x.shape[:2] == per_token else x, (args, kwargs)
                )
            previous = attending.set(attend)
            try:
                output = self.forwards[layer](states[None], *rest, **named)
            finally:
                attending.reset(previous)
            self._form = map_hidden(output, lambda _: self._hidden)
            return (output if isinstance(output, Tensor) else output[0])[0]

        states = self._pass.through(layer, block, hidden[0])
        if layer == len(self.blocks) - 1:
            raise _Done(states)
        return map_hidden(self._form, lambda _: states[None])


def _key_sources(config: Any) -> dict[int, int]:
    """For each layer that attends to an earlier layer's keys and values, as in Gemma 4, that layer."""
    sources, stored = {}, {}
    for layer, mode in enumerate(getattr(config, "kv_sharing_modes", None) or ()):
        if mode == "store":
            stored[config.layer_types[layer]] = layer
        elif mode == "reuse":
            sources[layer] = stored[config.layer_types[layer]]
    return sources
