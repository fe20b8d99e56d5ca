"""Faults fail one row or shrink the batch, and the caller's module is left as it was."""

import copy
import gc
import pickle
import weakref
from contextlib import contextmanager
from dataclasses import replace

import nnsight
import pytest
import torch
from accelerate.hooks import AlignDevicesHook, add_hook_to_module
from engine_reference import answers, direction, greedy, in_order, mixed_requests, small, stock_answer
from peft import LoraConfig, get_peft_model

from harness.config.decoding import Decoding
from harness.engine import memory
from harness.engine.backend import open_backend
from harness.engine.request import Continuation, Request, RowError
from harness.model.edits import edited
from harness.steering import Add, Clamp, Edit, Positions

BACKENDS = pytest.mark.parametrize("prefer", ["auto", "nnsight"])


def broken(hidden, site):
    raise KeyError("no such feature")


def snapshot(module):
    parts = [
        {name: copy.copy(value) if isinstance(value, dict) else value for name, value in vars(part).items()}
        for part in module.modules()
    ]
    return repr(parts), module.config.to_dict(), module.config._attn_implementation


@BACKENDS
@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (Edit(1, broken), "KeyError: 'no such feature'"),
        (Edit(1, broken, positions=Positions(prompt=False)), "KeyError"),
        (Edit(1, lambda hidden, _: hidden[:, :3]), "The edit at layer 1 raised"),
        (Edit(1, Add(direction(0)), (float("inf"),)), "not finite"),
        (Edit(1, Add(direction(0)), (float("nan"),), Positions(prompt=False)), "not finite"),
        (Edit(4, Add(direction(0))), "no layer 4"),
        (Edit(1, Add(direction(0)), module="mpl"), "Did you mean 'mlp'"),
    ],
)
@pytest.mark.parametrize("bad", [0, 1])
def test_a_bad_edit_is_blamed_on_its_row(prefer, edit, message, bad):
    module = small()
    before, backend = snapshot(module), open_backend(module, (), prefer)
    steerings = [(edit,) if index == bad else () for index in range(3)]
    calls = [
        backend.generate([Request((5, 6), greedy(3), edits) for edits in steerings]),
        backend.likelihoods([Continuation((5, 6), (7, 8, 9), edits) for edits in steerings]),
    ]
    for call in calls:
        with pytest.raises(RowError, match=message) as caught:
            list(call)
        assert caught.value.index == bad
    assert snapshot(module) == before


def test_a_row_error_can_cross_processes():
    error = pickle.loads(pickle.dumps(RowError(3, "Why.")))
    assert (error.index, str(error)) == (3, "Why.")


@BACKENDS
def test_the_module_is_stock_while_an_iterator_is_open(prefer):
    module = small()
    before, ids = snapshot(module), torch.tensor([[5, 6, 7]])
    expected = module(ids).logits
    running = open_backend(module, (), prefer).generate(mixed_requests(greedy(3)))
    next(running)
    assert snapshot(module) == before
    assert torch.is_grad_enabled()
    assert torch.equal(module(ids).logits, expected)


@pytest.mark.parametrize("fail", [lambda: torch.empty(2**60, dtype=torch.uint8), lambda: bytearray(2**60)])
def test_running_out_of_memory_shrinks_the_batch_and_loses_nothing(fail):
    module, requests = small(), mixed_requests(Decoding(max_new_tokens=8))
    batch = [Continuation(request.prompt, (9, 10), request.edits) for request in requests]
    backend, streamed, limit = open_backend(module, ()), [], 5
    expected, likely = answers(backend, requests), in_order(backend.likelihoods(batch))

    def allocate(_, inputs):
        if len(streamed) > 40 and inputs[0].shape[1] > limit:
            fail()

    module.lm_head.register_forward_pre_hook(allocate)
    done = in_order(backend.generate(requests, lambda *pair: streamed.append(pair)))
    assert [completion.tokens for completion in done] == expected
    assert len(streamed) == 8 * len(requests)
    for result, other in zip(in_order(backend.likelihoods(batch)), likely, strict=True):
        assert result.log_probabilities == pytest.approx(other.log_probabilities, abs=1e-4)
    limit = 0
    for failing in (backend, open_backend(module, (), "nnsight")):
        with pytest.raises(RowError, match="Out of memory on a single row"):
            answers(failing, requests)


def test_no_memory_for_packed_weights(monkeypatch):
    module, requests = small(), mixed_requests(greedy(8))
    expected = answers(open_backend(module, ()), requests)
    monkeypatch.setattr("harness.engine.linear._pack", lambda *_: bytearray(2**60))
    assert answers(open_backend(module, ()), requests) == expected


def test_a_containers_limit_bounds_free_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "CGROUP", tmp_path)
    (tmp_path / "memory.stat").write_text("anon 300\nfile 650\n")
    (tmp_path / "memory.max").write_text("1000\n")
    assert memory.free_bytes(torch.device("cpu")) == 700
    (tmp_path / "memory.max").write_text("max\n")
    assert memory.free_bytes(torch.device("cpu")) > 10**6


