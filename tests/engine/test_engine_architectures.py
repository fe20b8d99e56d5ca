"""Every architecture gets the answers of stock `generate` under a plain hook."""

import pytest
import torch
from engine_reference import (
    ARCHITECTURES,
    NO_GROUPS,
    answers,
    direction,
    greedy,
    in_order,
    mixed_requests,
    small,
    stock_answer,
    stock_log_probabilities,
)
from tiny import SMOL
from transformers import AutoModelForCausalLM, AutoTokenizer

from harness.engine.backend import open_backend
from harness.engine.request import Continuation, Request
from harness.steering import Add, Edit

LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 10000.0,
    "short_factor": [1.0] * 4,
    "long_factor": [4.0] * 4,
    "original_max_position_embeddings": 20,
}


@pytest.mark.parametrize(
    ("architecture", "changes", "name"), ARCHITECTURES, ids=[a[0] for a in ARCHITECTURES]
)
def test_answers_and_likelihoods_equal_the_stock_models(architecture, changes, name):
    module = small(architecture, **changes)
    backend = open_backend(module, ())
    assert backend.route().name == name
    requests = mixed_requests(greedy(6, repetition_penalty=1.3))[::3]
    assert answers(backend, requests) == [stock_answer(module, request) for request in requests]
    given = [Continuation(request.prompt, (9, 10, 11, 12), request.edits) for request in requests]
    for result, continuation in zip(in_order(backend.likelihoods(given)), given, strict=True):
        assert result.log_probabilities == pytest.approx(
            stock_log_probabilities(module, continuation), abs=2e-4
        )


def test_rwkv_answers_a_batch_of_prompts_of_one_token():
    module = small("rwkv", **NO_GROUPS)
    requests = [Request((token,), greedy(4)) for token in (5, 6, 7)] + mixed_requests(greedy(4))[:8]
    assert answers(open_backend(module, ()), requests) == [stock_answer(module, one) for one in requests]


def test_a_long_row_does_not_change_the_rotary_frequencies_of_a_short_one():
    module = small(rope_parameters=LONG_ROPE)
    given = [Continuation(tuple(range(5, 5 + length)), (9, 10, 11)) for length in (8, 30)]
    for result, continuation in zip(
        in_order(open_backend(module, ()).likelihoods(given)), given, strict=True
    ):
        assert result.log_probabilities == pytest.approx(
            stock_log_probabilities(module, continuation), abs=2e-4
        )


def test_a_model_that_mixes_tokens_unannounced_fails_the_probe():
    module = small()
    module.model.layers[2].mlp.register_forward_hook(lambda _, __, output: output.cumsum(1))
    assert open_backend(module, ()).route().name == "batched"


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_near_float32(dtype):
    requests = mixed_requests(greedy(5))
    given = [Continuation(request.prompt, (9, 10, 11), request.edits) for request in requests]
    half = open_backend(small().to(dtype), ())
    assert half.route().name == "fast"
    exact = in_order(open_backend(small(), ()).likelihoods(given))
    for result, expected in zip(in_order(half.likelihoods(given)), exact, strict=True):
        assert result.log_probabilities == pytest.approx(expected.log_probabilities, abs=0.25)
    pairs = zip(answers(half, requests), answers(open_backend(small(), ()), requests), strict=True)
    assert sum(ours == theirs for ours, theirs in pairs) > len(requests) / 2


@torch.no_grad()
def test_scores_too_large_for_half_precision():
    """Some of Qwen's layers have biases like these."""
    module = small("qwen2", rope_parameters={"rope_type": "default", "rope_theta": 1e12})
    attention = module.model.layers[0].self_attn
    attention.q_proj.bias[3::8], attention.k_proj.bias[3::8] = 300, 300
    attention.q_proj.weight[3::8], attention.k_proj.weight[3::8] = 0, 0
    backend, requests = open_backend(module.half(), ()), mixed_requests(greedy(4))[::4]
    assert backend.route().name == "fast"
    assert answers(backend, requests) == [stock_answer(module, request) for request in requests]


def test_the_real_model_answers_as_generate_does(monkeypatch):
    module = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tuple(tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"])
    steered = (Edit(14, Add(direction(0, 576)), (150.0,)),)
    requests = [Request(prompt, greedy(10)), Request(prompt, greedy(10), steered)]
    backend = open_backend(module, [tokenizer.eos_token_id])
    plain, moved = answers(backend, requests)
    assert backend.route().name == "fast"
    assert "Paris" in tokenizer.decode(plain)
    assert plain != moved
    assert [plain, moved] == [stock_answer(module, request, [tokenizer.eos_token_id]) for request in requests]
    monkeypatch.setattr("harness.engine.backend.PACKING_TOKENS", 1)
    assert answers(backend, requests) == [plain, moved]
