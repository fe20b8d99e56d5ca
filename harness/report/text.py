"""Turns names and numbers into text that is safe to show."""

import json
import re
from collections.abc import Iterable
from dataclasses import is_dataclass
from typing import Any

DASH = "\N{EN DASH}"  # stands for a missing value, and between the ends of a range


def file_names(names: Iterable[str]) -> list[str]:
    """A distinct, harmless file name for each, on case-blind file systems too."""
    taken: dict[str, None] = {}
    for name in names:
        stem = candidate = re.sub(r"[^a-z0-9_]+", "-", name.lower())[:100].strip("-") or "unnamed"
        copies = 1
        while candidate in taken:
            copies += 1
            candidate = f"{stem}-{copies}"
        taken[candidate] = None
    return list(taken)


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, in which NaN and infinity are null."""
    try:
        return json.dumps(value, indent=indent, default=_plain, allow_nan=False)
    except ValueError:
        finite = json.loads(json.dumps(value, default=_plain), parse_constant=lambda _: None)
        return json.dumps(finite, indent=indent)


def _plain(value: Any) -> Any:
    return vars(value) if is_dataclass(value) else value.tolist()  # NumPy's numbers and arrays
