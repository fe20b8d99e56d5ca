"""Answers lm-eval's requests for many rows at once, and keeps each answer in the store."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from harness.config.decoding import Decoding
from harness.engine.request import Request
from harness.interop.lm_eval.prompts import Prompter
from harness.progress import track
from harness.records import Item
from harness.runner.answering import seed_of, surviving
from harness.runner.rows import Recipe
from harness.runner.workbench import Workbench
from harness.store import key_of


def respond(bench: Workbench, asked: Mapping[Recipe, Sequence[Any]]) -> dict[Recipe, list[Any]]:
    """lm-eval's response to each of a row's instances. Leaves out the rows that fail."""
    summaries, steerings = bench.fitter.summaries(asked), bench.fitter.steerings(list(asked))
    prepared: dict[Any, list[list[tuple[str, Any]]]] = {}
    keyed: dict[Recipe, list[list[tuple[str, Any]]]] = {}
    for recipe, steering in steerings.items():
        # Rows with the same words and instances have the same tokens.
        if (same := (steering.system, steering.prefix, recipe.generation, id(asked[recipe]))) not in prepared:
            prompter = Prompter(bench.model, steering.system, steering.prefix)
            found = _jobs(prompter, asked[recipe], recipe.generation, bench.config.seed)
            prepared[same] = [[(_key(job), job) for job in jobs] for jobs in found]
        row = key_of("lm-eval request", bench.identity, summaries[recipe].effect)
        keyed[recipe] = [[(row + key, job) for key, job in jobs] for jobs in prepared[same]]

    owners: dict[str, list[str]] = defaultdict(list)
    missing: dict[bool, dict[Any, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    for recipe, steering in steerings.items():
        for key, job in (entry for jobs in keyed[recipe] for entry in jobs):
            if bench.store.get(key) is None:
                owners[key].append(recipe.row)
                steered = replace(job, edits=steering.edits, program=steering.program)
                missing[isinstance(job, Request)][steering.adapter].setdefault(key, steered)

    def rows(key: str) -> list[str]:
        return [row for row in owners[key] if row not in bench.failed]

    for generates, groups in missing.items():
        results = surviving(bench, bench.generate if generates else bench.likelihoods, groups, rows)
        for key, job, done in track(results, sum(map(len, groups.values())), "Answering lm-eval"):
            value = [job.until.text(done.tokens)] if generates else [sum(done.log_probabilities), done.greedy]
            bench.store.put(key, value)
    return {
        recipe: [
            _response(instance.request_type, [bench.store.get(key) for key, _ in jobs])
            for instance, jobs in zip(asked[recipe], keyed[recipe], strict=True)
        ]
        for recipe in keyed
        if recipe.row not in bench.failed
    }


def _jobs(prompter: Prompter, instances: Sequence[Any], changes: Decoding, seed: int) -> Iterator[list[Any]]:
    repeats: Counter[Any] = Counter()
    for instance in instances:
        if instance.request_type == "generate_until":
            # The document names the random stream, since a steering's words change the context.
            name = key_of(instance.task_name, instance.doc_id, instance.idx)
            stream = seed_of(seed, Item(name), repeats[name])
            repeats[name] += 1
            context, options = instance.args[:2]
            yield [prompter.generate_until(context, options, changes, stream)]
        else:
            yield getattr(prompter, instance.request_type)(*instance.args)


def _key(job: Any) -> str:
    if isinstance(job, Request):
        until: Any = job.until
        return key_of(job.prompt, vars(job.decoding), until.stops, job.decoding.temperature and job.seed)
    return key_of(job.prompt, job.tokens)


def _response(kind: str, values: list[list[Any]]) -> Any:
    if kind == "loglikelihood_rolling":
        return sum(value[0] for value in values)
    return tuple(values[0]) if kind == "loglikelihood" else values[0][0]
