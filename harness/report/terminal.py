"""What the terminal shows: the result in brief, every table, or what `steerboard plan` found."""

import shlex
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.table import Table as Grid
from rich.text import Text

from harness.escaping import one_line
from harness.phrases import counted
from harness.report.captions import caption, explanations, failures, marked, notes, summary
from harness.report.files import BUILT_IN_STUDY
from harness.report.formats import Cell, Table
from harness.report.tables import (
    NEW,
    RANK,
    TableColumn,
    digits_for,
    equal_cost_tables,
    estimate_cell,
    leaderboard_tables,
    method_table,
    rank_cell,
    score_column,
)
from harness.report.trade_off import TradeOff
from harness.stats.columns import AVERAGE
from harness.stats.intervals import Estimate
from harness.stats.leaderboard import Leaderboard, LeaderboardRow, headline
from harness.stats.metrics import metric_of
from harness.stats.power import MOST, POWER, SampleSize, sample_sizes
from harness.stats.run import Sample

WIDTH = 80  # of the brief table
GAP = 2
WIDEST = 28  # longer text folds
EXCERPT = 210  # characters of an answer
MOST_NEW = 3  # new rows that get a sentence of their own
NEW_STYLE = "bold cyan"
ON_SAMPLE_SIZES = (
    f"Each count is how many more, of that kind alone, give the paired test a power of {POWER:.0%} "
    "if the true difference is the observed one. That difference is itself uncertain, so read the count as "
    f'a rough guide. "Never" means that {MOST:,} more would not do.'
)


def print_brief(console: Console, board: Leaderboard, folders: Sequence[Path]) -> None:
    """The result in a sentence, one table, a few answers, the failures, and where to find the rest."""
    _say(console, summary(board), end="\n\n")
    if board.main:
        _print_table(console, _brief_table(board, min(console.width, WIDTH)))
        new = [row for row in board.main if row.method in board.run.added]
        for row in new[:MOST_NEW]:
            _say(console, _standing(board, row), NEW_STYLE, end="\n\n")
        _print_answers(console, board, new[0] if new else board.best(board.main))
    for failure in failures(board.run):
        _say(console, failure, "red")
    others = len(notes(board)) - len(board.run.failures)
    rest = "Every score and interval" + (f", with {counted(others, 'note')}" if others else "")
    paths = [str(_as_typed(folder)) for folder in folders]
    command = shlex.join(["steerboard", "report", *paths]) if paths else "results.print(everything=True)"
    console.print(_text(f"{rest}: {command}"), soft_wrap=True)  # unbroken, so that it can be copied


def print_everything(console: Console, board: Leaderboard, trade_off: TradeOff | None) -> None:
    _say(console, summary(board), end="\n\n")
    tables = leaderboard_tables(board) + equal_cost_tables(board, trade_off)
    for table in tables:
        _print_table(console, table)
    for sentence in explanations(tables):
        _say(console, sentence, "dim")
    for sentence in ["", caption(board.run), *notes(board)]:
        _say(console, sentence)


def print_sample_sizes(console: Console, board: Leaderboard) -> None:
    """A table for each model and task whose headline has a tie."""
    kinds = ["instructions", "concepts"] if board.run.generalize == "concepts" else ["instructions"]
    header = [Cell(name) for name in ("Method", "Tied with", "Difference", *(f"More {k}" for k in kinds))]
    found = [(column, sizes) for column in board.headlines if (sizes := sample_sizes(column))]
    for column, sizes in found:
        sizes.sort(key=lambda size: size.more_concepts or size.more_instructions or MOST)
        title = marked(board.run, f"{column.task}: {column.model}, {column.name}")
        rows = [_size_row(size)[: len(header)] for size in sizes]
        _print_table(console, Table("plan", title, header, rows))
    _say(console, ON_SAMPLE_SIZES if found else "No two ranked methods are tied.")


def _as_typed(folder: Path) -> Path:
    if folder == BUILT_IN_STUDY:  # its path would have `report` write into the installed package
        return Path(folder.name)
    return folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder


