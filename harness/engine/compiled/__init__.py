"""A removable pass: on a CPU, a long job in bfloat16 runs on compiled blocks and compiled attention."""

from typing import Any

import torch
from torch import Tensor

from harness.config.decoding import Decoding
from harness.engine.attention import NAME
from harness.engine.compiled.decode import CompiledDecode
from harness.engine.compiled.halves import Halves, can_halve
from harness.engine.compiled.kernels import has_compiler
from harness.engine.decode import Decode
from harness.engine.linear import PackedWeights, has_bfloat16
from harness.engine.packed import PackedModel
from harness.engine.prefill import Prefill
from harness.engine.probe import beyond_rounding
from harness.engine.request import Request
from harness.engine.rows import Row
from harness.engine.shadow import shadow
from harness.model.blocks import find_blocks
from harness.progress import say


def can_compile(module: Any) -> bool:
    """In float32 the linear layers take most of the time, and compiling gains next to nothing."""
    return (
        module.device.type == "cpu" and module.dtype == torch.bfloat16 and has_bfloat16() and has_compiler()
    )


def compiled_model(module: Any, weights: PackedWeights) -> PackedModel | None:
    """A model to step with `CompiledDecode`, unless compiling fails or changes its logits."""
    model, traced = PackedModel(module, weights), shadow(module)
    if model.key_sources:  # its blocks hand keys to one another, which no kernel would do
        return None
    traced.config._attn_implementation = NAME
    try:
        expected = _logits(model, Decode)
        for layer, block in enumerate(find_blocks(traced)):
            if can_halve(block):
                model.forwards[layer] = Halves(model.blocks[layer], model.forwards[layer], block)
        if error := beyond_rounding(_logits(model, CompiledDecode), expected, module.dtype):
            raise ValueError(f"the logits differ by {error:.2g} of their spread")
    except Exception as error:  # tracing, the compiler and its folder each fail in ways of their own
        reason = str(error).strip().partition("\n")[0]
        say(f"The engine runs without compiling, which failed with {type(error).__name__}: {reason}")
        return None
    return model


@torch.inference_mode()
def _logits(model: PackedModel, kind: type[Decode]) -> Tensor:
    """Of a step after two short prompts, which makes or loads every kernel."""
    prompts = ((11, 12, 13, 14, 15), (11, 12, 21))
    rows = [Row(number, Request(prompt, Decoding(max_new_tokens=2))) for number, prompt in enumerate(prompts)]
    decode = kind(model, len(rows), len(rows))
    for row in rows:
        decode.cache.add(row)
    prefill = Prefill(model, rows, decode.cache)
    prefill.run(prefill.bounds[1:] - 1)
    for row in rows:
        row.answer.append(22)
    return model.logits(decode.run())
