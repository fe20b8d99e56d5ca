"""What a token costs a model, and how fast this processor is. Both are rough, and neither needs torch."""

import json
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.config.models import ModelSpec
from harness.errors import Result, SteerboardError

# Attention, norms and sampling take as long as so many operations, for each block and unit of width.
OVERHEAD = 13_000
SIDE, TRIES = 384, 100  # of the timed product. It takes a millisecond, so a busy machine spares some tries


@dataclass(frozen=True)
class TokenCost:
    """In floating-point operations."""

    read: float  # a pass through the blocks
    predicted: float  # and through the output layer
    generated: float  # one at a time, from a cache


def token_cost(spec: ModelSpec) -> TokenCost:
    """From the model's config.json. Raises, with the reason, where its time cannot be known."""
    require_no_gpu(spec.title, spec.device)
    return _from_config(spec, _cost_of)


def depth(spec: ModelSpec) -> int:
    """The number of blocks, from the model's config.json. Raises where it cannot be known."""
    return _from_config(spec, _depth_of)


def _from_config(spec: ModelSpec, read: Callable[[dict[str, Any]], Result]) -> Result:
    file = _config_file(spec)
    try:
        config = json.loads(file.read_bytes())
        return read(config.get("text_config") or config)
    except (OSError, ValueError, TypeError, AttributeError, ZeroDivisionError):
        raise SteerboardError(f"the config.json of {spec.title} does not give its size") from None


def require_no_gpu(name: str, device: str) -> None:
    if device != "cpu" and (device != "auto" or shutil.which("nvidia-smi")):
        raise SteerboardError(f"{name} would run on a GPU, whose speed a dry run cannot measure")


def operations_per_second() -> float:
    """Of a float32 matrix product on all cores. The fastest try counts, since others may be interrupted."""
    import numpy as np

    left, right, product = np.ones((3, SIDE, SIDE), np.float32)
    times = []
    for _ in range(TRIES):
        start = time.perf_counter()
        np.matmul(left, right, out=product)
        times.append(time.perf_counter() - start)
    return 2 * SIDE**3 / min(times)


def _config_file(spec: ModelSpec) -> Path:
    """A dry run needs no network, so a hub model's file has to be in the cache."""
    if Path(spec.name).is_absolute():
        return Path(spec.name, "config.json")
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # of a malformed name, which loading explains
        if isinstance(file := try_to_load_from_cache(spec.name, "config.json", revision=spec.revision), str):
            return Path(file)
    revision = f" --revision {spec.revision}" if spec.revision else ""
    command = f"hf download {spec.name} config.json{revision}"
    raise SteerboardError(f"the size of {spec.title} is not known until you run `{command}`")


def _depth_of(config: dict[str, Any]) -> int:
    depth: Any = config.get("num_hidden_layers") or config.get("n_layer")
    return int(depth)


def _cost_of(config: dict[str, Any]) -> TokenCost:
    def first(*names: str) -> Any:
        return next((config[name] for name in names if config.get(name)), None)

    width, depth = first("hidden_size", "n_embd", "n_embed"), _depth_of(config)
    heads = first("num_attention_heads", "n_head")
    head_width = first("head_dim") or width / heads
    attention = 2 * width * head_width * (heads + (first("num_key_value_heads") or heads))
    inner = first("moe_intermediate_size", "intermediate_size") or 8 * width / 3
    feed_forward = 3 * width * inner * (first("num_experts_per_tok") or 1)
    read = 2 * depth * (attention + feed_forward)
    predicted = read + 2 * width * first("vocab_size")
    return TokenCost(read=read, predicted=predicted, generated=predicted + OVERHEAD * depth * width)
