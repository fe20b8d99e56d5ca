"""The back end that runs in this process. It sends each row down the fastest path that runs it exactly."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeVar

from harness.engine.batched import BatchedModel
from harness.engine.compiled import can_compile, compiled_model
from harness.engine.likelihood import likelihoods
from harness.engine.linear import PackedWeights, packing_helps_prompts, use_onednn
from harness.engine.low_rank import as_edits
from harness.engine.packed import PackedModel
from harness.engine.probe import Fit, can_join_caches, max_padded_length, probe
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
from harness.engine.rows import Job, Row, with_twins
from harness.engine.scheduler import Scheduler
from harness.errors import SteerboardError
from harness.steering import Edit, LowRank, Program, adapted

Preference = Literal["auto", "nnsight"]
Result = TypeVar("Result", Completion, Likelihood)
PACKING_TOKENS = 128  # packing the weights takes as long as it saves on about so many new tokens
PACKING_SCORED_TOKENS = 4096  # or on so many given ones
COMPILING_TOKENS, COMPILING_SCORED_TOKENS = 8192, 32768  # a shorter job never waits for the compiler


class LocalBackend:
    """Each call runs the module as it is at that time. Only a row's adapter changes it, for a while."""

    def __init__(self, module: Any, stop_tokens: Iterable[int], prefer: Preference) -> None:
        self.module, self.stop_tokens, self.prefer = module, frozenset(stop_tokens), prefer
        self._probes: dict[object, Any] = {}
        self._weights = PackedWeights()
        self._may_compile = True

    def generate(self, requests: Iterable[Request], on_token: OnToken | None = None) -> Iterator[Completion]:
        rows = [Row(index, request) for index, request in enumerate(requests)]
        yield from self._with_adapters(rows, partial(self._generate, on_token))

    def likelihoods(self, continuations: Iterable[Continuation]) -> Iterator[Likelihood]:
        rows = [Row(index, given, list(given.tokens[:-1])) for index, given in enumerate(continuations)]
        yield from (Likelihood(row.index, (), True) for row in rows if not row.job.tokens)
        yield from self._with_adapters([row for row in rows if row.job.tokens], self._likelihoods)

    def route(self, edits: Sequence[Edit] = (), program: Program | None = None) -> Route:
        if self.prefer == "nnsight":
            return Route("nnsight", "the config asks for it")
        if program:
            return Route("nnsight", "the steering is an nnsight program")
        if isinstance(fit := self._fit(), str):
            return Route("batched", f"the fast engine cannot run this model: {fit}")
        return Route("fast", "it runs this model exactly")

    def _with_adapters(
        self, rows: list[Row[Job]], run: Callable[[list[Row[Job]]], Iterator[Result]]
    ) -> Iterator[Result]:
        for row in with_twins(rows):
            if not row.job.prompt:
                raise RowError(row.index, "A prompt needs at least one token.")
        rows = list(self._without_low_rank(rows))
        for numbers in group_by_adapter(row.job.adapter for row in rows):
            group = [rows[number] for number in numbers]
            adapter, unfinished = group[0].job.adapter, {row.index for row in group}
            try:
                with adapted(self.module, adapter):
                    for result in run(group):
                        unfinished.remove(result.index)
                        yield result
            except Exception as error:
                if adapter is None or isinstance(error, RowError):
                    raise
                index = min(unfinished, default=group[0].index)
                raise RowError(index, f"The adapter raised {type(error).__name__}: {error}") from error

    def _without_low_rank(self, rows: list[Row[Job]]) -> Iterator[Row[Job]]:
        """Rows whose adapters have become edits, where they can."""
        known: dict[LowRank, tuple[Edit, ...]] = {}
        for row in rows:
            adapter = row.job.adapter
            if type(adapter) is not LowRank or self._needs_nnsight(row):
                yield row
                continue
            if adapter not in known:
                try:
                    known[adapter] = as_edits(self.module, adapter)
                except SteerboardError as error:
                    raise RowError(row.index, str(error)) from None
            edits: tuple[Edit, ...] = known[adapter] + row.job.edits
            job = replace(row.job, edits=edits, adapter=None)
            yield Row(row.index, job, row.answer)

    def _generate(self, on_token: OnToken | None, rows: list[Row[Request]]) -> Iterator[Completion]:
        for path, own in self._by_path(rows).items():
            tokens = sum(row.job.decoding.max_new_tokens for row in own)
            weights = self._weights if tokens >= PACKING_TOKENS else None
            if path != "fast":
                yield from self._stock(path, weights).generate(own, self.stop_tokens, on_token)
                continue
            fit = self._fit()
            assert isinstance(fit, Fit)
            compiled = self._compiled() if tokens >= COMPILING_TOKENS else None
            model = compiled or PackedModel(self.module, weights)
            yield from Scheduler(model, fit, own, model is compiled).run(self.stop_tokens, on_token)

    def _likelihoods(self, rows: list[Row[Continuation]]) -> Iterator[Likelihood]:
        for path, own in self._by_path(rows).items():
            if path == "fast":
                tokens = sum(len(row.job.tokens) for row in own)
                packs = tokens >= PACKING_SCORED_TOKENS and packing_helps_prompts(self.module)
                compiled = self._compiled() if tokens >= COMPILING_SCORED_TOKENS else None
                model = compiled or PackedModel(self.module, self._weights if packs else None)
                yield from likelihoods(model, own)
            else:
                yield from self._stock(path).likelihoods(own)

    def _compiled(self) -> PackedModel | None:
        if not (self._may_compile and can_compile(self.module)):
            return None
        model = compiled_model(self.module, self._weights)
        self._may_compile = model is not None  # a failure takes seconds, so it is not repeated
        return model

    def _by_path(self, rows: list[Row[Job]]) -> dict[str, list[Row[Job]]]:
        fit = None if all(map(self._needs_nnsight, rows)) else self._fit()
        paths: dict[str, list[Row[Job]]] = defaultdict(list)
        for row in rows:
            length = max(each.final_length for each in with_twins([row]))
            if self._needs_nnsight(row):
                paths["nnsight"].append(row)
            elif isinstance(fit, Fit) and length <= fit.max_length:
                paths["fast"].append(row)
            else:
                paths["batched"].append(row)
        return paths

    def _needs_nnsight(self, row: Row) -> bool:
        return self.prefer == "nnsight" or row.job.program is not None

    def _fit(self) -> Fit | str:
        return self._probed(probe)

    def _probed(self, check: Callable[[Any], Any]) -> Any:
        """A probe runs again only when the module's structure has changed."""
        key = (check, self.module.dtype, self.module.device, *map(type, self.module.modules()))
        if key not in self._probes:
            self._probes[key] = check(self.module)
        return self._probes[key]

    def _stock(self, path: str, weights: PackedWeights | None = None) -> BatchedModel:
        if path == "nnsight":
            from harness.engine.plain import PlainModel  # importing nnsight takes seconds

            return PlainModel(self.module)
        model = BatchedModel(self.module, self._probed(max_padded_length))
        if weights:  # the job is long enough to prepare for
            model.can_join = self._probed(can_join_caches)
            weights.install(model.module)
        use_onednn(model.module)
        return model


def open_backend(module: Any, stop_tokens: Iterable[int], prefer: Preference = "auto") -> LocalBackend:
    return LocalBackend(module, stop_tokens, prefer)
