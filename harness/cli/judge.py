"""`steerboard judge`: how far a judge can be trusted."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from harness.errors import SteerboardError

if TYPE_CHECKING:
    from harness.judges import Judge
    from harness.judges.scorer import Scorer
    from harness.records import Score

app = typer.Typer(help="Measure and calibrate judges.", no_args_is_help=True)

Answers = Annotated[
    Path,
    typer.Argument(
        help="A table with concept, instruction and answer. Its labels, 0 to 2, are in any of "
        "concept_rating, instruction_rating and fluency_rating."
    ),
]
JudgeName = Annotated[str, typer.Option("--judge", help="A name in judges/, or a YAML file.")]


@app.command()
def check(
    file: Answers,
    name: JudgeName = "local",
    against: Annotated[str | None, typer.Option(help="Compare with this judge, not with labels.")] = None,
    worst: Annotated[int, typer.Option(min=0, help="Disagreements to show for each criterion.")] = 3,
    out: Annotated[Path, typer.Option(help="Where ratings are stored, to be reused.")] = Path(
        "results/judges"
    ),
) -> None:
    """Compare a judge with labels or another judge. It shows kappa, confusion and the worst cases."""
    from harness.judges.checking import compare, read_labelled
    from harness.judges.display import show
    from harness.runner.score import Grader
    from harness.store import open_store

    answers, reference = read_labelled(file)
    if not reference and not against:
        raise SteerboardError(f"{file} has no labels. Add a column such as concept_rating, or use --against.")
    with open_store(out) as store, _opened(name) as judge:

        def rate(scorer: Scorer, indices: Sequence[int]) -> dict[int, Score]:
            return dict(zip(indices, Grader(store).score(scorer, [answers[i] for i in indices]), strict=True))

        if against:
            with _opened(against) as other:
                reference = {s.name: rate(s, range(len(answers))) for s in other.scorers}
        comparisons = [
            compare(scorer.name, answers, labels, rate(scorer, sorted(labels)))
            for scorer in judge.scorers
            if (labels := reference.get(scorer.name))
        ]
    show(judge.name, other.name if against else "labels", file.name, comparisons, worst)


@app.command()
def calibrate(file: Answers, name: JudgeName) -> None:
    """Fit an in-process judge's cuts to labels. Put them in its YAML, and check them on other answers."""
    from harness.judges.agreement import best_cuts
    from harness.judges.chat_model import DigitScorer, expected
    from harness.judges.checking import read_labelled
    from harness.progress import track

    answers, reference = read_labelled(file)
    if not reference:
        raise SteerboardError(f"{file} has no labels. Add a column such as concept_rating.")
    cuts: dict[str, Any] = {}
    with _opened(name) as judge:
        for scorer in (scorer for scorer in judge.scorers if scorer.name in reference):
            if not isinstance(scorer, DigitScorer):
                raise SteerboardError(
                    f"only a judge of `kind: model` has cuts, and '{judge.name}' is not one"
                )
            indices, labels = zip(*reference[scorer.name].items(), strict=True)
            found = track(scorer.probabilities([answers[i] for i in indices]), len(indices), scorer.name)
            pairs = [(labels[place].value, expected(chances)) for place, chances in found if chances]
            if len({label for label, _ in pairs}) < 2:
                raise SteerboardError(f"{file}: cuts need answers with different {scorer.name} ratings")
            cuts[scorer.name] = best_cuts(*zip(*pairs, strict=True))
    typer.echo("cuts:")
    for criterion, (low, high) in cuts.items():
        typer.echo(f"  {criterion}: [{low:.5f}, {high:.5f}]")


@contextmanager
def _opened(name: str) -> Iterator[Judge]:
    from harness.config.source import Source
    from harness.judges import load_judge
    from harness.runner.score import closing_judges

    judge = load_judge(Source(name))
    if judge is None:
        raise SteerboardError("the judge `none` gives no ratings. Name another, such as `local`.")
    with closing_judges(judge):
        for scorer in judge.scorers:
            scorer.prepare()
        yield judge
