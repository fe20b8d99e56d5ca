"""Answers the eval split, and turns the outcomes into samples."""

from collections.abc import Sequence
from dataclasses import replace

from harness.data.tasks import Task
from harness.runner.answering import Job, Outcome, evaluate, shown
from harness.runner.grading import Scores
from harness.runner.rows import Recipe
from harness.runner.workbench import Workbench
from harness.stats.run import Sample
from harness.store import key_of


def eval_jobs(bench: Workbench, task: Task, recipe: Recipe) -> list[Job]:
    decoding = bench.config.generation.updated(task.generation).updated(recipe.generation)
    return [
        Job(recipe, item, decoding, sample, bench.plan.metrics(task))
        for item in task.items("eval", recipe.concept.name)
        for sample in range(task.samples)
    ]


def eval_samples(bench: Workbench, recipes: Sequence[Recipe]) -> list[Sample]:
    tasks = {
        job: task.name
        for task in bench.plan.tasks.values()
        for recipe in recipes
        if recipe.can("steer")
        for job in eval_jobs(bench, task, recipe)
    }
    outcomes = evaluate(bench, list(tasks))
    audited = _audit(bench, outcomes, tasks)
    samples = []
    for job, outcome in outcomes.items():
        answer = outcome.answer
        sample = Sample(
            bench.spec.title,
            job.recipe.row,
            tasks[job],
            answer.concept.name,
            answer.instruction,
            job.sample,
            answer.text,
            len(answer.tokens or ()),
            outcome.finish_reason,
            scores={},
            thinking=outcome.thinking,
            audited=audited.get(job),
            goal=answer.concept.goal,
        )
        samples.append(with_scores(sample, outcome.scores))
    return samples


def with_scores(sample: Sample, scores: Scores) -> Sample:
    return replace(
        sample,
        scores={name: score.value for name, score in scores.items()},
        unscored={name: score.reason or "" for name, score in scores.items() if score.value is None},
        reasoning={name: score.trace for name, score in scores.items() if score.trace},
    )


def _audit(
    bench: Workbench, outcomes: dict[Job, Outcome], tasks: dict[Job, str]
) -> dict[Job, dict[str, float | None]]:
    """The strong judge's scores on whole instructions, drawn at random and the same for every row."""
    if not (bench.plan.auditor and bench.config.audit):
        return {}
    drawn = set()
    for task in bench.plan.tasks.values():
        texts = sorted(map(shown, task.eval), key=lambda text: key_of("audit", bench.config.seed, text))
        drawn |= {(task.name, text) for text in texts[: max(2, round(bench.config.audit.share * len(texts)))]}
    jobs = [job for job, outcome in outcomes.items() if (tasks[job], outcome.answer.instruction) in drawn]
    ratings = bench.grader.ratings(bench.plan.auditor.scorers, [outcomes[job].answer for job in jobs])
    return {
        job: {k: score.value for k, score in scores.items()}
        for job, scores in zip(jobs, ratings, strict=True)
    }
