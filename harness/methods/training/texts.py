"""A training text, as tokens."""

from collections.abc import Sequence
from typing import NamedTuple

from harness.steering import Edit


class Text(NamedTuple):
    prompt: tuple[int, ...]
    answer: tuple[int, ...]


class EditedText(NamedTuple):
    text: Text
    edits: Sequence[Edit] = ()
