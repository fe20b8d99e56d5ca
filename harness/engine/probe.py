"""Decides whether the fast engine runs a model exactly, by trying it."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from harness.config.decoding import Decoding
from harness.engine.attention import UnsupportedError
from harness.engine.cache import most_pages
from harness.engine.cuda import best_decode
from harness.engine.linear import use_onednn
from harness.engine.packed import PackedModel
from harness.engine.prefill import Prefill
from harness.engine.request import Request
from harness.engine.rows import Row
from harness.engine.shadow import shadow
from harness.steering import Edit

_LONG, _SHORT, _NEXT = (11, 12, 13, 14, 15), (11, 12, 21), 22


@dataclass(frozen=True)
class Fit:
    page_bytes: int  # of keys and values
    max_length: float  # of the rows that it runs exactly


def probe(module: Any) -> Fit | str:
    """What the fast engine needs to know of a model, or else why it cannot run it."""
    try:
        return Fit(_compare(module), _max_length(module))
    except UnsupportedError as error:
        return str(error)
    except Exception as error:  # stock code fails in any number of ways on inputs that it does not expect
        return f"it raises {type(error).__name__} on packed tokens"


@torch.inference_mode()
def _compare(module: Any) -> int:
    """Checks a row that shares a prefix, is padded and takes a cached step, against the stock forward."""
    model = PackedModel(module)
    if getattr(module, "_is_stateful", False) or any(
        isinstance(p, nn.Conv1d) for p in model.blocks.modules()
    ):
        raise UnsupportedError("it mixes tokens outside attention")
    split = (Edit(0, lambda hidden, _: hidden),)
    rows = [
        Row(0, Request(_LONG, Decoding(max_new_tokens=2))),
        Row(1, Request(_SHORT, Decoding(max_new_tokens=2), split)),
    ]
    decode = best_decode(module)(model, sum(map(most_pages, rows)))
    cache = decode.cache
    for row in rows:
        cache.add(row)
    prefill = Prefill(model, rows, cache)
    prefill.run(prefill.bounds[1:] - 1)
    for row in rows:
        row.answer.append(_NEXT)
    logits = model.logits(decode.run())
    ids = torch.tensor([[*_SHORT, _NEXT]], device=module.device)
    use_onednn(stock := shadow(module))
    expected = stock(input_ids=ids, use_cache=False).logits[0, -1].float()
    error = float((logits[1] - expected).std() / expected.std())
    if not error <= max(1e-3, 16 * torch.finfo(module.dtype).eps):
        raise UnsupportedError(f"its logits differ by {error:.2g} of their spread")
    return sum(pool[0].nbytes for pair in cache.layers.values() for pool in pair)


def _max_length(module: Any) -> float:
    """Past some length, a few models treat every token by the length of the whole pass."""
    config = module.config.get_text_config()
    limits = [getattr(config, "floor_scale", math.inf) - 1]
    rope = getattr(config, "rope_parameters", None) or {}
    for settings in (rope, *(value for value in rope.values() if isinstance(value, dict))):
        if settings.get("rope_type") == "longrope":
            limits.append(settings["original_max_position_embeddings"])
        elif settings.get("rope_type") == "dynamic":
            limits.append(config.max_position_embeddings)
    return min(limits)
