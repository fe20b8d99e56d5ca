"""Reads vectors from files, with whatever each format says about how to apply them."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from harness.config.base import Strict
from harness.config.directions import Where
from harness.errors import SteerboardError

if TYPE_CHECKING:
    from torch import Tensor

HEADER = "steerboard"  # the metadata entry of an exported .safetensors file
FORMAT = 1


class Use(Strict):
    """How a file says to apply one vector. The names are those of the method's options."""

    layer: int | None = Field(None, ge=0)
    module: str = ""
    strength: float | None = None
    """Absolute: it multiplies the vector at length 1."""
    mode: Literal["add", "clamp"] = "add"
    positions: Where = "all"
    first_token: bool | None = None


Saved = list[tuple["Tensor", Use]]


def read_vectors(file: Path) -> Saved:
    """A bare tensor keeps its shape. Nothing in the file is run."""
    readers = {".safetensors": _safetensors, ".gguf": _gguf, ".pt": _torch, ".pth": _torch, ".npy": _numpy}
    if (suffix := file.suffix.lower()) not in readers:
        hint = " An lm-eval .csv file names SAE features: use the method `sae`." if suffix == ".csv" else ""
        raise SteerboardError(f"{file.name}: a vector file ends in {', '.join(readers)}.{hint}")
    try:
        return readers[suffix](file)
    except SteerboardError as error:
        raise SteerboardError(f"{file.name}: {error}") from None
    except Exception as error:
        raise SteerboardError(
            f"{file.name} is damaged, or holds more than plain tensors and numbers ({type(error).__name__})"
        ) from None


def states_strength(file: Path) -> bool:
    """Told from the names at the file's start, since checking a config imports no tensor library."""
    with file.open("rb") as opened:
        start = opened.read(2**16)
    lm_eval = [b"steering_vector", b"action"]
    marks = {
        ".gguf": [b"GGUF"],
        ".safetensors": [f'{{"{HEADER}":"'.encode()],
        ".pt": lm_eval,
        ".pth": lm_eval,
    }
    return file.suffix.lower() in marks and all(mark in start for mark in marks[file.suffix.lower()])


def _bare(content: Any) -> Saved:
    import torch

    values = content.values() if isinstance(content, dict) else [content]
    tensors = [value for value in values if torch.is_tensor(value)]
    if len(tensors) != 1:
        shapes = ", ".join(str(list(tensor.shape)) for tensor in tensors[:10]) or "none"
        raise SteerboardError(f"it must hold one vector; its tensors are: {shapes}")
    return [(tensors[0], Use())]


def _numpy(file: Path) -> Saved:
    import numpy as np
    import torch

    return _bare(torch.from_numpy(np.load(file, allow_pickle=False).astype(float)))


def _safetensors(file: Path) -> Saved:
    from safetensors import safe_open

    with safe_open(file, "pt") as opened:
        tensors, metadata = {name: opened.get_tensor(name) for name in opened.keys()}, opened.metadata()  # noqa: SIM118
    if HEADER not in (metadata or {}):
        return _bare(tensors)
    header = json.loads(metadata[HEADER])
    if header["format"] > FORMAT:
        raise SteerboardError(f"it has format {header['format']}, and this Steerboard reads up to {FORMAT}")
    return list(zip(tensors["vectors"], map(Use.model_validate, header["edits"]), strict=True))


def _gguf(file: Path) -> Saved:
    import torch
    from gguf import GGUFReader

    reader, saved = GGUFReader(file), []
    if (architecture := reader.fields["general.architecture"].contents()) != "controlvector":
        raise SteerboardError(f"it holds a '{architecture}' model, not a control vector")
    for tensor in reader.tensors:
        name = re.fullmatch(r"direction\.(\d+)", tensor.name)
        if not name or tensor.tensor_type.name != "F32":
            raise SteerboardError(f"its tensor '{tensor.name}' is not a float32 'direction.N'")
        vector = torch.tensor(tensor.data)
        if vector.any():  # zeros stand for a layer that is left alone
            saved.append((vector, Use(layer=int(name[1]), strength=vector.double().norm().item())))
    return sorted(saved, key=lambda entry: entry[1].layer or 0)


def _torch(file: Path) -> Saved:
    import torch

    content = torch.load(file, map_location="cpu", weights_only=True)
    entries = content.values() if isinstance(content, dict) else ()
    if any(isinstance(entry, dict) and "steering_vector" in entry for entry in entries):
        return [_hookpoint(name, entry) for name, entry in content.items()]
    return _bare(content)


def _hookpoint(name: str, entry: dict[str, Any]) -> tuple[Tensor, Use]:
    """One entry of an lm-eval steering file."""
    place = re.fullmatch(r"(?:[A-Za-z_]\w*\.)+(\d+)(?:\.(.+))?", name)
    if not place or entry.get("head_index") is not None:
        raise SteerboardError(f"'{name}' must be the whole output of a block or of a part, such as layers.3")
    vector, action, bias = entry["steering_vector"].double().flatten(), entry.get("action"), entry.get("bias")
    if action != "clamp" and (action != "add" or bias is not None):
        raise SteerboardError(f"the action of '{name}' must be 'clamp', or 'add' with no bias")
    given, length = float(entry.get("steering_coefficient", 1.0)), vector.norm().item()
    # Its clamp sets the projection of x - bias, on every token.
    offset = 0.0 if bias is None else (bias.double().flatten() @ vector).item() / length
    how = (
        {"strength": given * length} if action == "add" else {"strength": given + offset, "first_token": True}
    )
    return vector, Use.model_validate(
        {"layer": int(place[1]), "module": place[2] or "", "mode": action, **how}
    )
