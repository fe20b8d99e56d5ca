"""One model within a run. It loads only when something is missing from the store."""

from __future__ import annotations

import errno
import sqlite3
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.config.models import ModelSpec, layer_index
from harness.config.schema import Config
from harness.errors import SteerboardError
from harness.progress import say
from harness.runner.fitting import Fitter
from harness.runner.grading import Grader
from harness.store import Store, key_of

if TYPE_CHECKING:
    from harness.cluster.cluster import Cluster
    from harness.cluster.pool import Pool
    from harness.engine.request import Completion, Continuation, Likelihood, OnToken, Request
    from harness.model.model import Model
    from harness.runner.plan import Plan
    from harness.steering import Adapter


class Workbench:
    def __init__(
        self,
        plan: Plan,
        spec: ModelSpec,
        store: Store,
        loaded: Model | None = None,
        cluster: Cluster | None = None,
    ) -> None:
        self.plan, self.spec, self.store, self._loaded, self.cluster = plan, spec, store, loaded, cluster
        self.config: Config = plan.config
        self.fitter, self.grader = Fitter(self), Grader(store)
        self.failed: dict[str, str] = {}  # row -> why
        self.places: set[tuple[int, str]] = set()  # every activation that a row reads

    @cached_property
    def pinned(self) -> dict[str, Any]:
        """The revision and dtype of the folder's first run, so that a resumed run mixes no models."""
        from_files = [self._content(name) for name in (self.spec.name, self.spec.adapter) if name]

        def describe() -> dict[str, Any]:
            from harness.model.loading import describe

            return describe(self.spec)

        if self._loaded:
            return self._loaded.describe()
        key = key_of("model", from_files, self.spec.revision, self.spec.dtype)
        return {**self.store.remember(key, describe), "source": from_files}

    @cached_property
    def identity(self) -> str:
        """All that the model's outputs depend on, besides their inputs."""
        template = self.spec.chat_template and self.store.fingerprint(self.spec.chat_template)
        return key_of(self.pinned, template, self.spec.chat_template_args, self.config.system_prompt)

    @property
    def gpu_key(self) -> str:
        """Where the name of the model's GPU is kept, so that the report of a stored run gives it too."""
        return key_of("gpu", self.identity)

    @cached_property
    def model(self) -> Model:
        from harness.model.loading import load_model

        for judge in filter(None, (self.plan.judge, self.plan.auditor)):
            for scorer in judge.scorers:
                scorer.prepare()
        settings = (self.config.system_prompt, self.config.seed, self.pinned["adapter_revision"])
        model = self._loaded or load_model(self._pinned_spec(), *settings)
        if model.gpu:
            self.store.put(self.gpu_key, model.gpu)
        model.places, model.default_layer = self.places, self.spec.layer
        model.remember = lambda key, compute: self.store.remember_weights(key_of(self.identity, key), compute)
        for task in self.plan.tasks.values():  # a prompt that cannot fit is refused before long work
            room = self.config.generation.updated(task.generation).max_new_tokens
            for item in sorted((*task.tune, *task.eval), key=lambda item: -len(repr(item)))[:20]:
                model.prompt(item, room=room)
        return model

    @property
    def is_loaded(self) -> bool:
        return "model" in vars(self)

    @cached_property
    def backend(self) -> Any:
        from harness.engine.backend import open_backend

        return open_backend(self.model.module, self.model.stop_tokens, self.config.backend)

    @cached_property
    def pool(self) -> Pool:
        from harness.cluster.worker import Loading

        assert self.cluster
        settings = (self.pinned["adapter_revision"], self.config.backend, self.config.plugins)
        return self.cluster.pool(Loading(self._pinned_spec(), *settings))

    def layer(self, index: int | None) -> int:
        return layer_index(self.spec.layer if index is None else index, self.pinned["depth"])

    def generate(
        self, requests: Sequence[Request], adapter: Adapter | None = None, on_token: OnToken | None = None
    ) -> Iterator[Completion]:
        return self._run("generate", requests, adapter, on_token)

    def likelihoods(
        self, texts: Sequence[Continuation], adapter: Adapter | None = None
    ) -> Iterator[Likelihood]:
        return self._run("likelihoods", texts, adapter)

    @contextmanager
    def guard(self, *rows: str) -> Iterator[None]:
        """A method's fault fails its own rows, and the others go on."""
        try:
            yield
        except Exception as error:
            if isinstance(error, sqlite3.Error) or getattr(error, "errno", None) in (
                errno.ENOSPC,
                errno.EFBIG,
            ):
                raise
            where = traceback.extract_tb(error.__traceback__)[-1]
            raised = f"{type(error).__name__}: {error} ({Path(where.filename).name}:{where.lineno})"
            for row in rows:
                self.fail(row, str(error) if isinstance(error, SteerboardError) else raised)

    def fail(self, row: str, reason: str) -> None:
        if row not in self.failed:
            self.failed[row] = reason
            say(f"The row '{row}' failed: {reason}")

    def _run(self, call: str, jobs: Sequence[Any], adapter: Adapter | None, *arguments: Any) -> Iterator[Any]:
        backend = self.pool if self.cluster else self.backend
        yield from getattr(backend, call)([replace(job, adapter=adapter) for job in jobs], *arguments)

    def _pinned_spec(self) -> ModelSpec:
        return self.spec.model_copy(update={key: self.pinned[key] for key in ("revision", "dtype")})

    def _content(self, name: str) -> str:
        return self.store.fingerprint(Path(name)) if Path(name).is_absolute() else name
