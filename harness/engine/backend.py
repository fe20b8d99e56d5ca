"""The back end that runs in this process. It sends each row down the fastest path that runs it exactly."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from harness.engine.likelihood import likelihoods
from harness.engine.linear import PackedWeights
from harness.engine.packed import PackedModel
from harness.engine.probe import Fit, probe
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
from harness.engine.rows import Job, Row
from harness.engine.scheduler import Scheduler
from harness.steering import Edit, Program, adapted

if TYPE_CHECKING:
    from harness.engine.plain import PlainModel

Preference = Literal["auto", "nnsight"]
Result = TypeVar("Result", Completion, Likelihood)
PACKING_TOKENS = 128  # packing the weights takes as long as it saves on about so many new tokens


class LocalBackend:
    """Each call runs the module as it is at that time. Only a row's adapter changes it, for a while."""

    def __init__(self, module: Any, stop_tokens: Iterable[int], prefer: Preference) -> None:
        self.module, self.stop_tokens, self.prefer = module, frozenset(stop_tokens), prefer
        self._fits: dict[object, Fit | str] = {}
        self._weights = PackedWeights()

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
        if any(edit.module for edit in edits):
            return Route("nnsight", "an edit acts inside a block")
        if isinstance(fit := self._fit(), str):
            return Route("nnsight", f"the fast engine cannot run this model: {fit}")
        return Route("fast", "it runs this model exactly")

    def _with_adapters(
        self, rows: list[Row[Job]], run: Callable[[list[Row[Job]]], Iterator[Result]]
    ) -> Iterator[Result]:
        for row in rows:
            if not row.job.prompt:
                raise RowError(row.index, "A prompt needs at least one token.")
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

    def _generate(self, on_token: OnToken | None, rows: list[Row[Request]]) -> Iterator[Completion]:
        paths = self._by_path(rows)
        if fast := paths["fast"]:
            fit = self._fit()
            assert isinstance(fit, Fit)
            worth_packing = sum(row.job.decoding.max_new_tokens for row in fast) >= PACKING_TOKENS
            packed = PackedModel(self.module, self._weights if worth_packing else None)
            yield from Scheduler(packed, fit.page_bytes, fast).run(self.stop_tokens, on_token)
        if plain := paths["nnsight"]:
            model = self._plain()
            yield from (model.generate(row, self.stop_tokens, on_token) for row in plain)

    def _likelihoods(self, rows: list[Row[Continuation]]) -> Iterator[Likelihood]:
        paths = self._by_path(rows)
        if fast := paths["fast"]:
            yield from likelihoods(PackedModel(self.module), fast)
        if plain := paths["nnsight"]:
            yield from map(self._plain().likelihood, plain)

    def _by_path(self, rows: list[Row[Job]]) -> dict[str, list[Row[Job]]]:
        fit = None if self.prefer == "nnsight" else self._fit()
        paths: dict[str, list[Row[Job]]] = defaultdict(list)
        for row in rows:
            paths["fast" if isinstance(fit, Fit) and _packable(row, fit) else "nnsight"].append(row)
        return paths

    def _fit(self) -> Fit | str:
        structure = (self.module.dtype, self.module.device, *map(type, self.module.modules()))
        if structure not in self._fits:
            self._fits[structure] = probe(self.module)
        return self._fits[structure]

    def _plain(self) -> "PlainModel":
        from harness.engine.plain import PlainModel  # importing nnsight takes seconds

        return PlainModel(self.module)


def _packable(row: Row, fit: Fit) -> bool:
    job, length = row.job, row.length
    if isinstance(job, Request):
        length += job.decoding.max_new_tokens
    return length <= fit.max_length and not job.program and not any(edit.module for edit in job.edits)


def open_backend(module: Any, stop_tokens: Iterable[int], prefer: Preference = "auto") -> LocalBackend:
    return LocalBackend(module, stop_tokens, prefer)
