"""On a GPU the engine gives the answers that it gives on the CPU."""

import gc
from dataclasses import replace

import numpy as np
import pytest
import torch
from engine_reference import (
    ARCHITECTURES,
    KINDS,
    answers,
    direction,
    greedy,
    harder_requests,
    in_order,
    mixed_requests,
    small,
)

from harness.config.decoding import Decoding
from harness.engine import cuda, scheduler
from harness.engine.backend import open_backend
from harness.engine.request import Continuation, Contrast, Request, RowError
from harness.steering import Edit, LowRank, Positions

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
SAMPLED = Decoding(max_new_tokens=40, temperature=0.8, top_p=0.9, top_k=100, repetition_penalty=1.1)


@pytest.fixture(autouse=True, params=["copies", "kernel"])
def attention(request, monkeypatch):
    monkeypatch.setattr(cuda, "SMALL_JOB", 10**9 if request.param == "copies" else 0)


@pytest.fixture
def replays(monkeypatch):
    seen, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: (seen.append(1), replay(graph)))
    return seen


def on_both(module, requests_on, stops=()):
    return [answers(open_backend(module.to(at), stops), requests_on(at)) for at in ("cpu", "cuda")]


@pytest.mark.parametrize(
    ("architecture", "changes", "name"), ARCHITECTURES, ids=[a[0] for a in ARCHITECTURES]
)
def test_every_architecture(architecture, changes, name, replays):
    module, found = small(architecture, **changes), []
    every, tokens = (1, 70) if name == "fast" else (5, 4)
    expected, made = on_both(module, lambda at: mixed_requests(greedy(tokens), at)[::every])
    assert made == expected
    assert open_backend(module, ()).route().name == name
    assert replays or name == "batched" or "num_local_experts" in changes
    for at in ("cpu", "cuda"):
        given = [Continuation(r.prompt, (9, 10, 11), r.edits) for r in mixed_requests(greedy(), at)[::every]]
        results = in_order(open_backend(module.to(at), ()).likelihoods(given))
        found.append([value for result in results for value in result.log_probabilities])
    assert found[1] == pytest.approx(found[0], abs=1e-3)


@pytest.mark.parametrize(("architecture", "changes", "name"), KINDS, ids=[kind[0] for kind in KINDS])
def test_parts_memories_and_contrasts_in_rows_that_join_and_leave(
    architecture, changes, name, monkeypatch, replays
):
    monkeypatch.setattr(scheduler, "ACCELERATOR_ROWS", 20)

    def requests(at):
        contrasts = [None, None, Contrast((6, 7), 1.0)]
        own = harder_requests(Decoding(max_new_tokens=14), at)
        return [replace(r, seed=seed, contrast=c) for r in own for seed, c in enumerate(contrasts)]

    expected, made = on_both(small(architecture, **changes), requests, range(20, 35))
    assert made == expected
    assert replays or name == "batched" or "num_local_experts" in changes


def test_low_rank_adapters_and_a_long_prompt(replays):
    factors = [(direction(n, count=2), 6 * direction(n + 5, count=2).T) for n in range(2)]
    adapters = [LowRank({"model.layers.1.self_attn.o_proj": pair}) for pair in factors]
    requests = [Request((5, 6, 7), greedy(9), adapter=adapter) for adapter in (*adapters, None)]
    requests.append(Request(tuple(range(5, 255)) * 36, greedy(3)))
    expected, made = on_both(small(max_position_embeddings=10_000), lambda _: requests)
    assert made == expected and replays


@pytest.mark.parametrize("head_dim", [24, 128, 256, 512])
def test_sizes_of_head_and_group(head_dim):
    module = small(head_dim=head_dim, num_attention_heads=8, num_key_value_heads=8 if head_dim == 24 else 1)
    expected, made = on_both(module, lambda at: mixed_requests(greedy(10), at))
    assert made == expected
    assert open_backend(module, ()).route().name == "fast"


def test_rows_that_join_and_leave_between_replays(monkeypatch, replays):
    monkeypatch.setattr(scheduler, "ACCELERATOR_ROWS", 80)

    def requests(at):
        return [replace(r, seed=seed) for r in mixed_requests(SAMPLED, at) for seed in range(12)]

    expected, made = on_both(small(), requests, range(20, 35))
    assert made == expected
    assert len(set(map(len, made))) > 20 and replays


