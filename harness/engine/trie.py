"""Finds the tokens of a batch whose states are equal, so that each is computed once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from harness.model.devices import sent

SLICE_TOKENS = 1024  # that a block takes at a time, padding included, unless one row has more
SLICE_KEYS = 16384  # that they attend to, likewise
GPU_FACTOR = 8  # on both, since a GPU would otherwise wait for Python


@dataclass(frozen=True)
class Slice:
    """Consecutive nodes, and the padded batch in which they attend."""

    nodes: slice
    tokens: Tensor  # [nodes]: a token that each stands for
    queries: Tensor  # [rows, queries]: nodes, counted from the slice's first
    query_positions: Tensor
    keys: Tensor  # [rows, keys]: nodes
    real: Tensor  # [nodes]: where each lies among the padded queries
    runs: tuple[np.ndarray, np.ndarray, np.ndarray]  # [rows, 1]: as `Trie._runs` gives them


class Trie:
    """Tokens share a node if their rows have equal symbols up to and including them.

    Rows lie end to end, and `bounds` holds where each starts and where the last ends.
    """

    def __init__(self, symbols: Iterable[object], bounds: np.ndarray, device: torch.device) -> None:
        self.bounds, self.device = bounds, device
        factor = 1 if device.type == "cpu" else GPU_FACTOR
        self.max_tokens, self.max_keys = factor * SLICE_TOKENS, factor * SLICE_KEYS
        known: dict[object, int] = {}
        path, starts, node = [], set(bounds.tolist()), -1
        for token, symbol in enumerate(symbols):
            node = known.setdefault((-1 if token in starts else node, symbol), len(known))
            path.append(node)
        self.node = np.array(path)  # of each token
        self.token = np.unique(self.node, return_index=True)[1]  # the first of each node

    @cached_property
    def slices(self) -> list[Slice]:
        """All nodes, each after its ancestors."""
        groups: list[list[tuple[int, int, int]]] = [[]]
        queries = keys = 0
        for start, first, end in self._runs():
            queries, keys, rows = max(queries, end - first), max(keys, end - start), len(groups[-1]) + 1
            if groups[-1] and (rows * queries > self.max_tokens or rows * keys > self.max_keys):
                groups.append([])
                queries, keys = end - first, end - start
            groups[-1].append((start, first, end))
        return [self._slice(*np.array(group).T[:, :, None]) for group in groups]

    def _runs(self) -> Iterator[tuple[int, int, int]]:
        """Where a row starts, and the ends of a run of its tokens that no earlier row has."""
        new = np.diff(np.searchsorted(self.token, self.bounds)).tolist()
        for (start, end), count in zip(pairwise(self.bounds.tolist()), new, strict=True):
            if count:
                yield start, end - count, end

    def _slice(self, start: np.ndarray, first: np.ndarray, end: np.ndarray) -> Slice:
        # Padding repeats a run's last token, so that no row ever reads another's states.
        padded = first + np.arange((end - first).max())
        queries = np.minimum(padded, end - 1)
        keys = np.minimum(start + np.arange((end - start).max()), end - 1)
        nodes = slice(int(self.node[first[0, 0]]), int(self.node[end[-1, 0] - 1]) + 1)
        return Slice(
            nodes=nodes,
            tokens=sent(self.token[nodes], self.device),
            queries=sent(self.node[queries] - nodes.start, self.device),
            query_positions=sent(queries - start, self.device),
            keys=sent(self.node[keys], self.device),
            real=sent(np.flatnonzero(padded < end), self.device),
            runs=(start, first, end),
        )
