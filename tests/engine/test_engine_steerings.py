"""Edits inside blocks, memories, low-rank adapters and contrasts, on every path."""

from dataclasses import replace

import pytest
import torch
from engine_reference import (
    KINDS,
    LINEAR_ATTENTION,
    answers,
    direction,
    greedy,
    harder_requests,
    in_order,
    remembering,
    small,
    stock_answer,
    stock_log_probabilities,
)

from harness.engine import attention, packed, prefill, scheduler, trie
from harness.engine.backend import open_backend
from harness.engine.decode import Decode
from harness.engine.request import Continuation, Contrast, Request, RowError
from harness.model.edits import edited
from harness.steering import Add, Edit, LowRank, Memory

EACH_KIND = pytest.mark.parametrize(("architecture", "changes", "_"), KINDS, ids=[kind[0] for kind in KINDS])
PATHS = pytest.mark.parametrize(
    ("architecture", "prefer"), [("llama", "auto"), ("bloom", "auto"), ("llama", "nnsight")]
)


def assert_stock(module, backend, requests):
    assert answers(backend, requests) == [stock_answer(module, request) for request in requests]
    given = [Continuation(request.prompt, (9, 10, 11), request.edits) for request in requests]
    for result, row in zip(in_order(backend.likelihoods(given)), given, strict=True):
        assert result.log_probabilities == pytest.approx(stock_log_probabilities(module, row), abs=5e-4)


@EACH_KIND
def test_parts_and_memories_with_rows_that_join_late_and_prompts_in_slices(
    architecture, changes, _, monkeypatch
):
    monkeypatch.setattr(scheduler, "CPU_ROWS", 7)
    monkeypatch.setattr(trie, "SLICE_TOKENS", 6)
    monkeypatch.setattr(prefill, "LONG_ROW_QUERIES", 4)
    module = small(architecture, **changes)
    assert_stock(module, open_backend(module, ()), harder_requests(greedy(5)))


@pytest.mark.parametrize(("architecture", "changes", "_"), KINDS[1:2])
def test_parts_and_memories_in_nnsight_with_shared_keys(architecture, changes, _):
    module = small(architecture, **changes)
    assert_stock(module, open_backend(module, (), "nnsight"), harder_requests(greedy(3))[4:7])


def test_a_long_prompt_attends_without_a_mask(monkeypatch):
    """A mask over its tokens would take longer than the attention itself."""
    module, masks, attend = small(max_position_embeddings=4096), [], attention.scaled_dot_product_attention
    backend = open_backend(module, ())
    backend.route()

    def watched(query, key, value, mask=None, **options):
        masks.append(0 if mask is None else mask.numel())
        return attend(query, key, value, mask, **options)

    monkeypatch.setattr(attention, "scaled_dot_product_attention", watched)
    texts = [(5, 6, *range(first, first + 150)) * 8 for first in (10, 20)]
    assert_stock(module, backend, [Request(text, greedy(2)) for text in texts])
    assert masks and not any(masks)


def test_a_memory_is_the_same_in_an_ordinary_pass_and_gradients_flow():
    module, row = small(), Continuation((5, 6, 7), (8, 9, 10, 11), remembering())
    with edited(module.model.layers, [row.edits], [3]):
        logits = module(torch.tensor([row.prompt + row.tokens])).logits[0, 2:-1]
    found = logits.log_softmax(1)[range(4), list(row.tokens)]
    assert found.tolist() == pytest.approx(stock_log_probabilities(module, row), abs=2e-4)
    found.sum().backward()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (Edit(1, lambda x, _, value: x, memory=Memory(2, lambda x: x[0])), "comes before its memory"),
        (Edit(1, lambda x, _, value: x, memory=Memory(1, lambda x: 1 / 0)), "memory at layer 1 raised Zero"),
        (Edit(1, lambda x, _, value: x, memory=Memory(9, lambda x: x[0])), "no layer 9"),
    ],
)
def test_a_bad_memory_is_blamed_on_its_row(edit, message):
    with pytest.raises(RowError, match=message) as caught:
        answers(open_backend(small(), ()), [Request((5, 6), greedy(2), edits) for edits in ((), (edit,))])
    assert caught.value.index == 1


