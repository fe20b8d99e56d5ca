"""The one table model that every format renders, and its cells."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import ceil, isfinite, log10
from textwrap import TextWrapper
from typing import Any

from harness.stats import Estimate
from harness.stats.sections import Section

HEADING = 12  # characters, as wide as an interval
WRAPPER = TextWrapper(HEADING, break_long_words=False, break_on_hyphens=False)
MISSING = "\N{EN DASH}"
TIE = "\N{DAGGER}"


@dataclass(frozen=True)
class Cell:
    text: str
    details: tuple[str, ...] = ()  # small print under the text
    value: float | None = None  # to sort by
    best: bool = False
    tied: bool = False  # shares rank 1
    answers: dict[str, str] = field(default_factory=dict)  # the filter that finds the answers behind it


@dataclass(frozen=True)
class Table:
    title: str
    header: list[Cell]
    rows: list[list[Cell]]  # a row's first cell names it
    caption: str = ""

    def is_numeric(self, column: int) -> bool:
        return column > 0 and all(
            row[column].value is not None or row[column].text == MISSING for row in self.rows
        )

    def folded_header(self) -> list[Cell]:
        """For a fixed width: the end of a long heading moves down to the small print."""
        folded = []
        for cell in self.header:
            parts = re.split("(?<=/)", cell.text, maxsplit=1) if len(cell.text) > HEADING else [cell.text]
            first, *rest = [line for part in parts for line in WRAPPER.wrap(part)] or [""]
            folded.append(Cell(first, (*rest, *cell.details)))
        return folded

    def split(self, widths: list[int], room: int) -> list[list[int]]:
        """The columns in as few groups as fit the room, evened out, each led by the first column."""
        return min((list(self._filled(widths, width)) for width in range(room + 1)), key=len)

    def _filled(self, widths: list[int], room: int) -> Iterator[list[int]]:
        group = [0]
        for column in range(1, len(self.header)):
            if len(group) > 1 and sum(widths[each] for each in [*group, column]) > room:
                yield group
                group = [0]
            group.append(column)
        yield group


def digits_for(estimates: Iterable[Estimate]) -> int:
    """Enough decimals that no interval looks like a point."""
    widths = [high - low for _, low, high in estimates if low is not None and high is not None and high > low]
    return min(max(2, ceil(log10(2 / min(widths, default=1)))), 6)


def estimate_cell(estimate: Estimate, digits: int, signed: bool = False) -> Cell:
    mean, low, high = estimate
    if mean is None:
        return Cell(MISSING)
    details = () if low is None or high is None else (f"[{low:z.{digits}f}, {high:z.{digits}f}]",)
    return Cell(f"{mean:{'+' if signed else ''}z.{digits}f}", details, mean)


def plain_cell(value: str | float | None) -> Cell:
    if isinstance(value, str):
        return Cell(value)
    if value is None or not isfinite(value):
        return Cell(MISSING)
    return Cell(f"{value:.0f}" if value == int(value) or abs(value) >= 1000 else f"{value:z.3g}", value=value)


def strength_cell(settings: Iterable[dict[str, Any]]) -> Cell:
    """The strengths used over the concepts: the one value, or their range. The usual unit goes unsaid."""
    settings = list(settings)
    used = [value for each in settings for value in _strengths(each)]
    if not used:
        return Cell(MISSING)
    ends = dict.fromkeys(plain_cell(end).text for end in (min(used), max(used)))
    given = [each.get("unit") for each in settings]
    units = {unit for each in given for unit in (each if isinstance(each, list) else [each]) if unit}
    named = () if units <= {"norm"} else (", ".join(sorted(map(str, units))),)
    return Cell(" to ".join(ends), value=min(used), details=named)


def section_table(section: Section) -> Table:
    rows = [[plain_cell(value) for value in row] for row in section.rows]
    return Table(section.title, [Cell(name) for name in section.columns], rows, section.caption)


def _strengths(settings: dict[str, Any]) -> list[float]:
    given = [v for key, v in settings.items() if "strength" in key and "absolute_strength" not in key]
    return list(_numbers(given)) or list(_numbers(settings.get("absolute_strength")))


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, int | float):
        yield value
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _numbers(each)
