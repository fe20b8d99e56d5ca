"""The sentences of a report: its result, what its tables show, and what to know before trusting them."""

from collections import Counter
from collections.abc import Iterable

from harness.phrases import counted, listed
from harness.records import Metric
from harness.report.formats import Table
from harness.stats.columns import AVERAGE, MIN_COVERAGE
from harness.stats.leaderboard import Leaderboard, LeaderboardRow
from harness.stats.metrics import metric_of
from harness.stats.run import Run

MOST_NAMED = 3  # concepts in a caption
UNFINISHED = "The run is unfinished, so these figures may change."
SAMPLED = {
    "instructions": "the instructions as a sample and the concepts as fixed",
    "concepts": "both the concepts and the instructions as samples",
}


def summary(board: Leaderboard) -> str:
    """One sentence with the best method, its ties, and what they were measured on."""
    run, rows = board.run, board.main
    if not rows:
        return "There are no scores."
    name, best = rows[0].metric, board.best(rows)
    if best is None or best.mean is None:
        result = f"No method has enough scored answers to be ranked on {name}"
    else:
        metric = metric_of(run, name)
        scale = f" on a scale of {scale_of(metric)}" if scale_of(metric) else ""
        score = f"{best.mean:z.2f}{scale}{'' if metric.higher_is_better else ', where lower is better'}"
        if len(rows) == 1:
            result = f"{best.method} has a {name} score of {score}"
        elif all(row.mean == best.mean for row in rows):
            result = f"Every method has the same {name} score ({score})"
        else:
            result = f"{best.method} has the best {name} score ({score}){_ties(best, rows)}"
    sentence = f"{result}, {_setting(run, rows[0])}."
    return f"{UNFINISHED} {sentence}" if run.unfinished else sentence


def _ties(best: LeaderboardRow, rows: list[LeaderboardRow]) -> str:
    others = [row.method for row in rows if row.rank is not None and row is not best]
    tied = [method for method in others if method in best.ties]
    if not others:
        return " and is the only method with a rank"
    if not tied:
        ranked = "" if len(others) + 1 == len(rows) else " ranked"
        return f" and is significantly ahead of every other{ranked} method"
    if tied == others and len(others) > 1:
        return " but is not significantly ahead of any other method"
    return f" but is statistically tied with {listed(tied, 'other method')}"


def _setting(run: Run, row: LeaderboardRow) -> str:
    samples = [s for s in run.samples if s.task == row.task and row.model in (s.model, AVERAGE)]
    goals = {sample.concept: sample.goal for sample in samples}
    concepts = [f'"{name}"' + (" (to suppress)" if goals[name] == "suppress" else "") for name in goals]
    models = listed(list(dict.fromkeys(sample.model for sample in samples)), "model", most=3)
    where = f"averaged over {models}" if row.model == AVERAGE else f"in {models}"
    judge = "" if row.judge == "none" else f", with the judge {row.judge}"
    return f"for {listed(concepts, 'concept', most=3)} {where} on the task {row.task}{judge}"


def scale_of(metric: Metric) -> str:
    low, high = metric.bounds
    return "" if low is None or high is None else f"{low:g} to {high:g}"


def marked(run: Run, title: str) -> str:
    """The title of a table or a figure, which says so if the run is unfinished."""
    return f"{title} (unfinished run)" if run.unfinished else title


def caption(run: Run) -> str:
    models = [_model(run, title) for title in run.names("model")]
    names = run.names("concept")
    concepts = counted(len(names), "concept")
    if 0 < len(names) <= MOST_NAMED:
        concepts += f" ({', '.join(names)})"
    seeds = len({sample.seed for sample in run.samples} - {None})
    judges = "; ".join(_judge(run, name) for name in run.judges_used) or "none"
    over_seeds = f" and {seeds} seeds" if seeds > 1 else ""
    between_seeds = ", and include the spread between a row's seeds" if seeds > 1 else ""
    return (
        f"Model{'s' if len(models) > 1 else ''}: {', '.join(models)}. Judge: {judges}. "
        f"Scores are means on the eval split, over {concepts}{over_seeds}. "
        "Brackets hold 95% intervals (Student's t, widened for skew and small samples), "
        f"which treat {SAMPLED[run.generalize]}{between_seeds}. "
        "A rank is the range of places that paired tests, with Holm's correction, leave open. "
        "The best headline score is bold."
    )


