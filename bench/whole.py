"""Steerboard's side of a whole run. The command imports torch itself, when it would for a user."""

import json
import shutil
from time import perf_counter

import harness
from harness.cli import app
from harness.runner import ask


def run(case, folder):
    """`seconds` is the part spent generating: engine set-up, prompts and storing included."""
    generate, spans = ask._metered, []

    def timed(*arguments):
        start = perf_counter()
        yield from generate(*arguments)
        spans.append(perf_counter() - start)

    ask._metered = timed
    config, out = folder / "config.yaml", folder / "out"
    if case.via == "api":
        from bench.workload import load

        model = load(case)
        start = perf_counter()
        harness.run(config, out, model.module, model.tokenizer)
    else:
        start = perf_counter()
        app(["run", str(config), "--out", str(out)], standalone_mode=False)
    whole = perf_counter() - start
    samples = [json.loads(line) for line in (out / "samples.jsonl").read_bytes().splitlines()]
    assert len(samples) == case.instructions * case.strengths
    return {"tokens": sum(sample["tokens"] for sample in samples), "seconds": sum(spans), "whole": whole}


def second_run(case, folder):
    """In a process that has made the same run before, so that the GPU's kernels are loaded."""
    for _ in range(2):
        shutil.rmtree(folder / "out")
        result = run(case, folder)
    return result
