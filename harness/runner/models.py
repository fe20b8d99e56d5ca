"""A model of the config. Its weights load only when something is missing from the store."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.config.models import ModelSpec, layer_index
from harness.config.schema import Config
from harness.engine.request import Backend
from harness.runner import keys
from harness.store import Store

if TYPE_CHECKING:
    from harness.cluster.cluster import Cluster
    from harness.model.model import Model


@dataclass(eq=False)
class LazyModel:
    spec: ModelSpec
    config: Config
    store: Store
    lent: Model | None = None  # a model that the user loaded, to use in place of the spec's
    cluster: Cluster | None = None
    places: set[tuple[int, str]] = field(default_factory=set)  # that rows read, so one pass serves them all
    # Checks that are wasted on a stored run, and must come before long work in any other.
    before_loading: Callable[[], None] = lambda: None
    after_loading: Callable[[Model], None] = lambda model: None

    @cached_property
    def pinned(self) -> dict[str, Any]:
        """The revision and dtype of the folder's first run, so that a resumed run mixes no models."""
        if self.lent:
            return self.lent.describe()

        def describe() -> dict[str, Any]:
            from harness.model.loading import describe

            return describe(self.spec)

        sources = [self._content(name) for name in (self.spec.name, self.spec.adapter) if name]
        return {**self.store.remember(keys.pinned(sources, self.spec), describe), "source": sources}

    @cached_property
    def template(self) -> str | None:
        """A hash of the chat template that the config gives, if it gives one."""
        return self.store.fingerprint(self.spec.chat_template) if self.spec.chat_template else None

    @cached_property
    def key(self) -> str:
        def chat_traits() -> dict[str, Any]:
            from harness.model.loading import chat_traits

            return self.lent.chat.traits if self.lent else chat_traits(self._pinned_spec())

        traits = self.store.remember(keys.chat_traits(self.pinned, self.template, self.spec), chat_traits)
        backend = None if self.config.backend == "auto" else self.config.backend
        system_prompt = self.config.system_prompt
        return keys.model(self.pinned, self.template, self.spec, system_prompt, chat=traits, backend=backend)

    @cached_property
    def loaded(self) -> Model:
        from harness.model.loading import load_model

        self.before_loading()
        settings = (self.config.system_prompt, self.config.seed, self.pinned["adapter_revision"])
        model = self.lent or load_model(self._pinned_spec(), *settings)
        key, store = self.key, self.store
        model.places, model.default_layer = self.places, self.spec.layer
        model.remember = lambda what, compute: store.remember_weights(keys.of_model(key, what), compute)
        if model.gpu:
            store.put(keys.of_model(key, "gpu"), model.gpu)
        self.after_loading(model)
        return model

    @cached_property
    def backend(self) -> Backend:
        if self.cluster:
            from harness.cluster.worker import Loading

            settings = (self.pinned["adapter_revision"], self.config.backend, self.config.plugins)
            return self.cluster.pool(Loading(self._pinned_spec(), *settings, self.loaded.stop_tokens))
        from harness.engine.backend import open_backend

        return open_backend(self.loaded.module, self.loaded.stop_tokens, self.config.backend)

    @property
    def is_loaded(self) -> bool:
        return "loaded" in vars(self)

    @property
    def gpu(self) -> str | None:
        """The GPU that the stored answers came from, if any."""
        return self.store.get(keys.of_model(self.key, "gpu"))

    def layer(self, index: int | None) -> int:
        """A layer as a number from 0. None gives the default."""
        return layer_index(self.spec.layer if index is None else index, self.pinned["depth"])

    def _pinned_spec(self) -> ModelSpec:
        return self.spec.model_copy(update={key: self.pinned[key] for key in ("revision", "dtype")})

    def _content(self, name: str) -> str:
        return self.store.fingerprint(Path(name)) if Path(name).is_absolute() else name
