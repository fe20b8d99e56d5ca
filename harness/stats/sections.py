"""An analysis as plain data: the tables and plots that a report draws."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from harness.stats.intervals import Estimate


@dataclass(frozen=True)
class Series:
    """A line, a set of points or of bars, or a heatmap's row. `low` and `high` are intervals on `y`."""

    label: str
    x: Sequence[float] | Sequence[str]  # names for bars and for a heatmap's columns
    y: list[float | None]
    low: list[float | None] | None = None
    high: list[float | None] | None = None
    texts: list[str] | None = None  # written beside each point, or in each cell of a heatmap
    x_low: list[float | None] | None = None  # intervals on `x`
    x_high: list[float | None] | None = None
    marked: list[bool] | None = None  # the points to ring, such as the value that tuning chose


def series_of(label: str, x: Sequence[Any], estimates: Iterable[Estimate]) -> Series:
    estimates = list(estimates)
    y, low, high = ([estimate[part] for estimate in estimates] for part in range(3))
    return Series(label, list(x), y, low, high)


@dataclass(frozen=True)
class Panel:
    """One plot. Series with the same label share a colour across a figure's panels."""

    kind: Literal["line", "scatter", "bar", "heatmap"]
    series: list[Series]
    title: str = ""
    x_label: str = ""  # what `x` holds
    y_label: str = ""  # what `y` holds
    log_y: bool = False


@dataclass(frozen=True)
class Section:
    """An analysis as plain data. The report draws it, and writes its figure and table files."""

    name: str  # names its files
    title: str
    caption: str
    columns: list[str] = field(default_factory=list)
    rows: list[list[str | int | float | None]] = field(default_factory=list)
    panels: list[Panel] = field(default_factory=list)


def with_intervals(names: Iterable[str]) -> list[str]:
    return [f"{name}{end}" for name in names for end in ("", " low", " high")]
