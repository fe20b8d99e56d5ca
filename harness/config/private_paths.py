"""Takes the paths of this machine out of what a run publishes."""

import os
import re
from pathlib import Path
from typing import Any

_NAME = r"""[^/\\\s'":]+"""
_FOLDERS = re.compile(
    rf"(?<![\w:/.<>}}])(?:~|[A-Za-z]:)?(?:[/\\]{_NAME}(?: {_NAME}){{0,2}})+[/\\](?={_NAME})"
)


def public(value: Any, folder: Path | None = None) -> Any:
    """A JSON value in which each absolute path is made relative to `folder`, or cut to its last part."""
    if isinstance(value, dict):
        return {public(key, folder): public(item, folder) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [public(item, folder) for item in value]
    if not (isinstance(value, str) and _is_path(value)):
        return value
    path = Path(value).expanduser()
    for base in (folder, folder.resolve()) if folder else ():  # a model's path has its links resolved
        if path.is_relative_to(base):
            return path.relative_to(base).as_posix()
    return path.name


def public_text(message: str) -> str:
    """An error's message, in which each absolute path is cut to its last part."""
    return _FOLDERS.sub("", message)


def _is_path(text: str) -> bool:
    """Whether the whole text names a place on this machine. A prompt may start with a slash too."""
    start = os.path.expanduser(text.partition("{")[0])  # noqa: PTH111 (a long text is no error here)
    above = os.path.dirname(start.rstrip("/\\"))  # noqa: PTH120
    return os.path.isabs(start) and len(Path(above).parts) > 1 and os.path.isdir(above)  # noqa: PTH112, PTH117
