"""Recurrent layers, such as Qwen3.5's linear attention. Their stock code runs on the states kept here."""

from collections.abc import Hashable, Iterator, Sequence
from heapq import heappop, heappush
from typing import Any

import numpy as np
from torch import Tensor, nn

from harness.engine.memory import zeros
from harness.model.devices import sent


def find_mixers(blocks: nn.ModuleList) -> dict[int, str]:
    """The name of each block's recurrent part, if it has one. All of them start with a convolution."""
    return {
        layer: path.rpartition(".")[0]
        for layer, block in enumerate(blocks)
        for path, part in block.named_modules()
        if isinstance(part, nn.Conv1d)
    }


class RecurrentStates:
    """Each row has a slot in every layer's pools. A step updates the first slots in place."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.slots: dict[Hashable, int] = {}
        self.pools: dict[int, list[Tensor]] = {}
        self._free = list(range(size))
        self._caches: dict[int, Any] = {}  # for each layer, a transformers cache that has seen a prompt

    def add(self, row: Hashable) -> None:
        self.slots[row] = heappop(self._free)

    def remove(self, row: Hashable) -> None:
        heappush(self._free, self.slots.pop(row))

    def fill(self, layer: int, rows: Sequence[Hashable], cache: Any, which: np.ndarray) -> None:
        """Gives each row the states that stand at its place in `which` in the batch of a stock cache."""
        states = [holder[key] for holder, key in _states(cache, layer)]
        if layer not in self.pools:
            self.pools[layer] = [zeros((self.size, *state.shape[1:]), state) for state in states]
            self._caches[layer] = cache
        slots = np.array([self.slots[row] for row in rows])
        for pool, state in zip(self.pools[layer], states, strict=True):
            pool[sent(slots, pool.device)] = state[sent(which, pool.device)]
        self.cache(layer, 0)  # frees the prompts' own copy

    def close_gaps(self) -> None:
        """Moves the last rows into the slots of those that have finished."""
        moving = [row for row, slot in self.slots.items() if slot >= len(self.slots)]
        if not (moving and self.pools):
            return
        old = np.array([self.slots[row] for row in moving])
        for row in moving:
            self.remove(row)
            self.add(row)
        new = np.array([self.slots[row] for row in moving])
        for pool in (pool for pools in self.pools.values() for pool in pools):
            pool[sent(new, pool.device)] = pool[sent(old, pool.device)]

    def cache(self, layer: int, count: int) -> Any:
        """A stock cache whose batch is the first `count` slots."""
        for (holder, key), pool in zip(_states(self._caches[layer], layer), self.pools[layer], strict=True):
            holder[key] = pool[:count]
        return self._caches[layer]


def _states(cache: Any, layer: int) -> Iterator[tuple[dict[int, Tensor], int]]:
    for holder in (cache.layers[layer].conv_states, cache.layers[layer].recurrent_states):
        yield from [(holder, key) for key, state in holder.items() if state is not None]
