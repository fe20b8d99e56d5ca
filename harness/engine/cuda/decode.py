"""Steps whose inputs have one of a few shapes, so that each shape is recorded once and then replayed."""

import logging
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from harness.engine.attention import Rule, unplanned_attention
from harness.engine.cache import PAGE
from harness.engine.cuda.recording import GraphPool, Recording
from harness.engine.decode import Decode
from harness.engine.packed import PackedModel
from harness.model.blocks import Place
from harness.model.devices import sent

FEW_ROWS, ROW_UNIT = 16, 64  # a batch is padded to the first, or to a multiple of the second


@dataclass
class _Shape:
    newest: Tensor
    table: Tensor
    recording: Recording | None = None


def padded_rows(rows: int) -> int:
    return FEW_ROWS if rows <= FEW_ROWS else rows + -rows % ROW_UNIT


class CudaDecode(Decode):
    """Edits may be any Python, so they stay outside the graphs. They are queued while the GPU works."""

    runs_ahead, key_dtype = True, None

    def __init__(self, model: PackedModel, pages: int, max_rows: int, row_pages: int) -> None:
        super().__init__(model, pages, padded_rows(max_rows))
        self._width = row_pages  # of the table of each row's pages
        self._shapes: dict[object, _Shape] = {}
        self._edited: frozenset[Place] = frozenset()
        self._pool: GraphPool | None = None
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
        table = np.full((padded_rows(len(self.rows)), self._width), self.cache.spare)
        table[owners, starts // PAGE] = pages
        return table

    def _record(self, shape: _Shape) -> Recording | None:
        self._pool = self._pool or GraphPool()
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
        """On a copy of each row's pages. Cells past its end are cleared, since they may not be finite."""
        positions = self.newest[1, :, None]
        is_used = torch.arange(self._width * PAGE, device=query.device) <= positions
        copies = (keys[self._table].permute(0, 2, 1, 4, 3), values[self._table].transpose(1, 2))
        key, value = (copy.flatten(2, 3).where(is_used[:, None, :, None], 0).contiguous() for copy in copies)
        with unplanned_attention():
            return rule.attend(query[:, :, None], key, value, positions)[:, :, 0]
