"""One row at a time under nnsight, for a steering that is an nnsight program."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import nnsight
import torch
from torch import Tensor

from harness.engine.batched import BatchedModel, Steer, Stream, likelihood, logits_by_row
from harness.engine.request import Continuation, Likelihood, RowError
from harness.engine.rows import Row, with_twins
from harness.model.blocks import HEADS, Place, find_part, map_hidden


class PlainModel(BatchedModel):
    def __init__(self, module: Any) -> None:
        super().__init__(module, max_padded_length=0)
        self.max_tokens = 0  # so every batch is one row
        self.traced = nnsight.NNsight(self.module)  # for good, which is why it gets a shadow
        self.paths = {part: path for path, part in self.module.named_modules()}

    def streams(self, rows: Sequence[Row]) -> list[Stream]:
        return [TracedStream(self, row) for row in with_twins(rows)]

    def _score(self, rows: list[Row[Continuation]]) -> Iterator[Likelihood]:
        [job] = [row.job for row in rows]
        if not job.program:
            return super()._score(rows)
        # A program may keep state, so it sees the passes that generating would make.
        row = Row(rows[0].index, job)
        streams, steps = self.streams([row]), []
        for token in job.tokens:
            steps.append(logits_by_row(streams, 1, use_cache=True))
            row.answer.append(token)
        logits = {each: torch.cat([step[each] for step in steps]) for each in steps[0]}
        return iter([likelihood(row, logits)])


class TracedStream(Stream):
    def __init__(self, model: PlainModel, row: Row) -> None:
        super().__init__(model, [row])
        self.traced, self.paths, program = model.traced, model.paths, row.job.program
        self.each_step = program and _guarded(row, program, self.traced, len(row.job.prompt))

    def _forward(self, inputs: dict[str, Any], steer: Steer) -> Any:
        [row] = self.rows
        interventions = [partial(self._edit, place, function) for place, function in steer.items()]
        if self.each_step:
            interventions.append(partial(_guarded, row, self.each_step, len(row.answer)))
        # Within one invoke, modules must be reached in the order that they run. Across invokes they need not.
        with self.traced.trace() as tracer:
            with tracer.invoke(**inputs):
                output = nnsight.save(self.traced.output)
            for intervene in interventions:
                with tracer.invoke():
                    intervene()
        return output

    def _edit(self, place: Place, function: Callable[[Tensor], Tensor]) -> None:
        envoy = self.traced.get(self.paths[find_part(self.model.blocks, place)])
        if place[1] == HEADS:
            envoy.input = function(envoy.input)
        else:
            envoy.output = map_hidden(envoy.output, function)


def _guarded(row: Row, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        raise RowError(row.index, f"The nnsight program raised {type(error).__name__}: {error}") from error
