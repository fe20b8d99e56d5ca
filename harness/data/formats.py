"""One reader per file format. Each yields (place, record), from which `tables` picks the columns."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

from harness.config.utf8 import read_utf8
from harness.errors import SteerboardError

MAX_BYTES = 250_000_000
MAX_ROWS = 250_000
MAX_LINES = 10_000_000
HEADER_WITHIN = 20  # rows; titles and notes may stand above the header

Records = Iterator[tuple[str, Any]]
Grid = Iterable[tuple[int, list[str]]]  # rows of cells, with their line numbers
IsHeader = Callable[[list[str]], bool]

_NO_SEPARATOR = "\0"
_NOT_BLANK = re.compile(r"[^\s\ufeff]")
_LINE = re.compile(r".*\n|.+")
_FENCED = re.compile(r"\s*```\w*(\n.*\n)```", re.DOTALL)
csv.field_size_limit(MAX_BYTES)


def read_text(path: Path) -> str:
    text = read_utf8(path)
    if text.count("\n") > MAX_LINES:
        raise SteerboardError(f"{path}: a data file may have at most {MAX_LINES:,} lines")
    fenced = _FENCED.fullmatch(text.rstrip())  # pasted from a chat
    return fenced[1] if fenced else text


def read_lines(path: Path, text: str) -> Records:
    for number, line in enumerate(_LINE.finditer(text), 1):
        yield f"{path}:{number}", line[0].lstrip("\ufeff").strip()


def check_rows(name: object, count: int) -> None:
    if count > MAX_ROWS:
        raise SteerboardError(f"{name}: a table may have at most {MAX_ROWS:,} rows")


def read_json(path: Path, text: str) -> Records:
    """JSON and JSON Lines alike, as the two often bear each other's suffix. Numbers keep their spelling."""
    decoder = json.JSONDecoder(
        parse_int=str, parse_float=str, parse_constant=lambda _: None, object_pairs_hook=_without_repeats
    )
    line, previous, end = 1, 0, 0
    while found := _NOT_BLANK.search(text, end):
        line += text.count("\n", previous, found.start())
        previous = found.start()
        try:
            value, end = decoder.raw_decode(text, previous)
        except json.JSONDecodeError as error:
            near = text[error.pos : error.pos + 20].partition("\n")[0]
            raise SteerboardError(
                f"{path}:{error.lineno}: this is not valid JSON: {error.msg} ({near!r}). "
                "JSON has double quotes, no comments, and no comma before a closing bracket."
            ) from None
        except (ValueError, RecursionError) as error:
            raise SteerboardError(f"{path}:{line}: {error}") from None
        if isinstance(value, list):
            check_rows(path, len(value))
            yield from numbered(path, value)
        else:
            yield f"{path}:{line}", value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for key, value in pairs:
        if record.setdefault(key, value) != value:
            raise ValueError(f"the key '{key}' has two values")
    return record


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise SteerboardError(f"{path}: this is not a readable Parquet file: {error}") from None


def read_parquet(path: Path, is_wanted: Callable[[str], bool]) -> Records:
    with open_parquet(path) as file:
        check_rows(path, file.metadata.num_rows)
        names = file.schema_arrow.names
        # Other columns may be huge. Their names still serve an error's hint.
        batches = file.iter_batches(batch_size=4096, columns=list(filter(is_wanted, names)) or None)
        yield from numbered(
            path, (dict.fromkeys(names) | row for batch in batches for row in batch.to_pylist())
        )


def numbered(name: object, records: Iterable[Any]) -> Records:
    return ((f"{name}: row {number}", record) for number, record in enumerate(records, 1))


