"""A YAML document that remembers its lines, so that every mistake can name one."""

import os
import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from harness.config import resources
from harness.config.utf8 import read_utf8
from harness.errors import SteerboardError, did_you_mean

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 200_000  # counted with every alias written out

Settings = TypeVar("Settings", bound=BaseModel)


class _Loader(yaml.SafeLoader):
    """Reads plain scalars as people mean them: `no`, `007` and `2024-01-01` are text; `1e-3` is a number."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012


for _tag, _pattern in {
    "bool": r"true|True|TRUE|false|False|FALSE",
    "null": r"~|null|Null|NULL|",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


@dataclass(frozen=True)
class Source:
    """A value within a config, and where it came from."""

    data: Any
    file: Path | None = None  # None for a config given as a dictionary
    node: yaml.Node | None = None
    line: int | None = None
    keys: tuple[Hashable, ...] = ()

    def __post_init__(self) -> None:
        if self.file is None and not self.keys:
            object.__setattr__(self, "data", _with_lists(self.data))

    @classmethod
    def read(cls, file: Path) -> "Source":
        if not file.is_file():
            raise SteerboardError(resources.missing(file))
        if file.stat().st_size > MAX_BYTES:
            raise SteerboardError(f"{file}: a YAML file may have at most {MAX_BYTES:,} bytes")
        text = read_utf8(file)
        try:
            loader = _Loader(text)
            node = loader.get_single_node()
            if node is None:
                raise SteerboardError(f"{file}: the file is empty")
            _check_shape(node)
            return cls(loader.construct_document(node), file, node, node.start_mark.line + 1)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            context = f"{error.context}, " if error.context else ""
            typed = text.split("\n")[line - 1 : line]
            unseen = ". The line has a no-break space" if "\N{NBSP}" in "".join(typed) else ""
            raise SteerboardError(f"{file}:{line}: {context}{error.problem}{unseen}") from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise SteerboardError(
                f"{file}:{line}: YAML does not allow the control character U+{error.character:04X}"
            ) from None
        except RecursionError:
            raise SteerboardError(f"{file}: nesting is limited to {MAX_DEPTH} levels") from None

    @property
    def folder(self) -> Path:
        return self.file.absolute().parent if self.file else Path.cwd()

    def at(self, *keys: Hashable) -> "Source":
        """The value below this one. A key that is not there keeps the nearest line, and None as data."""
        if not keys:
            return self
        key, data, node, line = keys[0], None, None, self.line
        if isinstance(self.data, dict):
            data = self.data.get(key)
        elif isinstance(self.data, list) and isinstance(key, int) and key < len(self.data):
            data = self.data[key]
        if isinstance(self.node, yaml.MappingNode):
            for name, value in self.node.value:
                if name.value == str(key):
                    node, line = value, name.start_mark.line + 1
        elif isinstance(self.node, yaml.SequenceNode) and isinstance(key, int) and key < len(self.node.value):
            node = self.node.value[key]
            line = node.start_mark.line + 1
        return Source(data, self.file, node, line, (*self.keys, key)).at(*keys[1:])

    def named_files(self) -> list[Path]:
        """The files that this value names, at any depth."""
        if isinstance(self.data, dict | list):
            inner = self.data.values() if isinstance(self.data, dict) else self.data
            return [file for item in inner for file in self.holding(item).named_files()]
        file = self.folder / os.path.expanduser(str(self.data))  # noqa: PTH111
        return [file] if os.path.isfile(file) else []  # noqa: PTH113 (a long text is no error here)

    def holding(self, data: Any) -> "Source":
        """This place in the file, with a value that a default supplied."""
        return replace(self, data=data)

    def error(self, message: object) -> SteerboardError:
        place = f"{self.file}:{self.line}" if self.file else "config"
        return SteerboardError(": ".join(filter(None, [place, ".".join(map(str, self.keys)), str(message)])))

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """An error inside gets this place's file, line and keys."""
        try:
            yield
        except SteerboardError as error:
            raise self.error(error) from None

    def parse(self, settings: type[Settings], data: Any = None) -> Settings:
        """Checks this value, or `data` made from it, against a settings class."""
        data = self.data if data is None else data
        try:
            return settings.model_validate({} if data is None else data, context={"folder": self.folder})
        except ValidationError as failure:
            raise self._explain(failure) from None

    def _explain(self, failure: ValidationError) -> SteerboardError:
        # A union reports each of its members; the one that got furthest is what the user meant.
        error = max(failure.errors(), key=lambda e: (e["type"] == "problem", len(e["loc"])))
        context, message = error.get("ctx", {}), error["msg"].removeprefix("Value error, ")
        place = self
        for key in (*error["loc"], *context.get("keys", ())):
            is_union_member = place.at(key).data is None and isinstance(key, str)
            if not is_union_member or (isinstance(place.data, dict) and key in place.data):
                place = place.at(key)
        if error["type"] == "missing":
            message = f"'{error['loc'][-1]}' is required"
        elif error["type"] == "literal_error":
            known = re.findall(r"'([^']*)'", context["expected"])
            message = f"unknown value {error['input']!r}. {did_you_mean(error['input'], known)}"
        elif error["type"] in ("model_type", "dict_type"):
            message = f"expected keys with values, such as {{name: value}}, not {error['input']!r:.60}"
        elif error["type"] not in ("problem", "value_error"):
            message = f"{message[0].lower()}{message[1:]}, not {error['input']!r:.60}"
        return place.error(message)


def _with_lists(value: Any) -> Any:
    """A config written in Python may have a tuple wherever YAML has a list."""
    if isinstance(value, dict):
        return {key: _with_lists(item) for key, item in value.items()}
    return [_with_lists(item) for item in value] if isinstance(value, list | tuple) else value


def _check_shape(root: yaml.Node) -> None:
    """Refuses duplicate keys, and documents that are too deep or that aliases make too large."""
    waiting, count = [(root, 0)], 0
    while waiting:
        node, depth = waiting.pop()
        count += 1
        if depth > MAX_DEPTH or count > MAX_VALUES:
            limits = f"a config may have {MAX_DEPTH} levels and {MAX_VALUES:,} values, aliases written out"
            raise yaml.MarkedYAMLError(problem=limits, problem_mark=node.start_mark)
        if isinstance(node, yaml.SequenceNode):
            waiting += [(child, depth + 1) for child in node.value]
        elif isinstance(node, yaml.MappingNode):
            lines: dict[str, int] = {}
            for key, child in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    message = "a key must be plain text. Put quotes around a value that starts with {{"
                    raise yaml.MarkedYAMLError(problem=message, problem_mark=key.start_mark)
                if key.value in lines:
                    message = f"duplicate key '{key.value}', first set on line {lines[key.value]}"
                    raise yaml.MarkedYAMLError(problem=message, problem_mark=key.start_mark)
                lines[key.value] = key.start_mark.line + 1
                waiting.append((child, depth + 1))
