"""The pass that takes one new token from every row."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from harness.engine.attention import Rule
from harness.engine.cache import PAGE, Cache
from harness.engine.packed import Block, Mixer, PackedModel
from harness.engine.paged import PagedAttention
from harness.engine.request import Request
from harness.engine.rows import Row, blaming, editor_for
from harness.model.blocks import Place
from harness.model.devices import sent


class Decode:
    """Steps the rows of its cache, on any device."""

    runs_ahead = False  # whether a step is only queued, so that the host can work meanwhile
    key_dtype: torch.dtype | None = torch.float32  # scores come out in it, and can be too large for less

    def __init__(self, model: PackedModel, pages: int, max_rows: int) -> None:
        self.model, self.cache = model, Cache(pages, self.key_dtype, max_rows)
        self.rows: list[Row[Request]] = []

    def run(self, drawn: Tensor | None = None) -> Tensor:
        """The final state of each row's newest token, or of one that was `drawn` to follow it."""
        if self.rows != (rows := list(self.cache.pages)):
            self.rows, self.editor = rows, editor_for(self.model.blocks, rows)
            self.cache.recurrent.close_gaps()
            self.slots = np.array([self.cache.recurrent.slots[row] for row in rows])
        more = int(drawn is not None)
        self.positions = np.array([row.length - 1 + more for row in rows])
        self.table = self.cache.table(rows, more)
        tokens = np.array([row.answer[-1] for row in rows]) if drawn is None else drawn
        places = np.array(
            [self.positions, [self.cache.pages[row][-1] for row in rows], self.positions % PAGE, self.slots]
        )
        with blaming(rows):
            return self._states(torch.vstack([sent(part, self.model.device) for part in (tokens, places)]))

    def _states(self, newest: Tensor) -> Tensor:
        """From each row's newest token, its position, and its page, cell and slot in the cache."""
        self.newest = newest
        self._attentions: dict[object, PagedAttention] = {}
        return self.model.states(self, self.newest[:2])

    def through(self, layer: int, block: Block, hidden: Tensor) -> Tensor:
        return self._edit((layer, ""), block(hidden, partial(self._append_and_attend, layer), None))

    def mix(self, layer: int, mixer: Mixer, hidden: Tensor) -> Tensor:
        slots = self.newest[4].to(hidden.device)
        by_slot = torch.empty_like(hidden).index_copy_(0, slots, hidden)
        output = mixer(by_slot[:, None], cache=self.cache.recurrent.cache(layer, len(slots)))
        return output[:, 0].index_select(0, slots)

    def edit_part(self, place: Place, hidden: Tensor) -> Tensor:
        return self._edit(place, hidden)

    def _edit(self, place: Place, hidden: Tensor) -> Tensor:
        if place not in self.editor.places:
            return hidden
        rows = np.argsort(self.slots) if self.model.is_in_mixer(place) else np.arange(len(self.rows))
        return self.editor.apply(place, rows, self.positions[rows], hidden)

    def _append_and_attend(self, layer: int, rule: Rule, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if layer not in self.model.key_sources:
            pages, cells = self.newest[2:4].to(key.device)
            self.cache.append(layer, pages, cells, key, value)
        return self._attend(rule, query, *self.cache.layers[self.model.key_sources.get(layer, layer)])

    def _attend(self, rule: Rule, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        kind = (rule, query.shape, query.device)
        if kind not in self._attentions:
            self._attentions[kind] = PagedAttention(rule, query, self.table, self.positions)
        return self._attentions[kind](query, keys, values, rule.sinks)
