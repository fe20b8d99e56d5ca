"""Steerboard's side of each comparison."""

import json
from statistics import fmean
from time import perf_counter

import torch

import harness
from bench import workload
from harness.cli import app
from harness.engine.backend import LocalBackend, open_backend
from harness.engine.linear import PackedWeights, use_onednn
from harness.engine.request import Continuation
from harness.engine.shadow import shadow


def run(case, folder):
    """A whole run. `seconds` is the part spent generating: engine set-up, prompts and storing included."""
    generate, spans = LocalBackend.generate, []

    def timed(*arguments):
        start = perf_counter()
        yield from generate(*arguments)
        spans.append(perf_counter() - start)

    LocalBackend.generate = timed
    config, out = folder / "config.yaml", folder / "out"
    model = workload.load(case) if case.via == "api" else None
    start = perf_counter()
    if model:
        harness.run(config, out, model.module, model.tokenizer)
    else:
        app(["run", str(config), "--out", str(out)], standalone_mode=False)
    whole = perf_counter() - start
    samples = [json.loads(line) for line in (out / "samples.jsonl").read_bytes().splitlines()]
    assert len(samples) == case.instructions * case.strengths
    return {"tokens": sum(sample["tokens"] for sample in samples), "seconds": sum(spans), "whole": whole}


def surprise(case, folder):
    model = workload.load(case)
    texts = [Continuation(*pair) for pair in workload.answered(case, model, folder)]
    start = perf_counter()
    found = [-fmean(one.log_probabilities) for one in open_backend(model.module, ()).likelihoods(texts)]
    return {
        "tokens": sum(len(t.tokens) for t in texts),
        "seconds": perf_counter() - start,
        "mean": fmean(found),
    }


@torch.inference_mode()
def ceiling(case, folder, rows=256):
    """The rate of decoding if nothing but the linear layers took time."""
    module = shadow(workload.load(case).module)
    PackedWeights().install(module)
    use_onednn(module)
    layers = [part for part in module.modules() if isinstance(part, torch.nn.Linear)]
    inputs = [layer.weight.new_ones(rows, layer.in_features) for layer in layers]
    times = []
    for _ in range(4):
        start = perf_counter()
        for layer, states in zip(layers, inputs, strict=True):
            output = layer(states)
        output[0, 0].item()  # waits for a GPU
        times.append(perf_counter() - start)
    flops = 2 * rows * sum(layer.weight.numel() for layer in layers)
    return {"tokens": rows, "seconds": min(times), "gflops": flops / min(times) / 1e9}
