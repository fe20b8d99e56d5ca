"""A table, and how it is written as Markdown, CSV and LaTeX."""

import csv
import html
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from math import ceil
from textwrap import TextWrapper

from harness.escaping import one_line, visible
from harness.report.text import DASH, file_names

HEADING = 12  # characters, as wide as an interval
WRAPPER = TextWrapper(HEADING, break_long_words=False, break_on_hyphens=False)
# An underscore inside a word means nothing, so it stays readable. The last two would start a list.
MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+](?= )|(?<=^\d)[.)](?= )")

LINE = 70  # characters of small type on a line of an article
COLUMN = 44  # and on a line of an article in two columns
PAGE = 36  # lines that fit under a caption
WIDEST = 30  # longer text wraps
GAP = 1  # between columns

LATEX_ESCAPES = {
    **{char: f"\\{char}" for char in "#$%&_{}"},
    **{char: f"{{{char}}}" for char in "[*"},  # after a line break, these would be its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    DASH: r"\textendash{}",
}
LIGATURE = re.compile(r"([-',])(?=\1)")
ACCENTED = {chr(code) for code in range(0xC0, 0x100)} - set("ÐðÞþ")  # those in LaTeX's default fonts


@dataclass(frozen=True)
class Cell:
    text: str
    details: tuple[str, ...] = ()  # small print under the text
    value: float | None = None  # to sort by
    numbers: tuple[float | None, ...] = ()  # unrounded, for CSV: one number, or a mean and its interval
    best: bool = False
    answers: dict[str, str] = field(default_factory=dict)  # the filter that finds the answers behind it
    meaning: str = ""  # of a heading: a sentence that explains its column
    lower_first: bool = False  # of a heading: the column's best value is its lowest


@dataclass(frozen=True)
class Table:
    name: str  # names its files and its LaTeX label
    title: str
    header: list[Cell]
    rows: list[list[Cell]]  # a row's first cell names it
    caption: str = ""

    def is_numeric(self, column: int) -> bool:
        return column > 0 and all(
            row[column].value is not None or row[column].text == DASH for row in self.rows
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


def markdown(tables: list[Table], sentences: Sequence[str] = ()) -> str:
    blocks = []
    for table in tables:
        rule = ["--:" if table.is_numeric(column) else ":--" for column in range(len(table.header))]
        header, *body = ([_markdown_cell(cell) for cell in row] for row in (table.header, *table.rows))
        lines = [f"| {' | '.join(cells)} |" for cells in (header, rule, *body)]
        blocks += [f"### {_markdown_text(table.title)}", "\n".join(lines), _markdown_text(table.caption)]
    return "\n\n".join(filter(None, [*blocks, *map(_markdown_text, sentences)])) + "\n"


def _markdown_text(text: str) -> str:
    return html.escape(MARKUP.sub(r"\\\g<0>", one_line(text)), quote=False)


def _markdown_cell(cell: Cell) -> str:
    text = f"**{_markdown_text(cell.text)}**" if cell.best else _markdown_text(cell.text)
    details = [d if re.fullmatch(r"\[[-\d., ]+\]", d) else f"({_markdown_text(d)})" for d in cell.details]
    return " ".join([text, *details])


def table_csv(table: Table, unfinished: bool = False) -> str:
    """A mean with an interval takes three columns."""
    header: list[str] = []
    rows: list[list[object]] = [[] for _ in table.rows]
    for column, heading in enumerate(table.header):
        width = max([1, *(len(row[column].numbers) for row in table.rows)])
        header += [heading.text + end for end in ("", " low", " high")[:width]]
        for values, row in zip(rows, table.rows, strict=True):
            given = row[column].numbers or (None if row[column].text == DASH else row[column].text,)
            values += [*given, None, None][:width]
    return csv_text(header, rows, unfinished)


def csv_text(header: Iterable[str], rows: Iterable[Iterable[object]], unfinished: bool = False) -> str:
    """CSV that a spreadsheet opens without running any of it."""
    if unfinished:
        header, rows = [*header, "unfinished"], [[*row, True] for row in rows]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [_inert(value) for value in row] for row in (header, *rows)
    )
    return text.getvalue()


def _inert(value: object) -> object:
    """A leading apostrophe is how spreadsheets mark text that only looks like a formula."""
    if not isinstance(value, str):
        return value
    return ("'" if value.lstrip().startswith(("=", "+", "-", "@")) else "") + visible(value)


