"""Generates the answers that the store lacks, and scores them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from harness.config.decoding import Decoding
from harness.engine.request import Completion, Request, RowError
from harness.progress import meter
from harness.records import Answer, FinishReason, Item
from harness.runner.grading import Scores
from harness.runner.rows import Recipe
from harness.runner.surprise import cheap_scorer
from harness.runner.workbench import Workbench
from harness.store import key_of


@dataclass(frozen=True, eq=False)
class Job:
    """One answer to make and to score."""

    recipe: Recipe
    item: Item
    decoding: Decoding
    sample: int = 0
    metrics: tuple[str, ...] = ()
    judged: bool = True
    lazy: bool = False  # a rating of 0 ends its rating


@dataclass(frozen=True)
class Outcome:
    answer: Answer
    finish_reason: FinishReason
    thinking: str | None
    scores: Scores


def evaluate(bench: Workbench, jobs: Sequence[Job]) -> dict[Job, Outcome]:
    """Leaves out the jobs of rows that fail."""
    judge = bench.plan.judge

    def start(job: Job, outcome: Outcome) -> None:
        if judge and job.judged:
            bench.grader.start(outcome.answer, judge.scorers[:1] if job.lazy else judge.scorers)

    outcomes = generate(bench, jobs, start)
    for lazy in (False, True):
        rated = [outcome for job, outcome in outcomes.items() if job.judged and job.lazy == lazy]
        if judge and rated:
            ratings = bench.grader.ratings(judge.scorers, [outcome.answer for outcome in rated], lazy)
            for outcome, scores in zip(rated, ratings, strict=True):
                outcome.scores.update(scores)
    for name in dict.fromkeys(name for job in outcomes for name in job.metrics):
        asked = [outcome for job, outcome in outcomes.items() if name in job.metrics]
        measured = bench.grader.score(cheap_scorer(name, bench), [outcome.answer for outcome in asked])
        for outcome, score in zip(asked, measured, strict=True):
            outcome.scores[name] = score
    return outcomes


def generate(
    bench: Workbench, jobs: Sequence[Job], on_answer: Callable[[Job, Outcome], None] = lambda *_: None
) -> dict[Job, Outcome]:
    summaries = bench.fitter.summaries(dict.fromkeys(job.recipe for job in jobs))
    outcomes: dict[Job, Outcome] = {}
    waiting: dict[str, list[Job]] = defaultdict(list)

    def deliver(job: Job, tokens: list[int], reason: FinishReason, text: str, thinking: str | None) -> None:
        answer = Answer(job.recipe.concept, shown(job.item), text, tuple(tokens), job.item)
        outcomes[job] = Outcome(answer, reason, thinking, {})
        on_answer(job, outcomes[job])

    for job in jobs:
        if summary := summaries.get(job.recipe):
            draw = (bench.config.seed, job.sample) if job.decoding.temperature else None
            key = key_of("answer", bench.identity, summary.effect, vars(job.item), vars(job.decoding), draw)
            if stored := bench.store.get(key):
                deliver(job, *stored)
            else:
                waiting[key].append(job)
    for key, made in _complete(bench, waiting) if waiting else ():
        bench.store.put(key, made)
        for job in waiting[key]:
            deliver(job, *made)
    return {job: outcomes[job] for job in jobs if job.recipe.row not in bench.failed}


def shown(item: Item) -> str:
    """The instruction as judges and reports get it: a conversation in full."""
    turns = [f"{role}: {text}" for role, text in (*item.history, ("user", item.instruction))]
    return "\n\n".join(turns) if item.history else item.instruction


def seed_of(seed: int, item: Item, sample: int = 0) -> int:
    """Randomness belongs to the item, so that every row draws the same numbers for it."""
    return int(key_of(seed, item.instruction, item.history, sample)[:15], 16)


def _complete(bench: Workbench, waiting: dict[str, list[Job]]) -> Iterator[tuple[str, list[Any]]]:
    model = bench.model
    steerings = bench.fitter.steerings(
        list(dict.fromkeys(j.recipe for jobs in waiting.values() for j in jobs))
    )
    # Rows share a batch unless their weights differ.
    groups: dict[Any, dict[str, Request]] = defaultdict(dict)
    prompts: dict[Any, tuple[int, ...]] = {}

    def rows(key: str) -> list[str]:
        return [job.recipe.row for job in waiting[key] if job.recipe.row not in bench.failed]

    for key, jobs in waiting.items():
        for job in [job for job in jobs if job.recipe in steerings][:1]:
            steering, room = steerings[job.recipe], job.decoding.max_new_tokens
            with bench.guard(*rows(key)):
                if (text := (job.item, steering.system, steering.prefix, room)) not in prompts:
                    prompts[text] = model.prompt(job.item, steering, room)
                seed = seed_of(bench.config.seed, job.item, job.sample)
                request = Request(prompts[text], job.decoding, steering.edits, seed, steering.program)
                groups[steering.adapter][key] = request
    with meter(len(waiting), "Generating") as advance:
        for key, request, done in surviving(bench, partial(_metered, bench, advance), groups, rows):
            yield key, [done.tokens, done.finish_reason, *model.chat.read(request.prompt, done.tokens)]


def _metered(
    bench: Workbench, advance: Callable[[float], None], requests: list[Request], adapter: Any
) -> Iterator[Completion]:
    """Counts by the token, since a batch's answers end together and would misjudge the time left."""
    left = [1.0] * len(requests)

    def on_token(index: int, _: int) -> None:
        share = 1 / requests[index].decoding.max_new_tokens
        left[index] -= share
        advance(share)

    for done in bench.generate(requests, adapter, on_token):
        advance(left[done.index])
        yield done


def surviving(
    bench: Workbench, call: Callable, groups: dict[Any, dict[str, Any]], rows: Callable[[str], list[str]]
) -> Iterator[tuple[str, Any, Any]]:
    """Each request's key, itself and its result, an adapter at a time. A fault fails only its own rows."""
    for adapter, requests in groups.items():
        while keys := [key for key in requests if rows(key)]:
            try:
                for done in call([requests[key] for key in keys], adapter):
                    yield keys[done.index], requests.pop(keys[done.index]), done
            except RowError as error:
                for row in rows(keys[error.index]):
                    bench.fail(row, str(error))
                del requests[keys[error.index]]
            except Exception:
                if adapter is None:
                    raise
                with bench.guard(*(row for key in keys for row in rows(key))):
                    raise
