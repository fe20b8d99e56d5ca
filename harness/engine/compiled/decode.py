"""Steps whose attention is one kernel, which reads each page once for all the query heads that share it."""

import math
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from harness.engine.attention import Rule
from harness.engine.cache import PAGE
from harness.engine.compiled.kernels import Kernel, compile_kernel
from harness.engine.decode import Decode


class CompiledDecode(Decode):
    key_dtype = None  # the kernel widens the keys as it reads them

    def _states(self, newest: Tensor) -> Tensor:
        self._plans: dict[Rule, list[Tensor]] = {}
        return super()._states(newest)

    def _append_and_attend(self, layer: int, rule: Rule, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if rule not in self._plans:
            self._plans[rule] = self._plan(rule)
        sinks = (
            _no_sinks(query.shape[1:3]) if rule.sinks is None else rule.sinks.float().view(query.shape[1:3])
        )
        kernel = _kernel(rule.scale, rule.softcap, query.shape[1:], value.shape[-1], query.dtype)
        return kernel([query, key, value, *self.cache.layers[layer], sinks, *self._plans[rule]])[0]

    def _plan(self, rule: Rule) -> list[Tensor]:
        """The indices of this step, as `_attention` takes them."""
        order = np.argsort(self.table[0])  # which reads the cache in one sweep, at nearly twice the speed
        pages, owners, starts = (torch.from_numpy(array[order]) for array in self.table)
        visible = rule.visible(self.newest[1, owners, None], starts[:, None] + torch.arange(PAGE))
        mask = torch.where(visible.view(-1, PAGE), 0.0, -torch.inf).float()
        entries = torch.full((int(starts.max()) // PAGE + 1, len(self.rows)), -1)
        entries[starts // PAGE, owners] = torch.arange(len(pages))
        return [self.newest[2], self.newest[3], pages, owners, mask, entries]


@cache
def _no_sinks(heads: torch.Size) -> Tensor:
    return torch.full(heads, -torch.inf, dtype=torch.float32)


@cache
def _kernel(scale: float, softcap: float | None, heads: torch.Size, width: int, dtype: torch.dtype) -> Kernel:
    key_heads, group, size = heads
    return compile_kernel(
        partial(_attention, scale, softcap),
        [
            (("rows", key_heads, group, size), dtype),
            (("rows", key_heads, size), dtype),
            (("rows", key_heads, width), dtype),
            (("pool", key_heads, size, PAGE), dtype),
            (("pool", key_heads, PAGE, width), dtype),
            ((key_heads, group), torch.float32),
            *[(("rows",), torch.long)] * 2,
            *[(("entries",), torch.long)] * 2,
            (("entries", PAGE), torch.float32),
            (("row's pages", "rows"), torch.long),
        ],
    )


def _attention(
    scale: float,
    softcap: float | None,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    keys: Tensor,
    values: Tensor,
    sinks: Tensor,
    last_pages: Tensor,
    cells: Tensor,
    pages: Tensor,
    owners: Tensor,
    mask: Tensor,
    entries: Tensor,
) -> list[Tensor]:
    """Writes each row's newest token into the cache, and attends.

    `pages`, `owners` and `mask` have an entry for each page in use. `entries` lists each row's, then -1.
    """

    def by_row(by_page: Tensor, padding: float) -> Tensor:
        return by_page[entries].where(entries[:, :, None, None, None] >= 0, padding)

    keys[last_pages, :, :, cells] = key
    values[last_pages, :, cells] = value
    query, sinks = query.float() * scale, sinks[:, :, None]
    scores = _weighted_sums(keys[pages], query[owners])
    if softcap is not None:
        scores = (scores / softcap).tanh() * softcap
    scores = scores + mask[:, None, None]
    peaks = by_row(scores.amax(3, keepdim=True), -torch.inf).amax(0).maximum(sinks)
    weights = _exp(scores - peaks[owners])
    totals = by_row(weights.sum(3, keepdim=True), 0).sum(0) + _exp(sinks - peaks)
    output = by_row(_weighted_sums(values[pages], weights), 0).sum(0) / totals
    # What is returned is computed once. The compiler would otherwise repeat it in the innermost loops.
    return [output.to(value.dtype), query, weights, totals]


def _weighted_sums(lines: Tensor, weights: Tensor) -> Tensor:
    """`weights @ lines` in float32. Written out for each query head, it compiles into one loop."""
    lines = lines.float()
    return torch.stack([(lines * own[..., None]).sum(2) for own in weights.unbind(2)], 2)


def _exp(values: Tensor) -> Tensor:
    """exp itself is ten times slower on the masked cells."""
    return (values * (1 / math.log(2))).exp2()