def latex(table: Table, caption: str = "", notes: Sequence[str] = ()) -> str:
    """One labelled table, for `\\input` in a paper."""
    text = " ".join(filter(None, (f"{table.title}.", table.caption, caption)))
    widths = [
        max(map(_latex_width, column)) for column in zip(_latex_header(table), *table.rows, strict=True)
    ]
    # The starred float spans both columns of a paper that has two, and is the plain one in any other.
    kind = "table*" if sum(widths) + GAP * len(widths) > COLUMN else "table"
    first, *rest = _latex_pages(table, widths)
    for note in notes:
        first += f"\\par\\smallskip{{\\footnotesize\\raggedright {_latex_text(note)}\\par}}\n"
    label = f"\\label{{tab:{file_names([table.name])[0]}}}"
    blocks = ["% Needs \\usepackage{booktabs}.", _float(kind, text, first, label)]
    blocks += [_float(kind, f"{table.title}, continued.", body) + "\n\\clearpage" for body in rest]
    return "\n\n".join(blocks) + "\n"


def _latex_text(text: str) -> str:
    return LIGATURE.sub(r"\1{}", "".join(map(_latex_character, one_line(text))))


def _float(kind: str, caption: str, body: str, label: str = "") -> str:
    lines = [
        f"\\begin{{{kind}}}[htbp]",
        "\\centering\\small\\setlength{\\tabcolsep}{4pt}",
        f"\\caption{{{_latex_text(caption)}}}{label}",
        "\\medskip",
    ]
    return "\n".join([*lines, body + f"\\end{{{kind}}}"])


def _latex_pages(table: Table, widths: list[int]) -> list[str]:
    """A float cannot break, so a wide table continues underneath and a long one in the next float."""
    groups = table.split([min(width, WIDEST) + GAP for width in widths], LINE)
    height = max((len(c.details) + ceil(len(c.text) / WIDEST) for row in table.rows for c in row), default=1)
    step = max(PAGE // max(height, 1), 1)
    tabulars = [
        _tabular(table, table.rows[start : start + step], columns, widths)
        for start in range(0, max(len(table.rows), 1), step)
        for columns in groups
    ]
    fit = max(step // (len(table.rows) + 1), 1)
    return ["\\par\\medskip\n".join(tabulars[start : start + fit]) for start in range(0, len(tabulars), fit)]


def _latex_header(table: Table) -> list[Cell]:
    """Long headings, such as models' names, are set small."""
    header = table.folded_header()
    long = any(len(cell.text) > HEADING for cell in header)
    return [Cell("", (cell.text, *cell.details)) for cell in header] if long else header


def _latex_character(char: str) -> str:
    if char in LATEX_ESCAPES or char.isascii() or char in ACCENTED:
        return LATEX_ESCAPES.get(char, char)
    # XeTeX and LuaTeX take any character. pdfTeX would stop, so it prints the code point.
    return f"{{\\ifdefined\\Umathchar {char}\\else[U+{ord(char):04X}]\\fi}}"


def _latex_width(cell: Cell) -> int:
    return max([len(cell.text), *(round(0.8 * len(detail)) for detail in cell.details)])


def _tabular(table: Table, rows: list[list[Cell]], columns: list[int], widths: list[int]) -> str:
    layout = "".join(
        "p{0.35\\linewidth}" if widths[column] > WIDEST else "c" if table.is_numeric(column) else "l"
        for column in columns
    )
    header, *body = (_latex_row([row[column] for column in columns]) for row in (_latex_header(table), *rows))
    lines = [f"\\begin{{tabular}}{{{layout}}}", "\\toprule", header, "\\midrule", *body, "\\bottomrule"]
    return "\n".join([*lines, "\\end{tabular}\n"])


def _latex_row(cells: list[Cell]) -> str:
    lines = [[_latex_cell(cell) for cell in cells]]
    for depth in range(max(len(cell.details) for cell in cells)):
        small = [cell.details[depth] if depth < len(cell.details) else "" for cell in cells]
        lines.append([text and f"{{\\scriptsize {_latex_text(text)}}}" for text in small])
    return " \\\\[-2pt]\n".join(" & ".join(line) for line in lines if any(line)) + " \\\\"


def _latex_cell(cell: Cell) -> str:
    return f"\\textbf{{{_latex_text(cell.text)}}}" if cell.best else _latex_text(cell.text)