@BACKENDS
def test_an_empty_prompt_is_refused(prefer):
    with pytest.raises(RowError, match="at least one token"):
        answers(open_backend(small(), (), prefer), [Request((), greedy())])


def test_packed_copies_of_weights_that_have_changed_are_freed():
    module, copies = small(), []
    backend = open_backend(module, ())
    gc.disable()  # a full collection may be hundreds of calls away
    try:
        for _ in range(3):
            module.lm_head.weight.data.mul_(2)
            answers(backend, mixed_requests(greedy(8)))
            copies.append(weakref.ref(backend._weights._known["lm_head"].linear.args[0]))
        assert [copy() is not None for copy in copies] == [False, False, True]
    finally:
        gc.enable()


def test_changes_to_the_weights_between_calls_are_seen(monkeypatch):
    monkeypatch.setattr("harness.engine.backend.PACKING_TOKENS", 1)
    module, request = small(), Request((5, 6, 7), greedy())
    backend = open_backend(module, ())
    seen = answers(backend, [request])

    def check():
        seen.extend(answers(backend, [request]))
        assert seen[-1] == stock_answer(module, request) != seen[-2]
        assert backend.route().name == "fast"

    module.model.layers[1].mlp.down_proj.weight.data.neg_()  # leaves the tensor's version alone
    check()
    adapted = get_peft_model(
        module, LoraConfig(target_modules=["v_proj"], init_lora_weights=False, lora_alpha=64)
    )
    check()
    adapted.unload()
    check()


@pytest.mark.parametrize(
    "wrap",
    [nnsight.NNsight, lambda module: add_hook_to_module(module.model.layers[1], AlignDevicesHook("cpu"))],
)
def test_a_module_that_another_library_has_wrapped(wrap):
    module, requests = small(), mixed_requests(greedy(3))[4:8]
    expected = [stock_answer(module, request) for request in requests]
    wrapper = wrap(module)
    assert open_backend(module, ()).route().name == "fast"
    for prefer in ("auto", "nnsight"):
        assert answers(open_backend(module, (), prefer), requests) == expected
    del wrapper


def test_edits_of_parts_and_programs_go_to_nnsight_by_themselves():
    module, vector, steps = small(), direction(0), []

    def program(model, prompt_length):
        def step(number):
            steps.append((number, prompt_length))
            model.model.layers[1].output[:] += 8 * vector

        return step

    base = Request((5, 6, 7), greedy(4))
    added = replace(base, edits=(Edit(1, Add(vector), (8.0,)),))
    later = (Edit(2, Add(vector), (-9.0,)),)
    parts = tuple(Edit(1, Add(direction(3)), (9.0,), module=name) for name in ("", "mlp", "self_attn"))
    requests = [base, added, replace(base, edits=parts), replace(added, edits=added.edits + later)]
    expected = [stock_answer(module, request) for request in requests]
    requests[3] = replace(base, edits=later, program=program)
    assert answers(open_backend(module, ()), requests) == expected
    assert len(set(expected)) == 4
    assert steps == [(0, 3), (1, 3), (2, 3), (3, 3)]


def test_a_change_that_has_generated_can_be_trained_through():
    module, steering = small(), (Edit(1, Clamp(direction(0))),)
    answers(open_backend(module, ()), [Request((5, 6), greedy(2), steering)])
    with edited(module.model.layers, [steering], [2]):
        module(torch.tensor([[5, 6]])).logits.sum().backward()
    assert module.model.layers[0].mlp.up_proj.weight.grad.any()


def test_a_program_that_raises_is_blamed_on_its_row():
    requests = [
        Request((5,), greedy(2)),
        Request((5,), greedy(2), program=lambda *_: lambda step: 1 / (1 - step)),
    ]
    with pytest.raises(RowError, match="ZeroDivisionError") as caught:
        answers(open_backend(small(), ()), requests)
    assert caught.value.index == 1


def test_each_row_runs_with_its_own_adapter_and_one_that_raises_is_blamed():
    module, base = small(), Request((5, 6, 7), greedy())

    @contextmanager
    def negated(module):
        weight = module.model.layers[1].mlp.down_proj.weight.data.neg_()
        yield
        weight.neg_()

    with negated(module):
        changed = stock_answer(module, base)
    backend, plain = open_backend(module, ()), stock_answer(module, base)
    requests = [replace(base, adapter=adapter) for adapter in (negated, None, negated)]
    assert answers(backend, requests) == [changed, plain, changed] != [plain] * 3
    with pytest.raises(RowError, match="adapter raised ZeroDivisionError") as caught:
        answers(backend, [*requests, replace(base, adapter=lambda _: 1 / 0)])
    assert caught.value.index == 3
