"""One worker, and how steerings reach it."""

import io
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from ray import cloudpickle

from harness.config.models import ModelSpec
from harness.config.plugins import FILE_MODULE, helper_modules
from harness.engine.backend import Preference, open_backend
from harness.engine.request import Route
from harness.errors import SteerboardError
from harness.model.loading import load_model


@dataclass(frozen=True)
class Loading:
    spec: ModelSpec  # with its revision and dtype pinned
    adapter_revision: str | None
    backend: Preference
    plugins: tuple[str, ...]
    stop_tokens: frozenset[int]  # they depend on the chat template, which a worker does not read


class Worker:
    """A SteerboardError is returned, not raised, so that Ray neither wraps nor prints it."""

    def load(self, loading: Loading, threads: int) -> SteerboardError | None:
        if threads:
            torch.set_num_threads(threads)
        # Ray shows a worker only its own GPUs, and prompts arrive as tokens.
        device = "cpu" if loading.spec.device == "cpu" else "auto"
        spec = loading.spec.model_copy(update={"device": device, "chat_template": None})
        try:
            self.model = load_model(spec, adapter_revision=loading.adapter_revision)
        except SteerboardError as error:
            return SteerboardError(f"on a worker: {error}")
        self.backend = open_backend(self.model.module, loading.stop_tokens, loading.backend)
        return None

    def run(self, call: str, jobs: bytes, adapter: bytes) -> tuple[list[Any], SteerboardError | None]:
        """The results so far, and what ended them early."""
        shared = self._unpack(adapter)
        whole = [replace(job, adapter=shared) for job in self._unpack(jobs)]
        results: list[Any] = []
        try:
            results.extend(getattr(self.backend, call)(whole))
        except SteerboardError as error:
            return results, error
        return results, None

    def route(self, has_program: bool) -> Route:
        return self.backend.route((), _idle_program if has_program else None)

    def _unpack(self, packed: bytes) -> Any:
        # Like any Ray task, this is code from the run's own process, and never from a file.
        return torch.load(io.BytesIO(packed), map_location=self.model.device, weights_only=False)


def _idle_program(model: Any, prompt_length: int) -> Callable[[int], None]:
    return lambda step: None


def pack(value: Any, plugins: Iterable[str]) -> bytes:
    """Plugins' code travels too, and tensors can land on the worker's device."""
    for name, module in list(sys.modules.items()):
        if name.startswith(FILE_MODULE) or name in plugins or name.partition(".")[0] in helper_modules:
            cloudpickle.register_pickle_by_value(module)
    torch.save(value, packed := io.BytesIO(), pickle_module=cloudpickle)
    return packed.getvalue()