def test_a_step_that_breaks_off_does_not_count_twice_in_other_rows(monkeypatch):
    monkeypatch.setattr(Decode, "runs_ahead", True)
    module, request = small("qwen3_5_text", **LINEAR_ATTENTION), Request((5, 6), greedy(9), remembering())
    failing = Edit(3, lambda hidden, site: hidden if site.position.max() < 5 else 1 / 0)
    stopping = Request((5, 6), greedy(9), (failing,), until=lambda answer: len(answer) == 4)
    assert answers(open_backend(module, ()), [stopping, request])[1] == stock_answer(module, request)


@PATHS
@torch.no_grad()
def test_rows_with_different_low_rank_adapters_share_a_batch(architecture, prefer):
    module, streamed = small(architecture), []
    path = {"llama": "model.layers.1.self_attn.o_proj", "bloom": "transformer.h.1.self_attention.dense"}[
        architecture
    ]
    adapters = [
        LowRank({path: (direction(n, count=2), direction(n + 5, count=2).T)}, 20 - 45 * n) for n in range(2)
    ]
    base = Request((5, 6, 7), greedy(5), (Edit(1, Add(direction(3)), (2.0,), module="heads"),))
    expected, layer = [], module.get_submodule(path)
    for adapter in adapters:
        (down, up), weight = adapter.factors[path], layer.weight.clone()
        layer.weight += adapter.scale * up @ down
        expected.append(stock_answer(module, base))
        layer.weight.copy_(weight)
    expected.append(stock_answer(module, base))
    requests = [replace(base, adapter=adapter) for adapter in (*adapters, None)]
    done = open_backend(module, (), prefer).generate(requests, lambda index, _: streamed.append(index))
    assert [completion.tokens for completion in in_order(done)] == expected
    assert len(set(expected)) > 1
    assert prefer == "nnsight" or sorted(streamed[:3]) == [0, 1, 2]


@PATHS
@torch.no_grad()
def test_a_contrast_moves_the_logits_away_from_another_prompts(architecture, prefer, monkeypatch):
    monkeypatch.setattr(scheduler, "CPU_ROWS", 3)
    monkeypatch.setattr(packed, "MIN_LOGIT_ROWS", 2)
    monkeypatch.setattr(packed, "LOGITS", 1)
    monkeypatch.setattr(Decode, "runs_ahead", True)
    module, prompt = small(architecture), (30, 31, 32, 5, 6)
    backend, contrasts = open_backend(module, (), prefer), [None, Contrast((5, 6), 1.5), Contrast((7,), 3.0)]
    made = answers(backend, [Request(prompt, greedy(4), contrast=contrast) for contrast in contrasts])
    given = [Continuation(prompt, tokens, contrast=c) for tokens, c in zip(made, contrasts, strict=True)]
    for row, result in zip(given, in_order(backend.likelihoods(given)), strict=True):
        other, weight = row.contrast or (prompt, 0)
        own, plain = (module(torch.tensor([text + row.tokens])).logits[0, -5:-1] for text in (prompt, other))
        best = ((1 + weight) * own - weight * plain).log_softmax(1).max(1)
        assert row.tokens == tuple(best.indices.tolist())
        assert result.log_probabilities == pytest.approx(best.values.tolist(), abs=5e-4)
    assert len(set(made)) > 1


def test_the_batched_path_takes_all_rows_at_once_and_drops_those_that_end():
    module, sizes = small("bloom"), []
    backend = open_backend(module, ())
    requests = [Request(tuple(range(5, 6 + n)), greedy(1 + n)) for n in range(3)]
    expected = answers(backend, requests)

    def watch(_, inputs):
        sizes.append(len(inputs[0]))
        if len(inputs[0]) > limit:
            raise MemoryError

    module.lm_head.register_forward_pre_hook(watch)
    for limit, batches in [(3, [3, 2, 1]), (2, [3, 1, 1, 1, 2, 1])]:  # noqa: B007
        sizes.clear()
        assert answers(backend, requests) == expected and sizes == batches
