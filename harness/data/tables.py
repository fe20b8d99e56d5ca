"""Reads named columns from a table, however it was saved. Cells stay the text that they are."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from harness.config import resources
from harness.data import formats
from harness.errors import SteerboardError, did_you_mean

SHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
JSON = (".json", ".jsonl", ".ndjson")
DELIMITED = (".csv", ".tsv")
SUFFIXES = (*DELIMITED, *JSON, *SHEETS, ".parquet", ".txt")
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")

Required = Sequence[str | tuple[str, ...]]  # of a tuple of names, any one will do


class TableRow(dict[str, Any]):
    """Cells by column: text, or a list or mapping where the format has them. It knows where it stands."""

    place: str

    def error(self, message: str) -> SteerboardError:
        return SteerboardError(f"{self.place}: {message}")

    def text(self, column: str, may_be_empty: bool = False) -> str:
        value = self.get(column, "")
        if not isinstance(value, str):
            raise self.error(f"'{column}' must be text, not {value!r:.60}")
        if not may_be_empty and not value.strip():
            raise self.error(f"'{column}' is empty")
        return value

    def number(self, column: str) -> int:
        digits = _word(self.text(column))
        if not digits.isdecimal() or len(digits) > 9:
            raise self.error(f"'{column}' must be a whole number from 0, not {self[column]!r:.60}")
        return int(digits)

    def choice(self, column: str, meanings: dict[str, Any]) -> Any:
        """What the cell means, whatever its case."""
        word = _word(self.text(column, may_be_empty="" in meanings))
        if word not in meanings:
            known = ", ".join(filter(None, meanings))
            raise self.error(f"unknown {column} {self[column]!r:.60}. Choose from: {known}.")
        return meanings[word]


def folded(text: str) -> str:
    """Without the differences of case, curly quotes and Unicode form, such as full-width letters."""
    return unicodedata.normalize("NFKC", text).casefold().translate(_STRAIGHT_QUOTES)


def _word(cell: str) -> str:
    """In lower case, and a whole number without the decimals that a spreadsheet gave it."""
    return re.sub(r"^(\d+)(\.0+)?(e\+0+)?$", r"\1", folded(cell).strip())


def read_table(
    path: Path, required: Required, optional: Sequence[str] = (), keep_space: bool = False
) -> list[TableRow]:
    """The rows of a file. An optional column that the file lacks is absent from them; an empty cell is ''.

    `keep_space` keeps the space around a cell of a CSV file or a workbook, as JSON and Parquet always do.
    """
    if not path.is_file():
        raise SteerboardError(resources.missing(path))
    if path.stat().st_size > formats.MAX_BYTES:
        raise SteerboardError(f"{path}: a data file may have at most {formats.MAX_BYTES:,} bytes")
    columns = Columns(required, optional)
    try:
        return columns.select(path, _records(path, columns, keep_space))
    except OSError as error:
        raise SteerboardError(f"{path}: {error.strerror or error}") from None


def _records(path: Path, columns: "Columns", keep_space: bool) -> formats.Records:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return formats.read_parquet(path, columns.wants)
    if suffix in SHEETS:
        return formats.read_sheet(path, columns.are_in, keep_space)
    text = formats.read_text(path)
    if suffix in JSON:
        return _unwrapped(path, formats.read_json(path, text), columns)
    has_header = suffix in DELIMITED or formats.separator(text.partition("\n")[0], columns.are_in)
    if has_header or len(columns.required) > 1:
        return formats.read_delimited(path, text, columns.are_in, keep_space)
    return formats.read_lines(path, text)


def _unwrapped(path: Path, records: formats.Records, columns: "Columns") -> formats.Records:
    """Looks inside a wrapper such as {"data": [...]}."""
    for place, record in records:
        is_wrapper = isinstance(record, dict) and not any(map(columns.wants, record))
        lists = [value for value in record.values() if isinstance(value, list)] if is_wrapper else []
        if len(lists) == 1 and (len(record) == 1 or all(isinstance(row, dict) for row in lists[0])):
            yield from formats.numbered(path, lists[0])
        else:
            yield place, record


@lru_cache(maxsize=1024)
def plain(name: str) -> str:
    """A column's name without the differences that people do not mean: case, spacing and separators."""
    return "".join(filter(str.isalnum, folded(name)))


class Columns:
    """The columns that a reader wants."""

    def __init__(self, required: Required, optional: Sequence[str] = ()) -> None:
        self.required = [(names,) if isinstance(names, str) else names for names in required]
        self._names = {plain(name): name for names in (*self.required, optional) for name in names}

    def wants(self, name: str) -> bool:
        return plain(name) in self._names

    def are_in(self, header: Iterable[str]) -> bool:
        return not self._missing({self._names.get(plain(name)) for name in header})

    def _missing(self, present: Any) -> list[str]:
        return [names[0] for names in self.required if not any(name in present for name in names)]

    def select(self, name: object, records: formats.Records) -> list[TableRow]:
        rows = []
        for row in self._rows(records):
            rows.append(row)
            formats.check_rows(name, len(rows))
        if not rows:
            raise SteerboardError(f"{name}: there are no rows")
        return rows

    def _rows(self, records: formats.Records) -> Iterator[TableRow]:
        for place, record in records:
            row = TableRow()
            row.place = place
            if record in ("", None, {}):
                continue
            if isinstance(record, str) and len(self.required) == 1:
                record = {self.required[0][0]: record}
            if not isinstance(record, dict | tuple):
                raise row.error(f"expected an object with named fields, not {record!r:.60}")
            cells = record.items() if isinstance(record, dict) else record
            for key, value in cells:
                if column := self._names.get(plain(key)):
                    if column in row:
                        raise row.error(f"there are two columns named '{column}'")
                    row[column] = value if isinstance(value, list | dict) else _text(row, value)
            if missing := self._missing(row):
                hint = did_you_mean(missing[0], [key[:40] for key, _ in cells if key and not self.wants(key)])
                hint = hint.removesuffix("There are none.")
                if isinstance(record, tuple):
                    hint += " A row above the data must name the columns."
                raise row.error(f"there is no column '{missing[0]}'. {hint}".strip())
            yield row


def _text(row: TableRow, value: Any) -> str:
    try:
        text = value.decode() if isinstance(value, bytes) else formats.cell_text(value)
        text.encode()  # JSON can spell half of a surrogate pair, which no tokenizer or database takes
    except UnicodeError:
        raise row.error(f"{value!r:.60} is not valid Unicode text") from None
    return text
