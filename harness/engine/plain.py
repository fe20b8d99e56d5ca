"""The plain back end: one row at a time under nnsight, for any architecture, module or program."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

import nnsight
import numpy as np
import torch
from torch import Tensor

from harness.engine.likelihood import read_logits, split_by_row
from harness.engine.request import Completion, Continuation, Likelihood, OnToken, Request, RowError
from harness.engine.rows import Row, advance, blaming, editor_for, smaller_batch
from harness.engine.sampling import sample
from harness.engine.shadow import shadow
from harness.model.blocks import HEADS, Place, find_blocks, find_part, map_hidden


class PlainModel:
    def __init__(self, module: Any) -> None:
        # nnsight instruments for good the modules that it wraps.
        self.module = shadow(module)
        self.blocks = find_blocks(self.module)
        self.traced = nnsight.NNsight(self.module)
        self.paths = {part: path for path, part in self.module.named_modules()}

    def generate(self, row: Row[Request], stops: Collection[int], on_token: OnToken | None) -> Completion:
        steps = self._steps(row)
        while True:
            (token,) = sample(next(steps), [row]).tolist()
            if completion := advance(row, token, stops, on_token):
                return completion

    def likelihood(self, row: Row[Continuation]) -> Likelihood:
        count = len(row.job.tokens)
        if row.job.program:  # it may keep state, so it sees the passes that generating would make
            steps, found = self._steps(growing := Row(row.index, row.job)), []
            for token in row.job.tokens:
                found.append(next(steps))
                growing.answer.append(token)
            logits = torch.cat(found)
        else:
            logits = self._forward(row, [], keep=count, use_cache=False).logits[0, -count:].float()
        return split_by_row(read_logits(logits, np.arange(count), np.array(row.job.tokens)), [row])[0]

    def _steps(self, row: Row) -> Iterator[Tensor]:
        """The logits [1, vocabulary] of the next token. The caller adds one to the answer in between."""
        program, cache = row.job.program, None
        each_step = program and _guarded(row, program, self.traced, len(row.job.prompt))
        while True:
            extra = [partial(_guarded, row, each_step, len(row.answer))] if each_step else []
            output = self._forward(row, extra, keep=1, use_cache=True, cache=cache)
            cache = output.get("cache")
            yield output.logits[:, -1].to(torch.float32, copy=True)

    @torch.no_grad()
    def _forward(
        self, row: Row, extra: Sequence[Callable[[], None]], keep: int, use_cache: bool, cache: Any = None
    ) -> Any:
        positions = np.arange(0 if cache is None else row.length - 1, row.length)
        ids = torch.tensor([(*row.job.prompt, *row.answer)[positions[0] :]], device=self.module.device)
        inputs = {"input_ids": ids, "use_cache": use_cache, "logits_to_keep": keep}
        editor = editor_for(self.blocks, [row])
        edits = [
            partial(self._edit, place, partial(editor.apply, place, np.zeros_like(positions), positions))
            for place in editor.places
        ]
        try:
            with blaming([row]):
                return self._trace(inputs if cache is None else inputs | {"cache": cache}, [*edits, *extra])
        except (MemoryError, RuntimeError) as error:
            smaller_batch(error, [row], limit=1)
            raise

    def _trace(self, inputs: dict[str, Any], interventions: Sequence[Callable[[], None]]) -> Any:
        # Within one invoke, modules must be reached in the order that they run. Across invokes they need not.
        with self.traced.trace() as tracer:
            with tracer.invoke(**inputs):
                output = nnsight.save(self.traced.output)
            for intervene in interventions:
                with tracer.invoke():
                    intervene()
        return output

    def _edit(self, place: Place, function: Callable[[Tensor], Tensor]) -> None:
        envoy = self.traced.get(self.paths[find_part(self.blocks, place)])
        if place[1] == HEADS:
            envoy.input = function(envoy.input)
        else:
            envoy.output = map_hidden(envoy.output, function)


def _guarded(row: Row, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        raise RowError(row.index, f"The nnsight program raised {type(error).__name__}: {error}") from error
