"""Attention of each row's newest token, straight from the cache's pages.

`embedding_bag` sums chosen rows of a table with given weights. A page of keys is stored transposed,
so its scores are the sum of its rows weighted by the query. The output is the sum of the values
weighted by the scores. Rows of any lengths thus take one call, at the speed of memory, with no copy.
"""

import math

import numpy as np
import torch
from torch import Tensor

from harness.engine.attention import Rule
from harness.engine.cache import PAGE


class PagedAttention:
    """The indices of one step, which serve every layer of one kind. A bag is a query head and a page."""

    def __init__(
        self, rule: Rule, query: Tensor, table: tuple[np.ndarray, ...], positions: np.ndarray
    ) -> None:
        pages, owners, starts = table
        rows, key_heads, group, size = query.shape
        counts = np.bincount(owners).repeat(key_heads * group)
        first_bags = np.cumsum(counts) - counts
        queries = np.repeat(np.arange(len(counts)), counts)
        row, head = np.divmod(queries, key_heads * group)
        entry = np.searchsorted(owners, np.arange(rows))[row] + np.arange(len(queries)) - first_bags[queries]
        blocks = pages[entry] * key_heads + head // group

        def indices(array: np.ndarray) -> Tensor:
            return torch.as_tensor(array, dtype=torch.int32, device=query.device)

        self.rule, self.queries = rule, indices(queries).long()
        self.equal_rows = counts.min() == counts.max()
        cells = indices(np.arange(PAGE))
        self.key_rows = (indices(blocks * size)[:, None] + indices(np.arange(size))).flatten()
        self.value_rows = (indices(blocks * PAGE)[:, None] + cells).flatten()
        self.key_bags, self.value_bags = indices(np.arange(len(blocks)) * size), indices(first_bags * PAGE)
        visible = rule.visible(indices(positions[owners])[:, None], indices(starts)[:, None] + cells)
        self.mask = torch.where(visible.view(-1, PAGE), 0.0, -torch.inf).index_select(0, indices(entry))

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, sinks: Tensor | None) -> Tensor:
        flat = query.flatten(0, 2).float()
        scores = _sums(keys, self.key_rows, self.key_bags, flat.index_select(0, self.queries))
        sinks = None if sinks is None else sinks.float().repeat(len(query))
        weights = self._softmax(self.rule.scaled(scores).add_(self.mask), len(flat), sinks).to(values.dtype)
        return _sums(values, self.value_rows, self.value_bags, weights).view(*query.shape[:3], -1)

    def _softmax(self, scores: Tensor, count: int, sinks: Tensor | None) -> Tensor:
        """Over all the bags of each of `count` queries."""
        if self.equal_rows and sinks is None:
            return scores.view(count, -1).softmax(1)
        sinks = scores.new_full((count,), -torch.inf) if sinks is None else sinks
        peaks = sinks.scatter_reduce(0, self.queries, scores.amax(1), "amax")
        # exp itself is ten times slower on the masked cells.
        weights = scores.sub_(peaks.index_select(0, self.queries)[:, None]).mul_(1 / math.log(2)).exp2_()
        totals = (sinks - peaks).exp_().scatter_add_(0, self.queries, weights.sum(1))
        return weights.div_(totals.index_select(0, self.queries)[:, None])


def _sums(table: Tensor, rows: Tensor, bags: Tensor, weights: Tensor) -> Tensor:
    return torch.embedding_bag(table.flatten(0, 2), rows, bags, per_sample_weights=weights.flatten())[0]
