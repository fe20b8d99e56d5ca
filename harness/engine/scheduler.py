"""Keeps a batch full: rows join as others finish, as far as memory allows."""

import heapq
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise

import torch
from torch import Tensor

from harness.engine.cache import most_pages
from harness.engine.compiled.decode import CompiledDecode
from harness.engine.cuda import open_decode
from harness.engine.decode import Decode
from harness.engine.memory import free_bytes
from harness.engine.packed import PackedModel, take
from harness.engine.prefill import PREFILL_TOKENS, Prefill
from harness.engine.probe import Fit
from harness.engine.request import Completion, OnToken, Request, RowError
from harness.engine.rows import Row, advance, smaller_batch, with_twins
from harness.engine.sampling import sample
from harness.model.devices import fetching

MEMORY_SHARE = 0.6  # of what is free, for the cache
CPU_ROWS, ACCELERATOR_ROWS = 256, 1024  # at most, in a batch


class Scheduler:
    """A row with a contrast joins, steps and leaves together with its twin, which follows it."""

    def __init__(
        self, model: PackedModel, fit: Fit, rows: Iterable[Row[Request]], is_compiled: bool = False
    ) -> None:
        self.model, self.is_compiled = model, is_compiled
        room = MEMORY_SHARE * free_bytes(model.device)
        max_rows = CPU_ROWS if model.device.type == "cpu" else ACCELERATOR_ROWS
        if fit.row_bytes:
            max_rows = max(1, min(max_rows, int(room / 2 / fit.row_bytes)))
        self.max_pages = int((room - max_rows * fit.row_bytes) / max(fit.page_bytes, 1))
        self._start(rows, max_rows)

    def run(self, stops: Collection[int], on_token: OnToken | None) -> Iterator[Completion]:
        while self.waiting or self.cache.pages:
            for row, token in self._step():
                if completion := advance(row, token, stops, on_token):
                    for each in with_twins([row]):
                        self.cache.remove(each)
                    yield completion

    def _start(self, rows: Iterable[Row[Request]], max_rows: int) -> None:
        # The longest go first, with equal prompts side by side.
        order = sorted(rows, key=lambda row: (-row.job.decoding.max_new_tokens, -row.length, row.job.prompt))
        needs = heapq.nlargest(max_rows, map(_pages, order))
        self.waiting, self.max_rows = deque(order), max_rows
        pages = max(needs[0], min(sum(needs), self.max_pages))
        has_twins = any(row.twins for row in order)  # the last row to join may bring one
        slots = min(max_rows + has_twins, len(with_twins(order)))
        if self.is_compiled:
            self.decode: Decode = CompiledDecode(self.model, pages, slots)
        else:
            self.decode = open_decode(self.model, pages, slots, needs[0])
        self.cache = self.decode.cache
        self.ahead: tuple[list[Row[Request]], Tensor] | None = None  # the rows and states of a queued step
        self.is_spoilt = False  # a step broke off, after it had updated some memories and states

    def _running(self) -> list[Row[Request]]:
        return [row for row in self.cache.pages if not row.is_twin]

    @torch.inference_mode()
    def _step(self) -> list[tuple[Row[Request], int]]:
        """The next token of the rows that can join now, or else of those that are running."""
        if self.is_spoilt:
            self._start([*self._running(), *self.waiting], self.max_rows)
        joining = [] if self.ahead and self.cache.pages else self._admit()
        try:
            rows, states = self._prefill(joining) if joining else self._decode()
            drawn = self._draw(rows, states)
            tokens, self.ahead = fetching(drawn), None
            if self.decode.runs_ahead and not joining:
                self._run_ahead(rows, drawn)
        except (MemoryError, RuntimeError) as error:
            # The rows keep their answers so far, and wait for a smaller cache.
            running, self.max_pages = self._running(), self.cache.size // 2
            self._start([*running, *self.waiting], smaller_batch(error, running, self.max_rows))
            return []
        return [(row, token) for row, token in zip(rows, tokens(), strict=True) if not row.is_twin]

    def _draw(self, rows: list[Row[Request]], states: Tensor) -> Tensor:
        starts = {part.start - rows[part.start].is_twin for part in self.model.chunks(len(rows))}
        parts = [slice(*ends) for ends in pairwise([*sorted(starts), len(rows)])]
        return torch.cat([sample(self.model.logits(states[part]), rows[part]) for part in parts])

    def _run_ahead(self, rows: list[Row[Request]], drawn: Tensor) -> None:
        """Queues the next step before this one's tokens are read. Rows that stop here waste their part."""
        if self._has_room() or any(len(row.answer) + 1 == row.job.decoding.max_new_tokens for row in rows):
            return
        try:
            self.ahead = rows, self.decode.run(drawn.clamp(min=0))
        except RowError:  # it is raised again if its row goes on
            self.is_spoilt = True

    def _has_room(self) -> bool:
        """Rows that join in numbers share more of their prompts."""
        enough = min(self.max_rows / 8, len(self.waiting))
        is_roomy = self.cache.unpromised >= self.cache.size / 8
        return bool(self.waiting) and is_roomy and self.max_rows - len(self.cache.pages) >= enough

    def _admit(self) -> list[Row[Request]]:
        if not self._has_room():
            return []
        joining: list[Row[Request]] = []
        tokens = 0
        while self.waiting and len(self.cache.pages) < self.max_rows and tokens < PREFILL_TOKENS:
            if _pages(self.waiting[0]) > self.cache.unpromised:
                break
            for row in with_twins([self.waiting.popleft()]):
                joining.append(row)
                self.cache.add(row)
                tokens += row.length
        return joining

    def _prefill(self, rows: list[Row[Request]]) -> tuple[list[Row[Request]], Tensor]:
        prefill = Prefill(self.model, rows, self.cache)
        states, which = prefill.run(prefill.bounds[1:] - 1)
        return rows, take(states, torch.as_tensor(which))

    def _decode(self) -> tuple[list[Row[Request]], Tensor]:
        if not self.ahead:
            return list(self.cache.pages), self.decode.run()
        rows, states = self.ahead
        kept = [number for number, row in enumerate(rows) if row in self.cache.pages]
        return list(self.cache.pages), take(states, torch.tensor(kept))


def _pages(row: Row[Request]) -> int:
    return sum(map(most_pages, with_twins([row])))
