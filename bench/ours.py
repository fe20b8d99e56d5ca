"""Steerboard's side of the comparisons that use the engine alone."""

from statistics import fmean
from time import perf_counter

import torch

from bench import workload
from harness.engine.backend import COMPILING_TOKENS, open_backend
from harness.engine.compiled import can_compile, compiled_model
from harness.engine.linear import PackedWeights, use_onednn
from harness.engine.request import Continuation
from harness.engine.shadow import shadow


def compiling(case, folder):
    """Compiles what the case needs, as a machine's first long job on this model would."""
    if case.instructions * case.strengths * case.new_tokens < COMPILING_TOKENS or torch.cuda.is_available():
        return {"seconds": 0}
    module = workload.load(case).module
    start = perf_counter()
    if can_compile(module) and open_backend(module, ()).route().name == "fast":
        compiled_model(module, PackedWeights())
    return {"seconds": perf_counter() - start}


def surprise(case, folder):
    """`whole` adds the engine's self-check to `seconds`, as it does for generation."""
    model = workload.load(case)
    texts = [Continuation(*pair) for pair in workload.answered(case, model, folder)]
    opened, backend = perf_counter(), open_backend(model.module, ())
    backend.route()
    start = perf_counter()
    found = [-fmean(one.log_probabilities) for one in backend.likelihoods(texts)]
    return {
        "tokens": sum(len(t.tokens) for t in texts),
        "seconds": perf_counter() - start,
        "whole": perf_counter() - opened,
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
