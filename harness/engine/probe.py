"""Decides which paths run a model exactly, by trying them."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from harness.config.decoding import Decoding
from harness.engine.attention import UnsupportedError, unplanned_attention
from harness.engine.batched import BatchedModel, Stream
from harness.engine.cuda import open_decode
from harness.engine.linear import use_onednn
from harness.engine.packed import PackedModel
from harness.engine.prefill import Prefill
from harness.engine.request import Request
from harness.engine.rows import Row
from harness.engine.shadow import shadow
from harness.steering import Edit

_LONG, _SHORT, _NEXT = (11, 12, 13, 14, 15), (11, 12, 21), (22, 23)
_DECODING = Decoding(max_new_tokens=3)


@dataclass(frozen=True)
class Fit:
    page_bytes: int  # of keys and values
    row_bytes: int  # of recurrent states
    max_length: float  # of the rows that it runs exactly


def probe(module: Any) -> Fit | str:
    """What the fast engine needs to know of a model, or else why it cannot run it."""
    try:
        return _try_packed(module)
    except UnsupportedError as error:
        return str(error)
    except Exception as error:  # stock code fails in any number of ways on inputs that it does not expect
        return f"it raises {type(error).__name__} on packed tokens"


def max_padded_length(module: Any) -> float:
    """Up to what length the stock forward pass gives a row with padding what it gives that row alone."""
    rows = [Row(number, Request(prompt, _DECODING)) for number, prompt in enumerate((_LONG, _SHORT))]
    try:
        stream = Stream(BatchedModel(module, math.inf), rows)
        _compare(module, stream.logits(1, use_cache=True)[1, 0], rows[1])
        _compare_step(module, stream, rows[1])
    except Exception:
        return 0
    return _max_length(module)


def can_join_caches(module: Any) -> bool:
    """Whether prompts may run apart, and then take their steps together. Only a CPU gains by it."""
    if module.device.type != "cpu":
        return False
    rows = [Row(number, Request(prompt, _DECODING)) for number, prompt in enumerate((_LONG * 4, _SHORT))]
    try:
        stream = Stream(BatchedModel(module, math.inf), rows)
        stream.start_in_parts(max_tokens=1)
        _compare_step(module, stream, rows[1])
    except Exception:
        return False
    return True


def _compare_step(module: Any, stream: Stream, row: Row) -> None:
    stream.keep([row])
    row.answer.append(_NEXT[0])
    _compare(module, stream.logits(1, use_cache=True)[0, 0], row)


@torch.inference_mode()
def _try_packed(module: Any) -> Fit:
    """Checks a row that shares a prefix, is set apart late, is padded and takes cached steps."""
    model = PackedModel(module)
    if getattr(module, "_is_stateful", False) and not model.mixers:
        raise UnsupportedError("it keeps a state outside attention")
    splits = [
        (),
        (Edit(0, lambda hidden, _: hidden),),
        (Edit(max(len(model.blocks) - 2, 0), lambda hidden, _: hidden),),
    ]
    rows = [
        Row(number, Request(prompt, _DECODING, edits))
        for number, (prompt, edits) in enumerate(zip((_LONG, _LONG, _SHORT), splits, strict=True))
    ]
    decode = open_decode(model, pages=len(rows), max_rows=len(rows), row_pages=1)
    cache = decode.cache
    for row in rows:
        cache.add(row)
    prefill = Prefill(model, rows, cache)
    prefill.run(prefill.bounds[1:] - 1)
    for token in _NEXT if model.mixers else _NEXT[:1]:  # a second step shows that the first kept its state
        for row in rows:
            row.answer.append(token)
        states = decode.run()
    _compare(module, model.logits(states)[-1], rows[-1])
    return Fit(
        page_bytes=sum(pool[0].nbytes for pair in cache.layers.values() for pool in pair),
        row_bytes=sum(pool[0].nbytes for pools in cache.recurrent.pools.values() for pool in pools),
        max_length=_max_length(module),
    )


@torch.no_grad()
def _compare(module: Any, logits: Tensor, row: Row) -> None:
    ids = torch.tensor([[*row.job.prompt, *row.answer]], device=module.device)
    use_onednn(stock := shadow(module))
    with unplanned_attention():
        expected = stock(input_ids=ids, use_cache=False).logits[0, -1].float()
    if error := beyond_rounding(logits, expected, module.dtype):
        raise UnsupportedError(f"its logits differ by {error:.2g} of their spread")


def beyond_rounding(logits: Tensor, expected: Tensor, dtype: torch.dtype) -> float | None:
    """Their difference as a share of their spread, unless rounding in `dtype` explains it."""
    error = float((logits - expected).std() / expected.std())
    return None if error <= max(1e-3, 16 * torch.finfo(dtype).eps) else error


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
