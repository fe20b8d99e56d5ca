"""Imports the code that registers a user's own methods, metrics, judges and tasks."""

import importlib
import sys
from importlib.metadata import entry_points
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType

from harness.config import resources
from harness.config.source import Source
from harness.digests import PACKAGE, closure

GROUP = "steerboard.plugins"
FILE_MODULE = "steerboard_plugin_"  # starts the name of the module that a plugin's file becomes

helper_modules: set[str] = set()  # those that plugins' files import from beside them
_folders: list[str] = []  # what this module has added to sys.path


def load_plugins(source: Source) -> None:
    """Loads the installed plugins, then the files or modules that `source` lists."""
    for entry in entry_points(group=GROUP):
        entry.load()
    names = source.data or ()
    if any(name.endswith(".py") for name in names):
        _forget_helpers()
    for index, name in enumerate(names):
        file = source.folder / name
        if name.endswith(".py") and not file.is_file():
            raise source.at(index).error(resources.missing(file))
        try:
            if name.endswith(".py"):
                _run(file.resolve())
            else:
                importlib.import_module(name)
        except Exception as error:
            raise source.at(index).error(f"{name} failed with {type(error).__name__}: {error}") from error


def _forget_helpers() -> None:
    """So that a notebook sees an edit, and a second project does not get the first one's helpers."""
    for name in list(sys.modules):
        if name.partition(".")[0] in helper_modules:
            del sys.modules[name]
    helper_modules.clear()
    sys.path[:] = [folder for folder in sys.path if folder not in _folders]
    _folders.clear()


def _run(file: Path) -> None:
    """Runs the file afresh, and lets it import the modules beside it."""
    module = ModuleType(FILE_MODULE + file.stem)
    module.__file__ = str(file)
    if str(file.parent) not in sys.path:
        _folders.append(str(file.parent))
        sys.path.append(str(file.parent))  # last, so that no file there hides a library
    for helper in closure(file, module.__name__).keys() - {file}:
        if helper.is_relative_to(file.parent) and not helper.is_relative_to(PACKAGE):
            helper_modules.add(helper.relative_to(file.parent).parts[0].removesuffix(".py"))
            # Python's compiled copy misses an edit that keeps the size and falls in the same second.
            Path(cache_from_source(helper)).unlink(missing_ok=True)
    importlib.invalidate_caches()
    sys.modules[module.__name__] = module
    exec(compile(file.read_bytes(), file, "exec"), module.__dict__)
