"""Long jobs run on compiled kernels. Most tests run the kernels' functions as they are, in float32."""

from dataclasses import replace
from functools import partial
from zipfile import ZipFile

import pytest
import torch
from engine_reference import (
    ARCHITECTURES,
    answers,
    greedy,
    harder_requests,
    in_order,
    mixed_requests,
    small,
    stock_answer,
    stock_log_probabilities,
)

from harness.engine import backend as backends
from harness.engine import compiled
from harness.engine.backend import open_backend
from harness.engine.compiled import decode, halves, kernels
from harness.engine.request import Continuation, Request

FAST = [(name, changes) for name, changes, path in ARCHITECTURES if path == "fast"]
KERNELS = {  # of attention, and of a block's halves
    "mixtral": {"_attention"},
    "gpt2": {"_attention"},
    "gpt_oss": {"_attention"},
    "gemma4_text": set(),
    "mamba": set(),
}
ALL_KERNELS = {"_attention", "_before", "_after"}


@pytest.fixture(autouse=True)
def every_job_is_long(monkeypatch, tmp_path):
    monkeypatch.setattr(backends, "COMPILING_TOKENS", 0)
    monkeypatch.setattr(backends, "COMPILING_SCORED_TOKENS", 0)
    monkeypatch.setattr(torch.hub, "get_dir", lambda: str(tmp_path / "hub"))
    yield
    decode._kernel.cache_clear()


def stand_in(monkeypatch, compile_kernel):
    monkeypatch.setattr(backends, "can_compile", lambda _: True)
    monkeypatch.setattr(decode, "compile_kernel", compile_kernel)
    monkeypatch.setattr(halves, "compile_kernel", compile_kernel)


@pytest.fixture
def called(monkeypatch):
    """The names of the functions that ran as kernels."""
    names = []

    def uncompiled(function, _):
        def run(tensors):
            names.append(getattr(function, "func", function).__name__)
            return function(*tensors)

        return run

    stand_in(monkeypatch, uncompiled)
    return names


def long_requests():
    """Rows of one to four pages, some of which start a page as they answer."""
    return [Request(tuple(range(5, 5 + length)), greedy(6)) for length in (3, 30, 62, 100)]


@pytest.mark.parametrize(("architecture", "changes"), FAST, ids=[name for name, _ in FAST])
def test_the_kernels_give_the_stock_answers(architecture, changes, called, capsys):
    module, requests = small(architecture, **changes), mixed_requests(greedy(4))[1::3] + long_requests()
    assert answers(open_backend(module, ()), requests) == [stock_answer(module, one) for one in requests]
    assert set(called) == KERNELS.get(architecture, ALL_KERNELS)
    assert "without compiling" not in capsys.readouterr().err


def test_a_block_with_an_edit_inside_runs_as_it_is(called):
    module, requests = small(), harder_requests(greedy(5))
    assert answers(open_backend(module, ()), requests) == [stock_answer(module, one) for one in requests]
    assert set(called) == ALL_KERNELS


def test_a_short_job_compiles_nothing(called, monkeypatch):
    monkeypatch.setattr(backends, "COMPILING_TOKENS", 25)
    backend = open_backend(small(), ())
    answers(backend, long_requests())
    assert not called
    answers(backend, long_requests() * 2)
    assert called


@pytest.mark.parametrize("fault", ["RuntimeError: no headers", "ValueError: the logits differ"])
def test_a_failure_is_told_once_and_the_job_goes_on(fault, monkeypatch, capsys):
    def broken(function, _):
        if "no headers" in fault:
            raise RuntimeError("no headers\nand much more")
        return lambda tensors: [-one for one in function(*tensors)]

    stand_in(monkeypatch, broken)
    module, requests = small(), long_requests()
    backend = open_backend(module, ())
    for _ in range(2):
        assert answers(backend, requests) == [stock_answer(module, one) for one in requests]
    assert capsys.readouterr().err.count(f"without compiling, which failed with {fault}") == 1


@pytest.mark.parametrize(("name", "value"), [("CXX", "no-such-compiler"), ("TORCH_COMPILE_DISABLE", "1")])
def test_nothing_is_compiled_without_a_compiler(name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    assert not compiled.can_compile(small().bfloat16())


def test_float32_is_not_compiled():
    assert not compiled.can_compile(small())


def test_a_kernel_is_known_by_its_calls(monkeypatch):
    files = []
    monkeypatch.setattr(kernels, "_compile", lambda *arguments: files.append(arguments[-1]))
    monkeypatch.setattr(kernels, "_load", lambda _: None)
    inputs = [(("rows", 4), torch.float32)] * 2
    functions = [lambda a, b: [a - 2 * b], lambda x, y: [x - 2 * y], lambda a, b: [b - 2 * a]]
    for function in (*functions, lambda a, b: [a - 3 * b]):
        kernel = kernels.compile_kernel(function, inputs)
    assert files[0] == files[1] and len(set(files)) == 3
    with pytest.raises(TypeError, match="changed their type"):
        kernel([torch.ones(2, 4).bfloat16()] * 2)
    hidden = torch.ones(4)
    with pytest.raises(KeyError):  # it would be compiled in, and then serve another model
        kernels.compile_kernel(lambda a, b: [a + hidden], inputs)


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_file_that_was_cut_short_is_compiled_again(share, monkeypatch):
    files = []

    def write(function, inputs, varying, file):
        files.append(file)
        file.parent.mkdir(exist_ok=True)
        with ZipFile(file, "w") as package:
            package.writestr("model.so", "code")

    monkeypatch.setattr(kernels, "_compile", write)
    monkeypatch.setattr(kernels, "_load", lambda _: None)
    ask = partial(kernels.compile_kernel, lambda a: [2 * a], [(("rows", 4), torch.float32)])
    ask()
    whole = files[0].read_bytes()
    files[0].write_bytes(whole[: int(share * len(whole))])
    ask()
    ask()
    assert len(files) == 2 and files[0] == files[1]


@pytest.mark.skipif(not kernels.has_compiler(), reason="there is no C++ compiler")
def test_compiled_code_gives_the_stock_answers_and_is_kept(monkeypatch, tmp_path, capsys):
    """In float32, where they are equal. The last steps have one row."""
    monkeypatch.setattr(backends, "can_compile", lambda _: True)
    module, requests = small("qwen2"), mixed_requests(greedy(8)) + long_requests()
    requests[0] = replace(requests[0], decoding=greedy(12))
    assert answers(open_backend(module, ()), requests) == [stock_answer(module, one) for one in requests]
    assert len(list((tmp_path / "steerboard").iterdir())) == 3

    monkeypatch.delattr(kernels, "_compile")
    with torch.no_grad():
        module.model.layers[1].mlp.up_proj.weight.neg_()
    given = [Continuation(one.prompt, (9, 10, 11), one.edits) for one in requests]
    for result, one in zip(in_order(open_backend(module, ()).likelihoods(given)), given, strict=True):
        assert result.log_probabilities == pytest.approx(stock_log_probabilities(module, one), abs=2e-4)
    assert "without compiling" not in capsys.readouterr().err
