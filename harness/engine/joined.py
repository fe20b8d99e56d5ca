"""A removable pass: joins stock caches into one that has room for the answers, so that no step copies it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer

from harness.engine.attention import UnsupportedError
from harness.engine.memory import zeros


def join_caches(caches: Sequence[Any], new_tokens: int) -> DynamicCache:
    """The first cache, with the rows of all of them, padded on the left."""
    first = caches[0]
    if type(first) is not DynamicCache or any(type(layer) is not DynamicLayer for layer in first.layers):
        raise UnsupportedError("its cache holds more than every token's keys and values")
    for number in range(len(first.layers)):
        first.layers[number] = _JoinedLayer([cache.layers[number] for cache in caches], new_tokens)
        for cache in caches[1:]:
            cache.layers[number].reset()  # frees its copy
    return first


class _JoinedLayer(DynamicLayer):
    """Its keys and values, [rows, heads, tokens, size], are views of two longer tensors."""

    def __init__(self, layers: Sequence[Any], new_tokens: int) -> None:
        super().__init__()
        self.lazy_initialization(layers[0].keys, layers[0].values)
        length = max(layer.get_seq_length() for layer in layers)
        self.buffers = [
            _stacked([layer.keys for layer in layers], length, new_tokens),
            _stacked([layer.values for layer in layers], length, new_tokens),
        ]
        self._show(length)

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        start = self.get_seq_length()
        keys, values = self._show(start + key_states.shape[2])
        keys[:, :, start:] = key_states
        values[:, :, start:] = value_states
        return keys, values

    def reorder_cache(self, beam_idx: Tensor) -> None:
        length = self.get_seq_length()
        [moved] = torch.where(beam_idx != torch.arange(len(beam_idx)))
        for buffer in self.buffers:
            buffer[moved, :, :length] = buffer[beam_idx[moved], :, :length]
        self.buffers = [buffer[: len(beam_idx)] for buffer in self.buffers]
        self._show(length)

    def _show(self, length: int) -> tuple[Tensor, Tensor]:
        self.keys, self.values = (buffer[:, :, :length] for buffer in self.buffers)
        return self.keys, self.values


def _stacked(parts: Sequence[Tensor], length: int, new_tokens: int) -> Tensor:
    counts = [len(part) for part in parts]
    _, heads, _, size = parts[0].shape
    buffer = zeros((sum(counts), heads, length + new_tokens, size), parts[0])
    for rows, part in zip(buffer.split(counts), parts, strict=True):
        rows[:, :, length - part.shape[2] : length] = part
    return buffer