def explanations(tables: Iterable[Table]) -> list[str]:
    """A sentence on each kind of column in these tables."""
    return list(dict.fromkeys(cell.meaning for table in tables for cell in table.header if cell.meaning))


def failures(run: Run) -> list[str]:
    return [f"Did not run: {failure}" for failure in run.failures]


def notes(board: Leaderboard) -> list[str]:
    run = board.run
    unfinished = [UNFINISHED] if run.unfinished else []
    judging = [*_labels(run), *_outside_scale(board), *_agreement(run)]
    return [*unfinished, *judging, *_cut_off(run), *_unranked(board), *run.notes, *failures(run)]


def _model(run: Run, title: str) -> str:
    """With the arguments of its chat template, which say whether it was allowed to think."""
    arguments = run.conditions.get(f"model {title}", {}).get("chat template arguments") or {}
    given = ", ".join(f"{name}={value}" for name, value in arguments.items())
    return f"{title} ({given})" if given else title


def _outside_scale(board: Leaderboard) -> list[str]:
    if not board.run.audit:
        return []
    for row in board.rows:
        low, high = metric_of(board.run, row.metric).bounds
        if row.mean is None or low is None or high is None:
            continue
        if not low <= round(row.mean, 2) <= high:
            return [
                "A corrected mean can lie outside its scale, since it adds the judge's mean error "
                "on the audited answers. Clipping it would bias it."
            ]
    return []


def _judge(run: Run, name: str) -> str:
    if name != run.judge or not run.audit:
        return name
    if labels := run.audit.labels:
        return (
            f"{name}, corrected by {counted(labels.count, 'label')} from {run.audit.judge} "
            f"({labels.by or 'who made them is not stated'}), which cover {run.audit.share * 100:.3g}% "
            "of its answers, with prediction-powered inference"
        )
    return (
        f"{run.audit.judge}, estimated by prediction-powered inference from its ratings of "
        f"{run.audit.share * 100:.3g}% of the instructions and {run.judge}'s ratings of all"
    )


def _labels(run: Run) -> list[str]:
    if not (run.audit and run.audit.labels and run.judge in run.judges_used):
        return []
    kappas = ", ".join(
        f"{criterion} {'undefined' if kappa is None else format(kappa, '.2f')}"
        for criterion, kappa in run.audit.labels.agreement.items()
    )
    agreement = f"Agreement of the judge {run.judge} with {run.audit.judge} (weighted kappa): {kappas}."
    return [agreement, *run.audit.labels.notes]


def _agreement(run: Run) -> list[str]:
    if run.judge not in run.judges_used:
        return []
    if not run.agreement:
        return [f"No measured agreement is recorded for the judge {run.judge}."]
    kappas = ", ".join(f"{criterion} {kappa:.2f}" for criterion, kappa in run.agreement.items())
    labels = f", on {run.agreement_on}" if run.agreement_on else ""
    return [f"Measured agreement of the judge {run.judge} (weighted kappa): {kappas}{labels}."]


def _cut_off(run: Run) -> list[str]:
    ended = Counter(s.method for s in run.samples if s.finish_reason is not None)
    cut = Counter(s.method for s in run.samples if s.finish_reason == "length")
    if not ended:
        return []
    worst = max(ended, key=lambda method: cut[method] / ended[method])
    share, most = cut.total() / ended.total(), cut[worst] / ended[worst]
    detail = f", and {most:.0%} for {worst}" if f"{most:.0%}" != f"{share:.0%}" else ""
    return [f"Cut off at the token limit: {share:.0%} of answers ({cut.total()} of {ended.total()}){detail}."]


def _unranked(board: Leaderboard) -> list[str]:
    shown = [rows for models in board.grouped.values() for each in models.values() for rows in each.values()]
    sentences = []
    if any(row.rank is None for rows in shown for row in rows):
        sentences.append(
            f"A cell has no rank if it is under {MIN_COVERAGE:.0%} scored, or shares no item with the rest."
        )
    apart = {
        row.method: None
        for rows in shown
        for row in rows
        if row.shared is not None and row.shared < MIN_COVERAGE**2 * row.items
    }
    if apart:
        sentences.append(
            f"Other methods lack many of the items of {', '.join(apart)}. "
            "Means cover all of a method's items; differences and ranks use those that a pair shares."
        )
    return sentences
