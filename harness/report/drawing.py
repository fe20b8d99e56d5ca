"""Draws panels with matplotlib, in one colour-blind-safe style."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from math import ceil
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter
from matplotlib.transforms import offset_copy

from harness.escaping import one_line
from harness.stats.sections import Panel, Section, Series

# Okabe and Ito's palette. Markers differ too, so that a figure survives grey print.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#333333")
MARKERS = "osD^vPX*"
INK = "#24292f"
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "font.family": "sans-serif",
    "text.color": INK,
    "text.parse_math": False,  # a dollar sign in a name is a dollar sign
    "text.usetex": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titley": 1.0,
    "grid.color": "#e6e9ed",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "svg.fonttype": "none",
    "svg.hashsalt": "steerboard",  # the same figure is the same bytes
    "pdf.fonttype": 42,
}
UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}
ACROSS = 3  # panels in a row
MOST_TEXTS = 16  # more labels than this would hide the line or the cells


def render(
    section: Section, panels: Sequence[Panel], formats: Sequence[str], unfinished: bool = False
) -> list[bytes]:
    """Some of the section's panels as one figure, in each format."""
    labels = list(dict.fromkeys(s.label for p in section.panels if p.kind != "heatmap" for s in p.series))
    across = min(len(panels), ACROSS)
    down = ceil(len(panels) / across)
    width, height = np.max([_size(panel) for panel in panels], axis=0)
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(across * width, down * height), layout="tight")
        for place, panel in enumerate(panels, 1):
            _draw(figure.add_subplot(down, across, place), panel, labels)
        if unfinished:
            figure.suptitle("Unfinished run", x=0.99, ha="right", color=COLOURS[5])
        files = [io.BytesIO() for _ in formats]
        for file, kind in zip(files, formats, strict=True):
            # A tight box grows to hold long names, and a clear ground lets a dark page show through.
            figure.savefig(
                file,
                format=kind,
                dpi=160,
                metadata=UNDATED[kind],
                bbox_inches="tight",
                transparent=kind == "svg",
            )
    return [file.getvalue() for file in files]


def _size(panel: Panel) -> tuple[float, float]:
    names = len(_categories(panel))
    if panel.kind == "bar":
        return 4.2, min(30, 1.1 + names * (0.14 + 0.14 * len(panel.series)) + _legend_height(panel))
    if panel.kind == "heatmap":
        width, height = np.clip([1.2 + 0.55 * names, 1.5 + 0.3 * len(panel.series)], [4.2, 2.4], 10).tolist()
        return width, height
    return 4.2, 3.2 + _legend_height(panel)


def _legend_height(panel: Panel) -> float:
    return 0.18 * ceil(len(panel.series) / _legend_columns(panel)) if len(panel.series) > 1 else 0


def _legend_columns(panel: Panel) -> int:
    return 2 if all(len(series.label) <= 18 for series in panel.series) else 1


def _categories(panel: Panel) -> list[Any]:
    return list(dict.fromkeys(x for series in panel.series for x in series.x))


def _label(text: object, width: int = 26) -> str:
    return textwrap.fill(one_line(str(text)), width, max_lines=4, placeholder="...", break_on_hyphens=False)


def _draw(axes: Any, panel: Panel, labels: list[str]) -> None:
    axes.set_title(_label(panel.title, 40), loc="left")
    x_label, y_label = (
        (panel.y_label, panel.x_label) if panel.kind == "bar" else (panel.x_label, panel.y_label)
    )
    axes.set(xlabel=_label(x_label, 45), ylabel=_label(y_label, 35))
    if panel.kind == "heatmap":
        return _heatmap(axes, panel)
    draw = _bars if panel.kind == "bar" else _points
    handles = [draw(axes, panel, place, labels.index(s.label)) for place, s in enumerate(panel.series)]
    if panel.log_y:
        axes.set(**{"xscale" if panel.kind == "bar" else "yscale": "log"})
        axis = axes.xaxis if panel.kind == "bar" else axes.yaxis
        axis.set(major_formatter=LogFormatter(), minor_formatter=LogFormatter())  # the default needs maths
    if len(labels) > 1 or (panel.kind == "line" and any(s.texts for s in panel.series)):
        names = [_label(series.label, 48) for series in panel.series]
        below = offset_copy(axes.transAxes, axes.figure, y=-0.42 if x_label else -0.22)  # inches
        axes.legend(
            handles,
            names,
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            bbox_transform=below,
            ncols=_legend_columns(panel),
        )