def _size_row(size: SampleSize) -> list[Cell]:
    tie = size.difference
    estimate = Estimate(tie.mean, tie.low, tie.high)
    counts = (size.more_instructions, size.instructions), (size.more_concepts, size.concepts)
    return [
        Cell(tie.method),
        Cell(tie.other),
        estimate_cell(estimate, digits_for([estimate]), signed=True),
        *(Cell("never" if more is None else f"{more:,}", (f"has {have:,}",)) for more, have in counts),
    ]


def _brief_table(board: Leaderboard, width: int) -> Table:
    """A line for each method: its rank, its headline score with the interval, and the means that fit."""
    main = board.main
    heading, cells = score_column(board, main, is_headline=True)
    for row in main:
        cell = cells[row.method]
        if row.low is not None and cell.details:  # the interval moves up beside the mean
            cells[row.method] = replace(cell, text=f"{cell.text} {cell.details[0]}", details=cell.details[1:])
    columns: list[TableColumn] = [(RANK, {row.method: rank_cell(row) for row in main})]
    columns.append((replace(heading, details=_qualifiers(board, main, heading)), cells))
    shown = [main]
    for label, rows in _beside(board):
        heading, cells = score_column(board, rows)
        heading = replace(heading, text=label, details=_qualifiers(board, rows, heading, label))
        for row in rows:  # the interval goes, and the count of scored answers stays
            cell = cells[row.method]
            cells[row.method] = replace(cell, details=cell.details[-1:] if row.unscored else ())
        column = heading, cells
        if sum(_widths(method_table(board, "", "", [*columns, column], [*shown, rows]))) - GAP > width:
            break
        columns.append(column)
        shown.append(rows)
    return replace(method_table(board, "", "", columns, shown), title="")


def _beside(board: Leaderboard) -> list[tuple[str, list[LeaderboardRow]]]:
    """What may stand beside the main score, by its heading: the other headlines, then its task's metrics."""
    task, model = board.main[0].task, board.main[0].model
    others = [
        (name, headline(models.get(model) or next(iter(models.values()))))
        for name, models in board.grouped.items()
        if name != task
    ]
    metrics = board.grouped[task][model]
    return others + [(name, metrics[name]) for name in list(metrics)[1:] if name != "arithmetic"]


def _qualifiers(
    board: Leaderboard, rows: list[LeaderboardRow], heading: Cell, label: str = ""
) -> tuple[str, ...]:
    """The small print of a heading in the brief table."""
    row, metric = rows[0], metric_of(board.run, rows[0].metric)
    qualifiers = [row.metric] if label not in ("", row.metric) else []
    if row.model == AVERAGE:
        qualifiers.append("average")
    if metric.capability and row.reference:
        qualifiers.append("change")
    if heading.lower_first:
        qualifiers.append("lower wins")
    return tuple(qualifiers)


def _standing(board: Leaderboard, row: LeaderboardRow) -> str:
    """A new row's rank, its paired difference from the best published row, and its side effects."""
    if row.rank is None:
        return f"{row.method} has too few scored answers to be ranked."
    ranked = [one for one in board.main if one.rank is not None]
    place = f"{row.method} ranks {rank_cell(row).text} of {len(ranked)}"
    concepts = counted(len(board.run.names("concept")), "concept")
    basis = "" if row.judge == "none" or board.run.audit else ", by the judge's own scores"
    sentences = [f"{place} on {concepts}{basis}."]
    published = [one for one in ranked if one.method not in board.run.added]
    if best := next(iter(Leaderboard(board.run).ordered(published)), None):
        columns = {(one.model, one.task, one.name): one for one in board.columns + board.average_columns}
        column = columns[row.model, row.task, row.metric]
        change = column.estimator.contrast(column.paired(row.method, best.method)).estimate
        sentences.append(f"Against {best.method}, the best published row: {row.metric} {_signed(change)}.")
    effects = [
        f"{one.metric} {_signed(one.change)}"
        for _, rows in _beside(board)
        for one in rows
        if one.method == row.method and one.reference and metric_of(board.run, one.metric).capability
    ]
    if effects:
        sentences.append(f"Side effects against {board.run.reference}: {', '.join(effects)}.")
    return " ".join(sentences)


