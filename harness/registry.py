"""Names for methods, metrics and the other things that a config can ask for."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from harness.digests import code_digest
from harness.errors import SteerboardError, did_you_mean

Entry = TypeVar("Entry")


class Registry(Generic[Entry]):
    """The built-in entries are whatever the modules of `package` register, if one is named."""

    def __init__(self, kind: str, package: str | None = None) -> None:
        self.kind, self.package = kind, package
        self._entries: dict[str, Entry] = {}
        self._loaded = False

    def __call__(self, name: str) -> Callable[[Any], Any]:
        def register(entry: Any) -> Any:
            is_builtin = entry.__module__.startswith("harness.")
            taken: Any = (self._entries if is_builtin else self.entries).get(name, entry)
            if taken.__module__ != entry.__module__ and taken.__module__.startswith("harness."):
                raise SteerboardError(f"'{name}' is a built-in {self.kind}; give yours another name")
            if not is_builtin:
                code_digest(entry)  # now, while the files still hold the code that runs
            self._entries[name] = entry
            return entry

        return register

    @property
    def entries(self) -> dict[str, Entry]:
        if self.package and not self._loaded:
            self._loaded = True
            for module in pkgutil.iter_modules(importlib.import_module(self.package).__path__):
                importlib.import_module(f"{self.package}.{module.name}")
        return self._entries

    def find(self, name: Any) -> Entry:
        if not isinstance(name, str) or name not in self.entries:
            raise SteerboardError(
                f"unknown {self.kind} '{name}'. {did_you_mean(name, self.entries)} "
                "If it is your own, name its file under `plugins`, or with --plugin."
            )
        return self.entries[name]