def _values(series: Series) -> np.ndarray:
    ends = [series.y if end is None else end for end in (series.low, series.high)]
    return np.array([series.y, *ends], dtype=float)


def _bars(axes: Any, panel: Panel, place: int, style: int) -> Any:
    series, names, height = panel.series[place], _categories(panel), 0.72 / len(panel.series)
    rows = np.array([names.index(x) for x in series.x]) + (place + 0.5) * height - 0.36
    y, low, high = _values(series)
    bars = axes.barh(rows, y, height * 0.92, color=COLOURS[style % len(COLOURS)], alpha=0.75)
    axes.hlines(rows, low, high, color=INK, linewidth=1.2)
    axes.plot(y, rows, "o", color=INK, markersize=3, clip_on=False)  # a mean of 0 has no bar
    axes.set_yticks(range(len(names)), [_label(name) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.locator_params(axis="x", nbins=4)
    axes.grid(True, axis="x")
    return bars


def _points(axes: Any, panel: Panel, place: int, style: int) -> Any:
    series, colour = panel.series[place], COLOURS[style % len(COLOURS)]
    x = [_label(each) if isinstance(each, str) else each for each in series.x]
    y, low, high = _values(series)
    joined = panel.kind == "line"
    marker = "" if joined and len(x) > 40 else MARKERS[style % len(MARKERS)]
    (line,) = axes.plot(
        x, y, "-" if joined else "", color=colour, marker=marker, markersize=4, lw=1.5 * joined
    )
    if series.x_low is not None:
        left, right = np.array([series.x_low, series.x_high], dtype=float)
        axes.hlines(y, left, right, color=colour, linewidth=1, alpha=0.4)
        axes.vlines(x, low, high, color=colour, linewidth=1, alpha=0.4)
    elif series.low is not None and joined:
        axes.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
    elif series.low is not None:
        axes.vlines(x, low, high, color=colour, linewidth=1)
    for ringed in np.flatnonzero(series.marked or []):
        axes.plot([x[ringed]], [y[ringed]], "o", markersize=11, markerfacecolor="none", markeredgecolor=INK)
    step = ceil(len(x) * len(panel.series) / MOST_TEXTS) or 1
    for point, text in list(zip(zip(x, y, strict=True), series.texts or (), strict=False))[::step]:
        axes.annotate(_label(text), point, (4, 4), textcoords="offset points", fontsize=7, color=colour)
    if x and not isinstance(x[0], str):
        axes.locator_params(axis="x", integer=all(float(each).is_integer() for each in _categories(panel)))
    axes.margins(0.08)
    axes.grid(True)
    return line


def _heatmap(axes: Any, panel: Panel) -> None:
    values = np.array([series.y for series in panel.series], dtype=float)
    known = values[np.isfinite(values)]
    reach, signed = float(abs(known).max(initial=0)) or 1.0, bool((known < 0).any()) or not known.any()
    mesh = axes.pcolormesh(values, cmap="RdBu" if signed else "Blues", vmin=-reach * signed, vmax=reach)
    for axis, names in ((axes.xaxis, panel.series[0].x), (axes.yaxis, [s.label for s in panel.series])):
        step = ceil(len(names) / 40)
        axis.set_ticks(np.arange(0, len(names), step) + 0.5, [_label(name) for name in names[::step]])
    axes.tick_params(length=0)
    axes.tick_params(axis="x", labelrotation=35, labelrotation_mode="xtick")
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    if max(values.shape) > MOST_TEXTS:
        axes.figure.colorbar(mesh, ax=axes)
        return
    for (row, column), value in np.ndenumerate(values):
        if np.isfinite(value):
            texts = panel.series[row].texts
            text = texts[column] if texts else f"{value:z.2f}"
            colour = "white" if abs(value) > 0.6 * reach else INK
            axes.text(column + 0.5, row + 0.5, _label(text), ha="center", va="center", color=colour, size=8)