def read_sheet(path: Path, is_header: IsHeader, keep_space: bool) -> Records:
    """The one sheet of a workbook that has the header."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(path)
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(False)
            for name in book.sheet_names
        }
    except CalamineError as error:
        raise SteerboardError(f"{path}: this is not a readable workbook: {error}") from None
    grids = {
        name: [(number, [cell_text(cell) for cell in row]) for number, row in enumerate(rows, 1)]
        for name, rows in sheets.items()
    }
    fitting = [name for name, grid in grids.items() if _header(grid, is_header)]
    if len(fitting) > 1:
        raise SteerboardError(f"{path}: the sheets {' and '.join(fitting)} all fit. Keep one in the file.")
    return _below_header(path, grids[(fitting or book.sheet_names)[0]], is_header, keep_space)


def cell_text(value: Any) -> str:
    """A typed cell as a person would have typed it."""
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def separator(text: str, is_header: IsHeader) -> str | None:
    """The separator that reveals the header, if any does. A lone column has none, so its commas are text."""
    fits = {}
    for candidate in (_NO_SEPARATOR, ",", ";", "\t", "|"):
        if header := _header(_split(text[:100_000], candidate, strict=False), is_header):
            line, names = header
            fits[candidate] = (-line, len(names))
    return max(fits, key=fits.__getitem__, default=None)


def read_delimited(path: Path, text: str, is_header: IsHeader, keep_space: bool) -> Records:
    # With no header in sight, the commonest separator still lets the error name the columns that are there.
    delimiter = separator(text, is_header) or max(",;\t", key=text.partition("\n")[0].count)
    skip_space = not keep_space or _is_padded(text, delimiter, is_header)
    grid = _split(text, delimiter, strict=True, skip_space=skip_space)
    try:
        yield from _below_header(path, grid, is_header, keep_space)
    except csv.Error as error:
        raise SteerboardError(
            f'{path}:{error}: a quoted cell does not end properly. Put " around the whole cell, '
            'and write each " inside it as "".'
        ) from None


def _is_padded(text: str, delimiter: str, is_header: IsHeader) -> bool:
    """Whether the header has a space after a separator. Such a space is then no part of any cell."""
    grid = _split(text, delimiter, strict=False, skip_space=False)
    _, names = _header(grid, is_header, keep_space=True) or (0, [])
    return any(name.startswith(" ") for name in names)


def _split(text: str, delimiter: str, strict: bool, skip_space: bool = True) -> Grid:
    lines = (line[0] for line in _LINE.finditer(text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=skip_space, strict=strict)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise csv.Error(line) from None


def _header(grid: Grid, is_header: IsHeader, keep_space: bool = False) -> tuple[int, list[str]] | None:
    return next((row for row in islice(_filled(grid, keep_space), HEADER_WITHIN) if is_header(row[1])), None)


def _filled(grid: Grid, keep_space: bool) -> Iterator[tuple[int, list[str]]]:
    for line, typed in grid:
        cells = [cell.lstrip("\ufeff") for cell in typed]
        trimmed = [cell.strip() for cell in cells]
        if any(trimmed):
            yield line, cells if keep_space else trimmed


def _below_header(path: Path, grid: Grid, is_header: IsHeader, keep_space: bool) -> Records:
    rows = _filled(grid, keep_space)
    top = list(islice(rows, HEADER_WITHIN))
    if not top:
        return
    if not (header := _header(top, is_header, keep_space)):
        # The likeliest names, as a record that the caller refuses for those that it lacks.
        line, names = max(top, key=lambda row: sum(map(bool, row[1])))
        yield f"{path}:{line}", tuple((name, name) for name in names)
        return
    start, names = header
    width = max(i for i, name in enumerate(names, 1) if name)
    for line, cells in chain(top, rows):
        if line <= start or cells == names:  # joined files repeat their header
            continue
        if any(cell.strip() for cell in cells[width:]):
            raise SteerboardError(
                f"{path}:{line}: this row has more cells than the header's {width}. "
                "Put quotes around a cell that contains the separator."
            )
        yield f"{path}:{line}", tuple(zip(names, cells + [""] * width, strict=False))
