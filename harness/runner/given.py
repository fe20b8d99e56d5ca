"""Scores answers that were made elsewhere."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from harness.config.models import ModelSpec
from harness.config.schema import Config
from harness.config.source import Source
from harness.data.answers import GivenAnswer
from harness.errors import SteerboardError
from harness.judges import Judge
from harness.judges.metrics import scales
from harness.records import Answer, Concept
from harness.runner.evaluation import with_scores
from harness.runner.grading import Grader, Scores
from harness.runner.plan import Plan
from harness.runner.provenance import environment
from harness.runner.running import closing_judges, judged_by, suppression_notes
from harness.runner.surprise import cheap_scorer
from harness.runner.workbench import Workbench
from harness.stats.run import Run, Sample
from harness.store import Store, key_of


def score_given(
    given: Sequence[GivenAnswer], file: Path, judge: Judge | None, spec: ModelSpec | None, store: Store
) -> Run:
    answers = [
        Answer(Concept(row.concept, row.keywords, goal=row.goal), row.instruction, row.answer)
        for row in given
    ]
    bench = None
    if spec:
        config = Config(model=spec, methods={"baseline": {}})
        bench = Workbench(Plan(Source({}), config, [], {}, {}, {}, {}, None, judge, None), spec, store)
        answers = [replace(answer, tokens=_tokens(bench, answer.text)) for answer in answers]
    grader = Grader(store)
    with closing_judges(judge):
        scores: list[Scores] = grader.ratings(judge.scorers, answers) if judge else [{} for _ in answers]
    for name in scales:
        for known, score in zip(scores, grader.score(cheap_scorer(name, bench), answers), strict=True):
            known[name] = score
    if not judge and all(score.value is None for known in scores for score in known.values()):
        raise SteerboardError("there is nothing to score: give a judge, a model, or a `keywords` column")
    samples = []
    for row, answer, known in zip(given, answers, scores, strict=True):
        names = (
            row.model or (spec.title if spec else "unknown"),
            row.method,
            row.task or "answers",
            row.concept,
        )
        count = None if answer.tokens is None else len(answer.tokens)
        sample = Sample(*names, row.instruction, row.sample, row.answer, count, None, {}, goal=row.goal)
        samples.append(with_scores(sample, known))
    options = f"--judge {judge.name if judge else 'none'}" + (f" --model {spec.title}" if spec else "")
    return replace(
        judged_by(judge),
        samples=samples,
        notes=suppression_notes(answer.concept for answer in answers),
        conditions={"judge": judge and judge.identity},
        provenance={
            "command": f"steerboard score {file.name} --out DIR {options}",
            "config": {"judge": judge.identity if judge else "none"},
            "models": {spec.title: bench.pinned} if spec and bench else {},
            "hashes": {"files": {file.name: store.fingerprint(file)}},
            **environment(),
        },
        reference=next((row.method for row in given if row.method.casefold() == "baseline"), None),
    )


def _tokens(bench: Workbench, text: str) -> tuple[int, ...]:
    key = key_of("tokens", bench.identity, text)
    return tuple(bench.store.remember(key, lambda: bench.model.chat.encode(text)))