def test_a_long_row_beside_a_short_one(replays):
    requests = [Request(tuple(range(5, 255)) * 4, greedy(50)), Request((5,), greedy(50))]
    expected, made = on_both(small(max_position_embeddings=2048), lambda _: requests)
    assert made == expected and replays


def test_a_model_that_reads_its_own_values_runs_without_graphs(replays):
    rope = {"rope_type": "dynamic", "rope_theta": 10000.0, "factor": 2.0}
    expected, made = on_both(small(rope_parameters=rope), lambda at: mixed_requests(greedy(), at))
    assert made == expected and not replays
    assert torch.cuda.get_sync_debug_mode() == 0
    assert torch.rand(2, device="cuda").unique().numel() == 2


def test_the_users_hooks_run_at_every_step():
    module, calls = small().cuda(), []
    backend = open_backend(module, ())
    assert backend.route().name == "fast"
    module.model.layers[1].mlp.register_forward_hook(lambda *_: calls.append(1))
    answers(backend, [Request((5, 6), greedy(9))])
    assert len(calls) == 9


def test_without_triton(monkeypatch, replays):
    monkeypatch.setattr(cuda, "_triton_works", lambda: False)
    monkeypatch.setattr(cuda, "SMALL_JOB", 0)
    expected, made = on_both(small(), lambda at: mixed_requests(SAMPLED, at))
    assert made == expected and not replays


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_draws_what_the_stock_model_finds_likeliest(dtype):
    module, requests = small(head_dim=64).to("cuda", dtype), mixed_requests(greedy(70))[::4]
    backend = open_backend(module, ())
    assert backend.route().name == "fast"
    for request, answer in zip(requests, answers(backend, requests), strict=True):
        ids = torch.tensor([request.prompt + answer], device="cuda")
        logits = module(ids).logits[0, len(request.prompt) - 1 : -1].float()
        assert (logits.amax(1) - logits[range(70), list(answer)]).mean() < 4 * torch.finfo(dtype).eps


@pytest.mark.parametrize("fail", [lambda x: x * torch.inf, lambda x: x[:, :3]])
def test_an_edit_that_fails_between_graphs_is_blamed_on_its_row(fail):
    edit = Edit(
        1, lambda x, site: fail(x) if site.position.max() > 6 else x, positions=Positions(prompt=False)
    )
    with pytest.raises(RowError) as caught:
        answers(open_backend(small().cuda(), ()), [Request((5,), greedy(9), e) for e in [(), (edit,)]])
    assert caught.value.index == 1


def test_a_step_run_ahead_leaves_nothing_in_a_page_that_is_used_again(monkeypatch):
    monkeypatch.setattr(scheduler, "ACCELERATOR_ROWS", 1)
    spoil = Edit(1, lambda x, site: torch.where(site.position[:, None] == 40, torch.nan, x))
    first = Request(tuple(range(5, 42)), greedy(20), (spoil,), until=lambda answer: len(answer) == 4)
    requests = [first, Request(tuple(range(5, 30)), greedy(19)), Request(tuple(range(6, 30)), greedy(19))]
    expected, made = on_both(small(), lambda _: requests)
    assert made == expected


def test_running_out_of_memory_loses_nothing():
    def hungry(hidden, site):
        if hidden.is_cuda and len(hidden) > 5 and site.position.min() == 6:
            hidden.new_empty(2**40)
        return hidden

    requests = [Request((5 + n,), SAMPLED, (Edit(1, hungry),)) for n in range(20)]
    expected, made = on_both(small(), lambda _: requests)
    assert made == expected


def test_a_call_gives_its_memory_back():
    backend, held = open_backend(small().cuda(), ()), []
    gc.collect()
    gc.disable()
    try:
        for _ in range(8):
            answers(backend, mixed_requests(greedy(200), "cuda"))
            held.append(np.array([torch.cuda.memory_allocated(), torch.cuda.memory_reserved()]))
    finally:
        gc.enable()
    assert all(held[-1] - held[1] < [100_000, 5_000_000])  # a call's cache takes 2 MB, and so does its pool


def test_a_call_outlives_one_that_began_before_it():
    backend = open_backend(small().cuda(), ())
    requests = [Request((5,), greedy(6)), Request((6, 7), greedy(30))]
    expected = answers(backend, requests)[1]
    first, second = backend.generate(requests), backend.generate(requests)
    assert next(first).index == next(second).index == 0
    first.close()
    torch.cuda.empty_cache()
    assert next(second).tokens == expected
