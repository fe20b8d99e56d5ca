"""Batches of the stock forward pass, for the models that the fast engine cannot run."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from inspect import signature
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from harness.engine.attention import unplanned_attention
from harness.engine.joined import join_caches
from harness.engine.likelihood import read_logits, split_by_row
from harness.engine.request import Completion, Continuation, Likelihood, OnToken, Request
from harness.engine.rows import Job, Row, advance, blaming, editor_for, smaller_batch, with_twins
from harness.engine.sampling import contrasted, sample
from harness.engine.shadow import shadow
from harness.model.blocks import Place, find_blocks, hooked
from harness.model.capture import batches

CPU_TOKENS, ACCELERATOR_TOKENS = 2**14, 2**17  # in a batch of answers, with their prompts and padding
SCORED_SHARE = 16  # likelihoods take so many times fewer, since each token needs its logits
PROMPT_TOKENS = 512  # that a CPU takes at a time, where it can join their caches
STEP_TOKENS = 20  # of padding, which cost a CPU about as much as one step of one more batch
Result = TypeVar("Result", Completion, Likelihood)
Steer = dict[Place, Callable[[Tensor], Tensor]]


class Stream:
    """Rows that go through the model together, padded on the left, with one stock cache."""

    def __init__(self, model: "BatchedModel", rows: Sequence[Row]) -> None:
        self.model, self.rows = model, list(rows)
        self.editor = editor_for(model.blocks, self.rows)
        self.cache: Any = None
        self.width = 0

    def keep(self, wanted: Collection[Row]) -> None:
        """Drops all other rows."""
        kept = [number for number, row in enumerate(self.rows) if row in wanted]
        if len(kept) == len(self.rows):
            return
        self.rows = [self.rows[number] for number in kept]
        self.editor = editor_for(self.model.blocks, self.rows)
        if kept and hasattr(self.cache, "reorder_cache"):
            self.cache.reorder_cache(torch.tensor(kept, device=self.model.module.device))
        else:
            self.cache = None

    @torch.no_grad()
    def start_in_parts(self, max_tokens: int) -> dict[Row, Tensor]:
        """The first logits, from passes so small that they need little padding and no fresh memory."""
        groups = batches([row.length for row in self.rows], max_tokens)
        parts = [Stream(self.model, [self.rows[number] for number in group]) for group in groups]
        logits = logits_by_row(parts, 1, use_cache=True)
        self.rows = [row for part in parts for row in part.rows]
        self.editor = editor_for(self.model.blocks, self.rows)
        self.width = max(part.width for part in parts)
        new_tokens = max(row.final_length - row.length for row in self.rows)
        self.cache = join_caches([part.cache for part in parts], new_tokens)
        return logits

    @torch.no_grad()
    def logits(self, count: int, use_cache: bool) -> Tensor:
        """[rows, count, vocabulary], after each row's last tokens. With a cache, a call takes one more."""
        lengths, device = np.array([row.length for row in self.rows]), self.model.module.device
        self.width = lengths.max() if self.cache is None else self.width + 1
        every = lengths[:, None] + np.arange(-self.width, 0)
        if self.cache is None:
            positions = every
            ids = [[0] * (self.width - row.length) + [*row.job.prompt, *row.answer] for row in self.rows]
        else:
            positions, ids = every[:, -1:], [row.answer[-1:] for row in self.rows]
        inputs: dict[str, Any] = {
            "input_ids": torch.tensor(ids, device=device),
            "use_cache": use_cache and self.model.takes_cache,
            # Given a number, Gemma 4 would leave the other tokens out of its last blocks too.
            "logits_to_keep": torch.arange(len(ids[0]) - count, len(ids[0]), device=device),
        }
        if self.cache is not None:
            inputs["cache"] = self.cache
        if every.min() < 0:
            inputs["attention_mask"] = torch.as_tensor(every >= 0, device=device).long()
            if self.model.takes_positions:
                inputs["position_ids"] = torch.as_tensor(positions.clip(min=0), device=device)
        owners = np.repeat(np.arange(len(self.rows)), positions.shape[1])
        steer = {
            place: partial(self.editor.apply, place, owners, positions.ravel())
            for place in self.editor.places
        }
        with blaming(self.rows), unplanned_attention():
            output = self._forward(inputs, dict(steer))
        self.cache = output.get("cache") if use_cache else None
        return output.logits[:, -count:].to(torch.float32, copy=True)

    def _forward(self, inputs: dict[str, Any], steer: Steer) -> Any:
        with hooked(self.model.blocks, steer):
            return self.model.module(**inputs)


