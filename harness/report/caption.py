"""The sentences that say what a table shows, and what a reader should know before trusting it."""

from collections import Counter

from harness.report.board import Board
from harness.report.table import TIE
from harness.report.text import counted
from harness.stats.ranks import MIN_COVERAGE
from harness.stats.run import Run

UNITS = {
    "instructions": "clustered by instruction, with the concepts fixed",
    "concepts": "clustered by concept and by instruction, so they generalise over both",
}


def caption(run: Run) -> str:
    models = list(dict.fromkeys(sample.model for sample in run.samples))
    concepts = counted(len({sample.concept for sample in run.samples}), "concept")
    return (
        f"Model{'s' if len(models) > 1 else ''}: {', '.join(models)}. Judge: {_judge(run)}. "
        f"Means on the eval split, over {concepts}; n counts scored answers. "
        f"95% intervals (Student's t, widened for skew and small samples) are {UNITS[run.generalize]}. "
        "Rank, on the first metric, is 1 plus the number of significantly better methods "
        "(paired tests, Holm). "
        f"The best mean is bold, and {TIE} marks a tie for rank 1."
    )


def notes(board: Board) -> list[str]:
    run = board.run
    failures = [f"Did not run: {failure}" for failure in run.failures]
    return [*_agreement(run), *_cut_off(run), *_unranked(board), *run.notes, *failures]


def _judge(run: Run) -> str:
    if not run.audit:
        return run.judge
    return (
        f"{run.audit.judge}, estimated by prediction-powered inference from its ratings of "
        f"{run.audit.share * 100:.3g}% of the instructions and {run.judge}'s ratings of all"
    )


def _agreement(run: Run) -> list[str]:
    if run.judge == "none":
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


def _unranked(board: Board) -> list[str]:
    shown = [
        rows for models in board.grouped().values() for each in models.values() for rows in each.values()
    ]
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
