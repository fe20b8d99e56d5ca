"""Steps whose inputs have one of a few shapes, so that each shape is recorded once and then replayed."""

import logging
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from harness.engine.attention import Rule
from harness.engine.cache import PAGE
from harness.engine.cuda.kernel import attend
from harness.engine.cuda.recording import Pool, Recording
from harness.engine.decode import Decode
from harness.engine.packed import PackedModel
from harness.model.blocks import Place
from harness.model.devices import sent

FEW_ROWS, ROW_UNIT = 16, 64  # a batch is padded to the first, or to a multiple of the second
MIN_WIDTH = 32  # pages in a row of the table


@dataclass
class _Shape:
    newest: Tensor
    table: Tensor
    recording: Recording | None = None


def _padded(rows: int) -> int:
    return FEW_ROWS if rows <= FEW_ROWS else rows + -rows % ROW_UNIT


class CudaDecode(Decode):
    """Edits may be any Python, so they stay outside the graphs. They are queued while the GPU works."""

    runs_ahead, key_dtype = True, None

    def __init__(self, model: PackedModel, pages: int, max_rows: int) -> None:
        super().__init__(model, pages, _padded(max_rows))
        self._shapes: dict[object, _Shape] = {}
        self._edited: frozenset[Place] = frozenset()
        self._pool: Pool | None = None
        self._recording: Recording | None = None
        self._can_record = not model.has_hooks  # a replay would skip the user's own

    def _states(self, newest: Tensor) -> Tensor:
        count, table = len(self.rows), sent(self._padded_table(), self.model.device)
        newest = torch.nn.functional.pad(newest, (0, len(table) - count))
        newest[2, count:].fill_(self.cache.spare)  # an added row holds one token, in the spare page
        torch.arange(count, len(table), out=newest[4, count:])
        self._edited |= set(self.editor.places)
        with torch.cuda.device(self.model.device):
            if shape := self._shapes.get(key := (table.shape, self._edited)):
                shape.newest.copy_(newest)
                shape.table.copy_(table)
                if self._can_record and not shape.recording:
                    shape.recording = self._record(shape)
            else:  # its first step runs plainly, which compiles and loads the kernels
                shape = self._shapes[key] = _Shape(newest, table)
            states = shape.recording.replay(self._edit_in_place) if shape.recording else self._forward(shape)
        return states[:count]

    def _padded_table(self) -> np.ndarray:
        pages, owners, starts = self.table
        width = max(MIN_WIDTH, 1 << int(starts.max() // PAGE).bit_length())
        table = np.full((_padded(len(self.rows)), width), self.cache.spare)
        table[owners, starts // PAGE] = pages
        return table

    def _record(self, shape: _Shape) -> Recording | None:
        self._pool = self._pool or Pool()
        self._recording = Recording(self._pool)
        try:
            self._recording.record(lambda: self._forward(shape))
            return self._recording
        except RuntimeError as error:  # also for lack of memory, where a plain step may still fit
            logging.getLogger(__name__).info("steps run without graphs: %r", error)
            self._can_record = False
            return None
        finally:
            self._recording = None

    def _forward(self, shape: _Shape) -> Tensor:
        self.newest, self._table = shape.newest, shape.table
        self._visible: dict[Rule, Tensor] = {}
        return self.model.states(self, self.newest[:2])

    def edit_part(self, place: Place, hidden: Tensor) -> Tensor:
        own = hidden.clone(memory_format=torch.contiguous_format)  # the block may hold the same tensor
        self._edit(place, own.view(len(self._table), -1))
        return own

    def _edit(self, place: Place, hidden: Tensor) -> Tensor:
        if place in self._edited:
            (self._recording.cut if self._recording else self._edit_in_place)(place, hidden)
        return hidden

    def _edit_in_place(self, place: Place, hidden: Tensor) -> None:
        real = hidden[: len(self.rows)]
        real.copy_(super()._edit(place, real))

    def _attend(self, rule: Rule, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        positions = self.newest[1]
        if rule not in self._visible:
            cells = torch.arange(self._table.shape[1] * PAGE, device=query.device)
            self._visible[rule] = rule.visible(positions[:, None], cells[None]).contiguous()
        return attend(rule, query, keys, values, self._table, positions, self._visible[rule])
