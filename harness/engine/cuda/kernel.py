"""Attention of each row's newest token, as a Triton kernel whose launch does not depend on the lengths."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.runtime.errors import OutOfResources

from harness.engine.attention import Rule
from harness.engine.cache import PAGE
from harness.engine.cuda.decode import CudaDecode
from harness.engine.packed import Block


class KernelDecode(CudaDecode):
    """Attends straight from the cache's pages."""

    _fits = True  # whether the GPU has enough shared memory for this model's heads

    def through(self, layer: int, block: Block, hidden: Tensor) -> Tensor:
        if layer == 0:
            self._visible: dict[Rule, Tensor] = {}
        return super().through(layer, block, hidden)

    def _attend(self, rule: Rule, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        positions = self.newest[1]
        if rule not in self._visible:
            cells = torch.arange(self._width * PAGE, device=query.device)
            self._visible[rule] = rule.visible(positions[:, None], cells[None]).contiguous()
        if self._fits:
            try:
                return attend(rule, query, keys, values, self._table, positions, self._visible[rule])
            except OutOfResources:
                self._fits = False
        return super()._attend(rule, query, keys, values)


def attend(
    rule: Rule, query: Tensor, keys: Tensor, values: Tensor, table: Tensor, positions: Tensor, visible: Tensor
) -> Tensor:
    """`table` [rows, width] lists each row's pages, and `visible` [rows, width * PAGE] the cells it sees."""
    rows, heads, group, key_size = query.shape
    output = query.new_empty(rows, heads, group, values.shape[-1])
    sizes = (group, key_size, values.shape[-1])
    padded = (max(16, triton.next_power_of_2(size)) for size in sizes)  # as a matrix product needs
    tensors = (
        query.contiguous(),
        keys,
        values,
        table,
        positions,
        visible.view(torch.uint8),
        rule.sinks,
        output,
    )
    _attend[rows, heads](
        *tensors, table.shape[1], rule.scale, rule.softcap or 0.0, heads, PAGE, *sizes, *padded
    )
    return output


@triton.jit(do_not_specialize=["width"])
def _attend(  # type: ignore[no-untyped-def]
    queries,
    keys,
    values,
    table,
    positions,
    visible,
    sinks,
    outputs,
    width,
    scale,
    SOFTCAP: tl.constexpr,
    HEADS: tl.constexpr,
    PAGE: tl.constexpr,
    GROUP: tl.constexpr,
    KEY: tl.constexpr,
    VALUE: tl.constexpr,
    PADDED_GROUP: tl.constexpr,
    PADDED_KEY: tl.constexpr,
    PADDED_VALUE: tl.constexpr,
):
    """One row and one key head. The softmax is kept up to date a page at a time, in float32."""
    row, head = tl.program_id(0), tl.program_id(1)
    member, cell = tl.arange(0, PADDED_GROUP)[:, None], tl.arange(0, PAGE)
    k, v = tl.arange(0, PADDED_KEY), tl.arange(0, PADDED_VALUE)[None, :]
    own = (row * HEADS + head) * GROUP + member
    query = tl.load(queries + own * KEY + k[None, :], (member < GROUP) & (k[None, :] < KEY), 0.0)
    peak = tl.full((PADDED_GROUP, 1), -1e30, tl.float32)  # finite, since a whole page may be hidden
    total = tl.zeros((PADDED_GROUP, 1), tl.float32)
    if sinks is not None:
        peak = tl.load(sinks + head * GROUP + member, member < GROUP, 0.0).to(tl.float32)
        total += 1.0
    output = tl.zeros((PADDED_GROUP, PADDED_VALUE), tl.float32)
    for entry in range(row * width, row * width + tl.load(positions + row).to(tl.int32) // PAGE + 1):
        block = tl.load(table + entry) * HEADS + head
        seen = tl.load(visible + entry * PAGE + cell) != 0
        key = tl.load(keys + (block * KEY + k[:, None]) * PAGE + cell[None, :], k[:, None] < KEY, 0.0)
        value = tl.load(values + (block * PAGE + cell[:, None]) * VALUE + v, seen[:, None] & (v < VALUE), 0.0)
        scores = tl.dot(query, key, input_precision="ieee") * scale
        if SOFTCAP > 0:
            scores = SOFTCAP * (2 * tl.sigmoid(2 * scores / SOFTCAP) - 1)  # tanh
        scores = tl.where(seen[None, :], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        weights, decay = tl.exp(scores - new_peak), tl.exp(peak - new_peak)
        total = total * decay + tl.sum(weights, 1, keep_dims=True)
        output = output * decay + tl.dot(weights.to(value.dtype), value, input_precision="ieee")
        peak = new_peak
    tl.store(outputs + own * VALUE + v, output / total, (member < GROUP) & (v < VALUE))
