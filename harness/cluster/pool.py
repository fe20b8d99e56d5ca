"""The back end over several workers. A worker that dies is replaced, and its batch runs again."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import ceil
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayActorError

from harness.cluster.worker import Loading, Worker, pack
from harness.engine.request import (
    Completion,
    Continuation,
    Likelihood,
    OnToken,
    Request,
    Route,
    RowError,
    group_by_adapter,
)
from harness.errors import SteerboardError
from harness.progress import say
from harness.steering import Edit, Program

CPU_BATCH, GPU_BATCH = 256, 2048  # at most so many requests go to a worker at a time
DEATHS = 3  # for each worker, with no batch finished in between


class Pool:
    def __init__(self, loading: Loading, count: int, resources: dict[str, int]) -> None:
        self.loading, self.count, self.resources = loading, count, resources
        self.idle: list[Any] = []
        self.busy: dict[Any, Any] = {}  # what a worker will return -> the worker
        self.deaths = 0
        for _ in range(count):
            self._start()

    def generate(self, requests: Iterable[Request], on_token: OnToken | None = None) -> Iterator[Completion]:
        """Workers return whole answers, so `on_token` is never called."""
        return self._run("generate", list(requests))

    def likelihoods(self, continuations: Iterable[Continuation]) -> Iterator[Likelihood]:
        return self._run("likelihoods", list(continuations))

    def route(self, edits: Sequence[Edit], program: Program | None) -> Route:
        """The workers' route depends on the model, and on whether there is a program."""
        while True:
            while not self.idle:
                [promise], _ = ray.wait(list(self.busy))
                self._collect(promise)
            worker = self.idle.pop()
            self.busy[promise := worker.route.remote(program is not None)] = worker
            if route := self._collect(promise):
                return route

    def _run(self, call: str, jobs: Sequence[Any]) -> Iterator[Any]:
        for indices in group_by_adapter(job.adapter for job in jobs):
            yield from self._run_group(call, jobs, indices)

    def _run_group(self, call: str, jobs: Sequence[Any], indices: list[int]) -> Iterator[Any]:
        """Runs the jobs at `indices`. They have one adapter, which is sent only once."""
        # Equal prompts stay together, so that their prefixes are still shared.
        order = sorted(indices, key=lambda index: jobs[index].prompt)
        rounds = ceil(len(order) / self.count / (GPU_BATCH if "num_gpus" in self.resources else CPU_BATCH))
        size = ceil(len(order) / self.count / rounds)
        waiting = deque(order[start : start + size] for start in range(0, len(order), size))
        weights = ray.put(self._pack(jobs[order[0]].adapter, order[0]))
        running: dict[Any, list[int]] = {}
        failure: SteerboardError | None = None
        while running or (waiting and not failure):
            while waiting and self.idle and not failure:
                packed, worker = self._packed(jobs, waiting[0]), self.idle.pop()
                self.busy[promise := worker.run.remote(call, packed, weights)] = worker
                running[promise] = waiting.popleft()
            [promise], _ = ray.wait(list(self.busy))
            reply, batch = self._collect(promise), running.pop(promise, None)
            if batch and reply is None:
                waiting.appendleft(batch)
            elif batch:
                (results, error), self.deaths = reply, 0
                yield from (replace(result, index=batch[result.index]) for result in results)
                error = RowError(batch[error.index], str(error)) if isinstance(error, RowError) else error
                failure = failure or error
        if failure:
            raise failure

    def close(self) -> None:
        for worker in [*self.idle, *self.busy.values()]:
            ray.kill(worker)
        self.idle, self.busy = [], {}

    def _start(self) -> None:
        """A worker gets work only once it has loaded, so one that finds no room holds nothing up."""
        worker = ray.remote(Worker).options(**self.resources).remote()
        self.busy[worker.load.remote(self.loading, self.resources["num_cpus"])] = worker

    def _collect(self, promise: Any) -> Any:
        """A worker's reply, or None if it died."""
        worker = self.busy.pop(promise)
        self.idle.append(worker)
        try:
            reply = ray.get(promise)
        except (RayActorError, OutOfMemoryError) as error:
            ray.kill(self.idle.pop())
            self.deaths += 1
            if self.deaths >= DEATHS * self.count:
                raise SteerboardError(f"workers keep dying; finished work is stored. {error}") from None
            say("A worker died. Its work goes to the others while a new one starts.")
            return self._start()
        if isinstance(reply, SteerboardError):
            raise reply
        return reply

    def _packed(self, jobs: Sequence[Any], batch: list[int]) -> bytes:
        try:
            return self._pack([replace(jobs[index], adapter=None) for index in batch], batch[0])
        except RowError:
            for index in batch:  # finds the one to blame
                self._pack(replace(jobs[index], adapter=None), index)
            raise

    def _pack(self, value: Any, index: int) -> bytes:
        try:
            return pack(value, self.loading.plugins)
        except Exception as error:
            raise RowError(index, f"Its steering cannot be sent to a worker: {error}") from error
