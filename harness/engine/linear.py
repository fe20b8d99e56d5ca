"""Removable passes: on the CPU, linear layers run on oneDNN, or on weights that are packed in advance.

Most checkpoints hold 16 bits a weight, even where they run in float32. FBGEMM keeps such weights in
float16 and widens them as it multiplies, so its arithmetic is float32 and it reads half as much.
"""

import gc
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from harness.engine.memory import free_bytes, out_of_memory

MAX_PACKED_BYTES = 2 * 2**30  # packing makes a second copy, which a large model cannot afford
FBGEMM_OUTPUTS = 4096  # in one product. A whole vocabulary would leave the processor's cache


class _Packed(NamedTuple):
    fingerprint: Tensor  # of the weight that it came from
    linear: Callable[[Tensor | None, Tensor], Tensor]  # of a bias and states


def use_onednn(shadow: Any) -> None:
    for layer in filter(_suits, shadow.modules()):
        layer.forward = partial(_linear, layer.weight, layer.bias)


def onednn_weight(layer: Any) -> Tensor:
    """What a layer that runs on oneDNN multiplies by, packed or not."""
    return layer.forward.args[0]


def has_bfloat16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def packing_helps_prompts(module: Any) -> bool:
    """Whether it also speeds up a pass over many tokens, which in float32 only FBGEMM does."""
    weights = (layer.weight for layer in filter(_suits, module.modules()))
    return any(weight.dtype == torch.bfloat16 or _suits_fbgemm(weight[:1]) for weight in weights)


class PackedWeights:
    """Kept from one call to the next, for as long as the weights that they came from are unchanged."""

    def __init__(self) -> None:
        self._known: dict[str, _Packed] = {}  # by path

    @torch.no_grad()
    def install(self, shadow: Any) -> None:
        """Comes before `use_onednn`, and does nothing if there is no room."""
        layers = {path: part for path, part in shadow.named_modules() if _suits(part)}
        size = sum(_packed_bytes(layer.weight) for layer in layers.values())
        earlier, self._known = self._known, {}
        if size > MAX_PACKED_BYTES or (not earlier and size > free_bytes(torch.device("cpu")) / 4):
            return
        try:
            _drop_changed(earlier, layers)
            self._known = {path: earlier.get(path) or _pack(layer.weight) for path, layer in layers.items()}
        except (MemoryError, RuntimeError) as error:
            if not out_of_memory(error):
                raise
        for path, packed in self._known.items():
            layers[path].forward = partial(packed.linear, layers[path].bias)


def _suits(part: nn.Module) -> bool:
    if type(part) is not nn.Linear or "forward" in vars(part) or type(part.weight) is not nn.Parameter:
        return False
    if not (part.weight.is_cpu and torch.backends.mkldnn.is_available()):
        return False
    dtype = part.weight.dtype
    return dtype == torch.float32 or (dtype == torch.bfloat16 and has_bfloat16())


def _packed_bytes(weight: Tensor) -> int:
    """An estimate, from its first row."""
    return weight.nbytes // 2 if _suits_fbgemm(weight[:1]) else weight.nbytes


def _suits_fbgemm(weight: Tensor) -> bool:
    """Whether float16 holds every row to within float32's own rounding."""
    engines = torch.backends.quantized
    has_fbgemm = "fbgemm" in engines.supported_engines and engines.engine in ("x86", "fbgemm")
    if weight.dtype != torch.float32 or not has_fbgemm:
        return False
    rounding = torch.finfo(torch.float32).eps
    return all(
        (rows.half().float().sub_(rows).norm(dim=1) <= rounding * rows.norm(dim=1)).all()
        for rows in weight.split(FBGEMM_OUTPUTS)
    )


def _drop_changed(known: dict[str, _Packed], layers: dict[str, Any]) -> None:
    changed = [
        path
        for path, packed in known.items()
        if path not in layers or not torch.equal(packed.fingerprint, _fingerprint(layers[path].weight))
    ]
    for path in changed:
        del known[path]
    if changed:
        gc.collect()  # the shadows of earlier calls hold cycles, and through them these copies


def _fingerprint(weight: Tensor) -> Tensor:
    """A change through `.data`, as in merging an adapter, leaves no trace but in the content."""
    vector = torch.randn(1, weight.shape[1], generator=torch.Generator().manual_seed(0))
    return _linear(weight, None, vector.to(weight.dtype))


def _pack(weight: Tensor) -> _Packed:
    fingerprint = _fingerprint(weight)
    if _suits_fbgemm(weight):
        parts = [torch.ops.quantized.linear_prepack_fp16(rows) for rows in weight.split(FBGEMM_OUTPUTS)]
        return _Packed(fingerprint, partial(_fbgemm_linear, parts))
    return _Packed(fingerprint, partial(_linear, torch.ops.mkldnn._reorder_linear_weight(weight, 256)))


def _linear(weight: Tensor, bias: Tensor | None, states: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(states, weight, bias, "none", [], "")


def _fbgemm_linear(parts: list[torch.ScriptObject], bias: Tensor | None, states: Tensor) -> Tensor:
    outputs = [torch.ops.quantized.linear_dynamic_fp16.op(states, part) for part in parts]
    output = outputs[0] if len(outputs) == 1 else torch.cat(outputs, -1)
    return output if bias is None else output.add_(bias)