class BatchedModel:
    """Rows that may grow past `max_padded_length` are batched only with others of their own length."""

    def __init__(self, module: Any, max_padded_length: float) -> None:
        self.module, self.max_padded_length = shadow(module), max_padded_length
        self.blocks = find_blocks(self.module)
        self.can_join = False  # the caches of prompts that ran apart
        parameters = signature(type(module).forward).parameters
        self.takes_positions = "position_ids" in parameters
        # RWKV has a state in place of a cache, and with it mixes up the rows of a batch of single tokens.
        self.takes_cache = "state" not in parameters
        self.max_tokens = CPU_TOKENS if module.device.type == "cpu" else ACCELERATOR_TOKENS

    def generate(
        self, rows: Sequence[Row[Request]], stops: Collection[int], on_token: OnToken | None
    ) -> Iterator[Completion]:
        groups = self._alike(rows)
        if self.module.device.type == "cpu":
            groups = [part for group in groups for part in _with_little_padding(group)]
        return self._in_batches(groups, self.max_tokens, partial(self._answer, stops, on_token))

    def likelihoods(self, rows: Sequence[Row[Continuation]]) -> Iterator[Likelihood]:
        return self._in_batches(self._alike(rows), self.max_tokens // SCORED_SHARE, self._score)

    def streams(self, rows: Sequence[Row]) -> list[Stream]:
        return [Stream(self, group) for group in self._alike(with_twins(rows))]

    def _alike(self, rows: Sequence[Row[Job]]) -> list[list[Row[Job]]]:
        groups: dict[int | None, list[Row[Job]]] = defaultdict(list)
        for row in rows:
            groups[row.length if row.final_length > self.max_padded_length else None].append(row)
        return list(groups.values())

    def _in_batches(
        self, groups: list[list[Row[Job]]], budget: int, run: Callable[[list[Row[Job]]], Iterator[Result]]
    ) -> Iterator[Result]:
        waiting: deque[list[Row[Job]]] = deque()
        for group in groups:
            lengths = [row.final_length * (1 + len(row.twins)) for row in group]
            waiting += ([group[number] for number in batch] for batch in batches(lengths, budget))
        while waiting:
            unfinished = {row.index: row for row in waiting.popleft()}
            try:
                for result in run(list(unfinished.values())):
                    del unfinished[result.index]
                    yield result
            except (MemoryError, RuntimeError) as error:
                left = list(unfinished.values())
                half = smaller_batch(error, left, len(left))
                waiting.extendleft([left[half:], left[:half]])

    def _answer(
        self, stops: Collection[int], on_token: OnToken | None, rows: list[Row[Request]]
    ) -> Iterator[Completion]:
        streams = self.streams(rows)
        logits = self._first_logits(streams)
        while rows:
            every = with_twins(rows)
            tokens = sample(torch.cat([logits[row] for row in every]), every).tolist()
            rows = []
            for row, token in zip(every, tokens, strict=True):
                if row.is_twin:
                    continue
                if completion := advance(row, token, stops, on_token):
                    yield completion
                else:
                    rows.append(row)
            running = set(with_twins(rows))
            for stream in streams:
                stream.keep(running)
            logits = logits_by_row(streams, 1, use_cache=True)

    def _first_logits(self, streams: Sequence[Stream]) -> dict[Row, Tensor]:
        if not self.can_join:
            return logits_by_row(streams, 1, use_cache=True)
        return {row: own for stream in streams for row, own in stream.start_in_parts(PROMPT_TOKENS).items()}

    def _score(self, rows: list[Row[Continuation]]) -> Iterator[Likelihood]:
        count = max(len(row.job.tokens) for row in rows)
        logits = logits_by_row(self.streams(rows), count, use_cache=False)
        return (likelihood(row, logits) for row in rows)


def _with_little_padding(rows: list[Row[Request]]) -> list[list[Row[Request]]]:
    """Splits the rows by length, wherever the padding that this saves pays for another batch's steps."""
    rows = sorted(rows, key=lambda row: -row.length)
    savings = [(rows[0].length - row.length) * (len(rows) - number) for number, row in enumerate(rows)]
    if max(savings) <= STEP_TOKENS * max(row.job.decoding.max_new_tokens for row in rows):
        return [rows]
    cut = savings.index(max(savings))
    return _with_little_padding(rows[:cut]) + _with_little_padding(rows[cut:])


def logits_by_row(streams: Sequence[Stream], count: int, use_cache: bool) -> dict[Row, Tensor]:
    found: dict[Row, Tensor] = {}
    for stream in streams:
        if stream.rows:
            own_count = min(count, max(row.length for row in stream.rows))
            found.update(zip(stream.rows, stream.logits(own_count, use_cache), strict=True))
    return found


def likelihood(row: Row[Continuation], logits: dict[Row, Tensor]) -> Likelihood:
    """From logits that end with those of the row's tokens."""
    count = len(row.job.tokens)
    own = logits[row][-count:]
    if row.job.contrast:
        own = contrasted(own, logits[row.twins[0]][-count:], row.job.contrast.weight)
    return split_by_row(read_logits(own, np.arange(count), np.array(row.job.tokens)), [row])[0]
