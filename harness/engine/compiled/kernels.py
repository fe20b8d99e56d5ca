"""Compiles a function of tensors with AOTInductor, and keeps the result on disk.

`torch.compile` makes the same code, but takes seconds in every process to find it in its cache.
"""

import hashlib
import os
import shutil
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import is_zipfile

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from harness.progress import say

Function = Callable[..., Sequence[Tensor]]
Kernel = Callable[[list[Tensor]], list[Tensor]]
Shape = Sequence[int | str]  # a name stands for a size that varies
Input = tuple[Shape, torch.dtype] | Tensor  # a tensor stands for its own shape and type

OPTIONS = {
    "assert_indirect_indexing": False,  # or each index is checked in the innermost loop, at 6 times the cost
    "cpp.dynamic_threads": True,
    "cpp.threads": 2,  # to plan for, so that the code does not depend on the process that compiled it
    "compile_threads": 1,
}
TRACED_SIZE, USUAL_SIZE = 2, 256  # of what varies
# A kernel calls back into Python for its linear layers. A second thread would wait for it holding the GIL.
_RUNNING = threading.Lock()


def has_compiler() -> bool:
    if sys.platform != "linux" or os.environ.get("TORCH_COMPILE_DISABLE") == "1":
        return False
    return shutil.which(os.environ.get("CXX", "g++")) is not None


@torch.inference_mode(False)
@torch.no_grad()
def compile_kernel(function: Function, inputs: Sequence[Input]) -> Kernel:
    """Functions that make the same calls share a kernel, so one serves all the like blocks of a model."""
    examples = _examples(inputs, TRACED_SIZE)
    calls = _calls(function, examples)
    varying = [{} if isinstance(one, Tensor) else _varying(one[0]) for one in inputs]
    machine = sorted(torch.cpu.get_capabilities().items())
    name = hashlib.sha256(repr((torch.__version__, machine, OPTIONS, varying, calls)).encode()).hexdigest()
    file = Path(torch.hub.get_dir()).with_name("steerboard") / f"{name}.pt2"
    if not is_zipfile(file):  # it is missing, or was cut short by a crash or a broken copy
        _compile(function, _examples(inputs, USUAL_SIZE), varying, file)
    return partial(_run, _load(file), [one.dtype for one in examples])


def _run(kernel: Kernel, dtypes: list[torch.dtype], tensors: list[Tensor]) -> list[Tensor]:
    """The compiled code checks nothing, and would misread its inputs' memory."""
    if [one.dtype for one in tensors] != dtypes:
        raise TypeError("the model's states changed their type after it was compiled")
    with _RUNNING:
        return kernel([one if one.is_mkldnn else one.contiguous() for one in tensors])


def _varying(shape: Shape) -> dict[int, Any]:
    return {axis: torch.export.Dim.DYNAMIC for axis, size in enumerate(shape) if isinstance(size, str)}


def _examples(inputs: Sequence[Input], size: int) -> list[Tensor]:
    def zeros(shape: Shape, dtype: torch.dtype) -> Tensor:
        return torch.zeros([size if isinstance(one, str) else one for one in shape], dtype=dtype)

    return [one.detach().contiguous() if isinstance(one, Tensor) else zeros(*one) for one in inputs]


class _Recorder(TorchDispatchMode):
    """Writes down each call. A tensor that is no input and no result would be compiled in, so it fails."""

    def __init__(self, inputs: list[Tensor]) -> None:
        super().__init__()
        self.calls: list[object] = [(one.shape, one.stride(), one.dtype) for one in inputs]
        self._tensors = list(inputs)  # which keeps their ids apart
        self._numbers = {id(one): number for number, one in enumerate(inputs)}

    def numbered(self, values: object) -> object:
        return tree_map_only(Tensor, lambda one: f"tensor {self._numbers[id(one)]}", values)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.calls.append((str(func), self.numbered((args, kwargs))))
        results = func(*args, **(kwargs or {}))
        for result in tree_leaves(results):
            self._numbers[id(result)] = len(self._tensors)
            self._tensors.append(result)
        return results


def _calls(function: Function, inputs: list[Tensor]) -> list[object]:
    with _Recorder(inputs) as recorder:
        outputs = function(*inputs)
    return [*recorder.calls, recorder.numbered(outputs)]


def _compile(function: Function, inputs: list[Tensor], varying: list[dict[int, Any]], file: Path) -> None:
    class Exported(nn.Module):
        def forward(self, tensors: list[Tensor]) -> Sequence[Tensor]:
            return function(*tensors)

    file.parent.mkdir(parents=True, exist_ok=True)
    _announce(file.parent)
    # The file appears whole, since another process may be looking for it.
    with TemporaryDirectory(dir=file.parent) as folder, warnings.catch_warnings(action="ignore"):
        program = torch.export.export(Exported(), (inputs,), dynamic_shapes=(varying,))
        if any(sizes.lower > 2 or sizes.upper < sys.maxsize for sizes in program.range_constraints.values()):
            raise ValueError("the calls depend on the number of tokens")
        made = Path(folder, file.name)
        torch._inductor.aoti_compile_and_package(
            program, package_path=str(made), inductor_configs=dict(OPTIONS)
        )
        made.replace(file)


@cache
def _announce(folder: Path) -> None:
    say(f"Compiling for this model and processor, once. The code is kept in {folder}.")


@cache
def _load(file: Path) -> Kernel:
    return torch._C._aoti.AOTIModelPackageLoader(str(file), "model", False, 1, -1).run