def _signed(change: Estimate) -> str:
    cell = estimate_cell(change, digits_for([change]), signed=True)
    return " ".join([cell.text, *cell.details])


def _print_answers(console: Console, board: Leaderboard, best: LeaderboardRow | None) -> None:
    """The row's best answer, its median one, and one halfway between them."""
    if best is None:
        return
    own = [s for s in board.run.samples if (s.method, s.task) == (best.method, best.task) and s.answer]
    own = [sample for sample in own if best.model in (sample.model, AVERAGE)]
    scored = [(score, s) for s in own if (score := _score(s, best.metric)) is not None]
    if not scored:
        return
    scored.sort(key=lambda pair: pair[0], reverse=metric_of(board.run, best.metric).higher_is_better)
    _say(console, f"Answers of {best.method}, from its best to its median:", "bold")
    several_concepts = len({sample.concept for sample in own}) > 1
    for place in dict.fromkeys([0, len(scored) // 4, len(scored) // 2]):
        score, sample = scored[place]
        about = f"{sample.model}; " if best.model == AVERAGE else ""
        about += f"{sample.concept}; " if several_concepts else ""
        question = _excerpt(sample.instruction, EXCERPT // 2)
        _say(console, f"{question} ({about}{best.metric} {score:z.2f})", "dim")
        console.print(Padding(_text(_excerpt(sample.answer, EXCERPT)), (0, 0, 0, 2), expand=False))
    console.print()


def _score(sample: Sample, metric: str) -> float | None:
    """Under a corrected table, the audit's score counts before the judge's."""
    audited = (sample.audited or {}).get(metric)
    return sample.scores.get(metric) if audited is None else audited


def _excerpt(text: str, length: int) -> str:
    first, *rest = textwrap.wrap(" ".join(text.split()), length) or [""]
    return f"{first} ..." if rest else first


def _print_table(console: Console, table: Table) -> None:
    """A table that is too wide continues underneath."""
    if table.title:
        _say(console, table.title, "bold")
    texts = [[_cell_text(cell) for cell in row] for row in _lines(table)]
    for columns in table.split(_widths(table), console.width + GAP):
        grid = Grid(box=box.SIMPLE_HEAD, padding=(0, GAP - 1, 0, 0), pad_edge=False, show_edge=False)
        for column in columns:
            grid.add_column(texts[0][column], max_width=WIDEST, overflow="fold")
        for cells, row in zip(table.rows, texts[1:], strict=True):
            style = NEW_STYLE if NEW in cells[0].details else None
            grid.add_row(*(row[column] for column in columns), style=style)
        console.print(grid, "")
    if table.caption:
        _say(console, table.caption, "dim", end="\n\n")


def _lines(table: Table) -> list[list[Cell]]:
    """The header and the rows. Under a name, the mark of a new row would read as another row."""
    lines = [table.folded_header()]
    for label, *cells in table.rows:
        lines.append([Cell(f"{label.text} ({NEW})") if NEW in label.details else label, *cells])
    return lines


def _widths(table: Table) -> list[int]:
    widths = []
    for column in zip(*_lines(table), strict=True):
        longest = max(cell_len(one_line(line)) for cell in column for line in (cell.text, *cell.details))
        widths.append(min(longest, WIDEST) + GAP)
    return widths


def _cell_text(cell: Cell) -> Text:
    details = [_text(detail, "dim not bold") for detail in cell.details]
    return Text("\n").join([_text(cell.text, "bold" if cell.best else ""), *details])


def _say(console: Console, sentence: str, style: str = "", end: str = "\n") -> None:
    console.print(_text(sentence, style), end=end)


def _text(text: str, style: str = "") -> Text:
    return Text(one_line(text), style)
