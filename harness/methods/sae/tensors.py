"""Reads a large matrix a few rows at a time.

Memory maps will not do: a column of a 2 GB matrix touches pages all over it, and they all become resident.
"""

import json
import math
import struct
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor

SMALL = 2**23  # a tensor with no more numbers than this is read whole


@dataclass(frozen=True)
class Stored:
    """A matrix in a file. Like a tensor, it has a shape, a transpose and slices of rows."""

    file: Path
    offset: int  # in bytes
    dtype: torch.dtype
    shape: tuple[int, ...]
    stride: tuple[int, ...]  # one of the two is 1

    @property
    def T(self) -> "Stored":
        return replace(self, shape=self.shape[::-1], stride=self.stride[::-1])

    def __getitem__(self, rows: slice) -> Tensor:
        wanted, columns = range(self.shape[0])[rows], range(self.shape[1])
        if self.stride[1] == 1:
            return self._runs([row * self.stride[0] for row in wanted], len(columns))
        return self._runs([wanted.start + column * self.stride[1] for column in columns], len(wanted)).T

    def _runs(self, starts: list[int], length: int) -> Tensor:
        runs = torch.empty(len(starts), length, dtype=self.dtype)
        with self.file.open("rb", buffering=0) as file:
            for start, run in zip(starts, runs.view(torch.uint8).numpy(), strict=True):
                file.seek(self.offset + start * self.dtype.itemsize)
                if file.readinto(run) != len(run):
                    raise OSError(f"{self.file.name} ends too soon")
        return runs


def read_tensors(file: Path) -> dict[str, Any]:
    """Tensors by name, of which the large matrices stay in the file."""
    return {".safetensors": _safetensors, ".npz": _npz}.get(file.suffix, _torch)(file)


def _is_large(shape: Any) -> bool:
    return len(shape) == 2 and math.prod(shape) > SMALL


def _safetensors(file: Path) -> dict[str, Any]:
    with safe_open(file, "pt") as opened, file.open("rb") as raw:
        header = json.loads(raw.read(int.from_bytes(raw.read(8), "little")))

        def read(name: str) -> Any:
            shape, start = tuple(header[name]["shape"]), header[name]["data_offsets"][0]
            if not _is_large(shape):
                return opened.get_tensor(name).clone()
            return Stored(file, raw.tell() + start, opened.get_slice(name)[:1].dtype, shape, (shape[1], 1))

        return {name: read(name) for name in opened.keys()}  # noqa: SIM118


def _torch(file: Path) -> dict[str, Any]:
    mapped = torch.load(file, map_location="cpu", weights_only=True, mmap=True)
    located = torch.load(file, map_location="meta", weights_only=True)

    def read(name: str, tensor: Tensor) -> Any:
        if not _is_large(tensor.shape) or 1 not in tensor.stride():
            return tensor.detach().clone()
        start = located[name].untyped_storage()._checkpoint_offset
        offset = start + tensor.storage_offset() * tensor.dtype.itemsize
        return Stored(file, offset, tensor.dtype, tuple(tensor.shape), tensor.stride())

    return {name: read(name, tensor) for name, tensor in mapped.items() if torch.is_tensor(tensor)}


def _npz(file: Path) -> dict[str, Any]:
    with zipfile.ZipFile(file) as archive, file.open("rb") as raw:

        def read(entry: zipfile.ZipInfo) -> Any:
            with archive.open(entry) as member:
                np.lib.format.read_magic(member)
                shape, by_column, dtype = np.lib.format.read_array_header_1_0(member)
                if not _is_large(shape) or entry.compress_type != zipfile.ZIP_STORED:
                    member.seek(0)
                    return torch.from_numpy(np.lib.format.read_array(member, allow_pickle=False))
                raw.seek(entry.header_offset + 26)  # a zip entry's header ends with two lengths
                offset = sum(struct.unpack("<HH", raw.read(4))) + raw.tell() + member.tell()
            stride = (1, shape[0]) if by_column else (shape[1], 1)
            return Stored(file, offset, torch.from_numpy(np.empty(0, dtype)).dtype, shape, stride)

        return {entry.filename.removesuffix(".npy"): read(entry) for entry in archive.infolist()}
