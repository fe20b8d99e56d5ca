"""The tables of a report, laid out from a leaderboard's rows."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import ceil, isfinite, log10
from typing import Any

from harness.report.captions import marked, scale_of
from harness.report.formats import Cell, Table
from harness.report.text import DASH
from harness.report.trade_off import TradeOff
from harness.stats.columns import AVERAGE
from harness.stats.intervals import Estimate
from harness.stats.leaderboard import Leaderboard, LeaderboardRow, RowsByMetric, headline
from harness.stats.metrics import metric_of
from harness.stats.run import Run, Settings
from harness.stats.sections import Section

Rows = list[LeaderboardRow]
TableColumn = tuple[Cell, dict[str, Cell]]  # a heading, and a cell for each method

ALL_TASKS = "All tasks"
NEW = "new"  # marks a row that was added to a published run
RANK = Cell(
    "Rank",
    lower_first=True,
    meaning=f"Rank: The places that a method may hold on the headline score. 1{DASH}3 means that no method "
    "is significantly better, and that it is tied with two others.",
)
COUNT = Cell("n", meaning="n: The number of scored answers.")
STRENGTH = Cell(
    "Strength",
    meaning="Strength: How hard the method steered, or the range over concepts and seeds. "
    "Where no unit is named, it is a share of the norm of the model's activations. "
    "A method without a strength shows the option that was tuned instead.",
)


def leaderboard_tables(board: Leaderboard) -> list[Table]:
    """Overviews of the headline scores, then every metric for each model and task, then the gains."""
    if len({row.model for row in board.rows}) > 1:
        tasks = sorted(board.grouped, key=lambda task: task != board.main[0].task)
        overviews = {
            task: {model: headline(each) for model, each in board.grouped[task].items()} for task in tasks
        }
    else:
        by_task = {task: headline(each) for task, models in board.grouped.items() for each in models.values()}
        overviews = {ALL_TASKS: by_task}
    tables = [_overview(board, title, columns) for title, columns in overviews.items() if len(columns) > 1]
    for task, models in board.grouped.items():
        tables += [
            _all_metrics(board, f"{task}: {model}", each)
            for model, each in models.items()
            if model != AVERAGE
        ]
    return tables + [table for title, columns in overviews.items() for table in _gains(board, title, columns)]


def _overview(board: Leaderboard, title: str, headlines: dict[str, Rows]) -> Table:
    metrics = {rows[0].metric for rows in headlines.values()}
    columns = []
    for name, rows in headlines.items():
        heading, cells = score_column(board, rows, is_headline=True)
        if not metric_of(board.run, rows[0].metric).capability:
            for row in (row for row in rows if row.rank is not None):
                details = (*cells[row.method].details, f"rank {rank_cell(row).text}")
                cells[row.method] = replace(cells[row.method], details=details)
        sizes = " to ".join(dict.fromkeys(str(pick(row.n for row in rows)) for pick in (min, max)))
        metric = (heading.text,) if len(metrics) > 1 else ()
        heading = replace(heading, text=name, details=(*metric, *heading.details, f"n = {sizes}"))
        columns.append((heading, cells))
    title += f": {metrics.pop()}" if len(metrics) == 1 else ""
    return method_table(board, f"overview {title}", title, columns, headlines.values())


def _all_metrics(board: Leaderboard, title: str, metrics: RowsByMetric) -> Table:
    rows = headline(metrics)
    columns = [
        (RANK, {row.method: rank_cell(row) for row in rows}),
        *(score_column(board, each, is_headline=each is rows) for each in metrics.values()),
        (COUNT, {row.method: plain_cell(row.n) for row in rows}),
    ]
    tuned = _tuned_numbers(board.run)
    strengths = {row.method: strength_cell(row.settings.values(), tuned.get(row.method)) for row in rows}
    if any(cell.value is not None for cell in strengths.values()):
        columns.append((STRENGTH, strengths))
    return method_table(board, f"scores {title}", title, columns, metrics.values())


def _gains(board: Leaderboard, title: str, headlines: dict[str, Rows]) -> list[Table]:
    """Paired differences from the reference row, and win rates against it."""
    run, alone = board.run, len(headlines) == 1
    unit = "concepts" if run.generalize == "concepts" else "pairs of answers"
    on_change = f"Change: The score minus that of {run.reference}, on the same instructions."
    on_wins = f"Win rate: The share of {unit} on which a method beats {run.reference}. A tie counts half."
    changes, wins, compared = [], [], []
    for name, rows in headlines.items():
        rows = [row for row in rows if row.difference is not None]
        if not rows or (metric := metric_of(run, rows[0].metric)).capability:
            continue
        compared.append(rows)
        digits = digits_for(row.change for row in rows)
        cells = {
            r.method: replace(estimate_cell(r.change, digits, signed=True), answers=_answers(r)) for r in rows
        }
        heading = Cell("Change" if alone else name, (rows[0].metric,), meaning=on_change)
        changes.append((replace(heading, lower_first=not metric.higher_is_better), cells))
        if any(row.win_rate is not None for row in rows):
            rates = {
                r.method: estimate_cell(Estimate(r.win_rate, r.win_rate_low, r.win_rate_high)) for r in rows
            }
            wins.append((Cell("Win rate" if alone else name, meaning=on_wins), rates))
    parts = {"Paired difference": changes, "Win rate": wins}
    if alone and wins:
        parts = {"Paired difference and win rate": changes + wins}
    task = "" if title == ALL_TASKS else f": {title}"
    return [
        method_table(board, kind + task, f"{kind} against {run.reference}{task}", columns, compared)
        for kind, columns in parts.items()
        if columns
    ]


def equal_cost_tables(board: Leaderboard, trade_off: TradeOff | None) -> list[Table]:
    """For each model, each method at its best setting within the tolerance."""
    if trade_off is None:
        return []
    tables = []
    for model, (effects, costs) in trade_off.within_tolerance().items():
        effects = Leaderboard(board.run).ordered(effects)
        columns = [
            (RANK, {row.method: rank_cell(row) for row in effects}),
            score_column(board, effects, is_headline=True),
            score_column(board, costs, as_change=True),
        ]
        title = f"At an equal cost in {trade_off.cost_name}: {model}"
        table = method_table(board, f"equal cost {model}", title, columns, [effects])
        tables.append(replace(table, caption=trade_off.equal_cost_caption(model)))
    return tables


def concept_tables(board: Leaderboard) -> list[Table]:
    """For each headline, a row for each concept and a column for each method, with the strength used."""
    suppressed = {sample.concept for sample in board.run.samples if sample.goal == "suppress"}
    tuned = _tuned_numbers(board.run)
    tables = []
    for column in board.headlines:
        estimates = column.by_concept()
        digits = digits_for(each for methods in estimates.values() for each in methods.values())
        settings, rows = board.run.settings.get(column.model, {}), []
        for concept, methods in estimates.items():
            row = [Cell(f"{concept} (to suppress)" if concept in suppressed else concept)]
            for method, estimate in methods.items():
                cell = estimate_cell(estimate, digits)
                strength = strength_cell([settings.get(method, {}).get(concept, {})], tuned.get(method))
                used = () if strength.value is None else (f"strength {strength.text}", *strength.details)
                where = {"model": column.model, "task": column.task, "concept": concept, "method": method}
                row.append(replace(cell, details=cell.details + used, answers=where | {"score": column.name}))
            rows.append(row)
        lower_first = not column.metric.higher_is_better
        header = [Cell("Concept"), *(Cell(method, lower_first=lower_first) for method in column.methods)]
        title = marked(board.run, f"{column.task}: {column.model}, {column.name} by concept")
        tables.append(Table(f"concepts {column.task} {column.model}", title, header, rows))
    return tables


def section_table(run: Run, section: Section) -> Table:
    header = [Cell(name) for name in section.columns]
    rows = [[plain_cell(value) for value in row] for row in section.rows]
    return Table(section.name, marked(run, section.title), header, rows, section.caption)


def method_table(
    board: Leaderboard, name: str, title: str, columns: list[TableColumn], shown: Iterable[Rows]
) -> Table:
    """A row for each method in `shown`, in the order of the average, or else of the first rows."""
    shown = sorted(shown, key=lambda rows: rows[0].model != AVERAGE)
    methods = list(dict.fromkeys(row.method for rows in shown for row in rows))
    if board.order:
        methods.sort(key=board.order.index)
    rows = []
    for method in methods:
        label = Cell(method, (NEW,) if method in board.run.added else ())
        rows.append([label, *(cells.get(method, Cell(DASH)) for _, cells in columns)])
    return Table(name, marked(board.run, title), [Cell("Method"), *(heading for heading, _ in columns)], rows)


def score_column(
    board: Leaderboard, rows: Rows, is_headline: bool = False, as_change: bool = False
) -> TableColumn:
    """A side effect shows as its paired difference from the reference row, which shows its own mean."""
    name, reference = rows[0].metric, rows[0].reference
    metric = metric_of(board.run, name)
    as_change = (as_change or metric.capability) and reference is not None
    shown = {
        row.method: row.change if as_change and row.method != reference else row.estimate for row in rows
    }
    best = board.best(rows) if is_headline and not as_change and len({row.mean for row in rows}) > 1 else None
    digits, cells = digits_for(shown.values()), {}
    for row in rows:
        cell = estimate_cell(shown[row.method], digits, signed=as_change and row.method != reference)
        coverage = (f"{row.n}/{row.n + row.unscored} scored",) if row.unscored else ()
        cells[row.method] = replace(
            cell,
            details=cell.details + coverage,
            value=row.mean,
            numbers=row.estimate,
            best=best is not None and (row.rank, row.mean) == (1, best.mean),
            answers=_answers(row),
        )
    details = [
        f"vs {reference}" if as_change else scale_of(metric),
        "" if metric.higher_is_better else "lower wins",
    ]
    on_change = (
        f"The row {reference} shows its mean, and the others their difference from it." if as_change else ""
    )
    meaning = f"{metric.description} {on_change}".strip()
    heading = Cell(
        text=name,
        details=tuple(filter(None, details)),
        meaning=meaning and f"{name}: {meaning}",
        lower_first=not metric.higher_is_better,
    )
    return heading, cells


def _answers(row: LeaderboardRow) -> dict[str, str]:
    model = {} if row.model == AVERAGE else {"model": row.model}
    return model | {"task": row.task, "method": row.method, "score": row.metric}


def rank_cell(row: LeaderboardRow) -> Cell:
    if row.rank is None or row.rank_worst is None:
        return Cell(DASH)
    ends = dict.fromkeys([str(row.rank), str(row.rank_worst)])
    return Cell(DASH.join(ends), value=(row.rank + row.rank_worst) / 2)


def digits_for(estimates: Iterable[Estimate]) -> int:
    """Enough decimals that no interval looks like a point."""
    widths = [high - low for _, low, high in estimates if low is not None and high is not None and high > low]
    return min(max(2, ceil(log10(2 / min(widths, default=1)))), 6)


def estimate_cell(estimate: Estimate, digits: int = 2, signed: bool = False) -> Cell:
    mean, low, high = estimate
    if mean is None:
        return Cell(DASH)
    details = () if low is None or high is None else (f"[{low:z.{digits}f}, {high:z.{digits}f}]",)
    return Cell(f"{mean:{'+' if signed else ''}z.{digits}f}", details, value=mean, numbers=estimate)


def plain_cell(value: str | float | None) -> Cell:
    if isinstance(value, str):
        return Cell(value)
    if value is None or not isfinite(value):
        return Cell(DASH)
    text = f"{value:.0f}" if value == int(value) or abs(value) >= 1000 else f"{value:z.3g}"
    return Cell(text, value=value, numbers=(value,))


def strength_cell(settings: Iterable[Settings], tuned: str | None = None) -> Cell:
    """The one strength, or the range over concepts and seeds. The usual unit goes unsaid.

    Where there is no strength, the option `tuned` stands in for it.
    """
    settings = list(settings)
    used = [value for each in settings for value in _strengths(each)]
    given = [each.get("unit") for each in settings]
    units = {unit for each in given for unit in (each if isinstance(each, list) else [each]) if unit}
    named = () if units <= {"norm"} else (", ".join(sorted(map(str, units))),)
    if tuned and not used:
        used, named = list(_numbers([each.get(tuned) for each in settings])), (tuned,)
    if not used:
        return Cell(DASH)
    ends = dict.fromkeys(plain_cell(end).text for end in (min(used), max(used)))
    return Cell(" to ".join(ends), value=min(used), details=named)


def _tuned_numbers(run: Run) -> dict[str, str]:
    """For each row that has one, a numeric option that was tuned, other than its layer."""
    return {
        trial.method: option
        for trial in run.trials
        for option, value in trial.settings.items()
        if option != "layer" and type(value) in (int, float)
    }


def _strengths(settings: Settings) -> list[float]:
    given = [v for key, v in settings.items() if "strength" in key and "absolute_strength" not in key]
    return list(_numbers(given)) or list(_numbers(settings.get("absolute_strength")))


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, int | float):
        yield value
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _numbers(each)
