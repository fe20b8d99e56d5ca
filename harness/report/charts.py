"""The standard figures, as the same plain data that analyses use."""

from collections import defaultdict
from itertools import product

from harness.report.board import Board
from harness.stats import Estimate, interval
from harness.stats.columns import AVERAGE, Column
from harness.stats.leaderboard import Row
from harness.stats.metrics import metric_of
from harness.stats.ranks import rankable
from harness.stats.run import Run, Trial
from harness.stats.sections import Panel, Section, Series

TRADE_OFF = ("fluency", "concept")


def charts(board: Board) -> list[Section]:
    headlines, by_task = [], []
    for task, models in board.grouped().items():
        metrics = list(dict.fromkeys(name for each in models.values() for name in each))
        methods = [row.method for each in reversed(models.values()) for rows in each.values() for row in rows]
        metrics[1:] = [name for name in metrics[1:] if name != "arithmetic"]  # its three parts are drawn
        first, *rest = (_bars(board.run, name, models, list(dict.fromkeys(methods))) for name in metrics)
        headlines.append(Panel("bar", first.series, task, y_label=first.title))
        caption = "Means on the eval split, with 95% intervals."
        by_task.append(Section(f"metrics-{task}", f"Metrics by method: {task}", caption, panels=rest))
    leaderboard = Section(
        "leaderboard", "Leaderboard", "Each task's first metric, with 95% intervals.", panels=headlines
    )
    return [s for s in (leaderboard, _differences(board), _trade_off(board.run), *by_task) if s.panels]


def _series(label: str, x: list[str], estimates: list[Estimate]) -> Series:
    return Series(
        label, x, [e.mean for e in estimates], [e.low for e in estimates], [e.high for e in estimates]
    )


def _bars(run: Run, name: str, models: dict[str, dict[str, list[Row]]], methods: list[str]) -> Panel:
    series = []
    for model, metrics in models.items():
        estimates = {row.method: row.estimate for row in metrics.get(name, [])}
        if model != AVERAGE:
            series.append(_series(model, methods, [estimates.get(method, Estimate()) for method in methods]))
    return Panel(
        "bar", series, name if metric_of(run, name).higher_is_better else f"{name} (lower is better)"
    )


def _differences(board: Board) -> Section:
    averages = {(column.task, column.name): column for column in board.average_columns}
    columns = {id(c): c for c in (averages.get((h.task, h.name), h) for h in board.headlines)}.values()
    return Section(
        "differences",
        "Paired differences",
        "The row's method minus the column's, on the items that both have. "
        "A star marks a significant difference (paired tests, Holm).",
        panels=[_matrix(board, column) for column in columns if board.paired(column)],
    )


def _matrix(board: Board, column: Column) -> Panel:
    ranked = rankable(column)
    methods = [
        r.method for r in board.grouped()[column.task][column.model][column.name] if r.method in ranked
    ]
    means: dict[tuple[str, str], float | None] = dict.fromkeys(product(methods, methods))
    texts = dict.fromkeys(means, "")
    for each in board.paired(column):
        for pair, sign in (((each.method, each.other), 1), ((each.other, each.method), -1)):
            if each.mean is not None:
                means[pair] = sign * each.mean
                texts[pair] = f"{sign * each.mean:+z.2f}{'' if each.better is None else '*'}"
    series = [
        Series(row, methods, [means[row, m] for m in methods], texts=[texts[row, m] for m in methods])
        for row in methods
    ]
    return Panel(
        "heatmap", series, f"{column.task}: {column.name}" + (", average" if column.model == AVERAGE else "")
    )


def _trade_off(run: Run) -> Section:
    curves: dict[tuple[str, str], dict[float, list[Trial]]] = defaultdict(lambda: defaultdict(list))
    for trial in run.trials:
        if _on_curve(run, trial):
            curves[trial.model, trial.method][trial.settings["strength"]].append(trial)
    lines: dict[str, list[Series]] = defaultdict(list)
    rows: list[list[str | int | float | None]] = []
    for (model, method), points in curves.items():
        # A point that lacks some concepts would not be comparable with its neighbours.
        concepts = {trial.concept for trials in points.values() for trial in trials}
        strengths = sorted(s for s, trials in points.items() if {t.concept for t in trials} == concepts)
        rated = {s: [_pooled(run, points[s], name) for name in TRADE_OFF] for s in strengths}
        drawn = [
            (s, x.mean, y.mean) for s, (x, y) in rated.items() if x.mean is not None and y.mean is not None
        ]
        if len(drawn) > 1:
            labels = [f"{strength:.3g}" for strength, _, _ in drawn]
            lines[model].append(Series(method, [p[1] for p in drawn], [p[2] for p in drawn], texts=labels))
            rows += [[model, method, s, *fluency, *concept] for s, (fluency, concept) in rated.items()]
    return Section(
        "concept-fluency",
        "Concept against fluency",
        "Mean ratings on the tune split, over all concepts. Each point is one strength; top right is best.",
        ["model", "method", "strength", *(f"{n}{end}" for n in TRADE_OFF for end in ("", " low", " high"))],
        rows,
        [Panel("line", series, model, *TRADE_OFF) for model, series in lines.items()],
    )


def _on_curve(run: Run, trial: Trial) -> bool:
    """A full trial that differs from the chosen settings in a single strength alone."""
    chosen = run.settings.get(trial.model, {}).get(trial.method, {}).get(trial.concept, {})
    return (
        not trial.partial
        and isinstance(trial.settings.get("strength"), int | float)
        and all(name in trial.scores for name in TRADE_OFF)
        and all(
            chosen.get(key, value) == value for key, value in trial.settings.items() if "strength" not in key
        )
    )


def _pooled(run: Run, trials: list[Trial], name: str) -> Estimate:
    values = [value for trial in trials for value in trial.scores[name]]
    return interval(
        values, [text for trial in trials for text in trial.instructions], metric_of(run, name).bounds
    )
