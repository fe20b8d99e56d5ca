"""Packed weights give the stock layers' values, to within float32's rounding."""

import pytest
import torch
from engine_reference import (
    NO_GROUPS,
    answers,
    greedy,
    harder_requests,
    in_order,
    mixed_requests,
    small,
    stock_answer,
    stock_log_probabilities,
)
from torch import nn

from harness.engine import linear
from harness.engine.backend import open_backend
from harness.engine.linear import PackedWeights
from harness.engine.request import Continuation

pytestmark = pytest.mark.skipif(
    "fbgemm" not in torch.backends.quantized.supported_engines, reason="this processor has no FBGEMM"
)


def from_bfloat16(module):
    return module.bfloat16().float()


def runs_on_fbgemm(layer):
    return layer.forward.func is linear._fbgemm_linear


@pytest.mark.parametrize(
    ("change", "is_halved"),
    [
        (lambda weight: weight.bfloat16(), True),
        (lambda weight: weight.half(), True),
        (lambda weight: weight, False),
        (lambda weight: weight.bfloat16().index_fill(0, torch.tensor(-1), 1e6), False),
        (lambda weight: weight.bfloat16().index_fill(0, torch.tensor(-1), 1e-6), False),
    ],
    ids=["bfloat16", "float16", "float32", "a row too large", "a row too small"],
)
@torch.no_grad()
def test_weights_are_halved_only_where_that_loses_nothing(change, is_halved):
    torch.manual_seed(0)
    layer, states = nn.Linear(70, linear.FBGEMM_OUTPUTS + 5), torch.randn(70, 2, 9).permute(1, 2, 0)
    layer.weight.copy_(change(torch.randn_like(layer.weight)))
    weight, bias = layer.weight.double(), layer.bias.double()
    PackedWeights().install(layer)
    assert runs_on_fbgemm(layer) == is_halved
    assert torch.equal(layer.weight.double(), weight)
    error = layer(states) - (states.double() @ weight.T + bias)
    assert (error.abs() <= 1e-6 * (states.double().abs() @ weight.abs().T + bias.abs())).all()
    assert layer(states[:, :0]).shape == (2, 0, len(weight))


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [("qwen2", {}), ("bloom", NO_GROUPS)],
)
def test_a_checkpoint_of_16_bits_gives_the_stock_answers(architecture, changes):
    module = from_bfloat16(small(architecture, **changes))
    backend, requests = open_backend(module, ()), mixed_requests(greedy(8)) + harder_requests(greedy(5))
    assert answers(backend, requests) == [stock_answer(module, request) for request in requests]
    assert {packed.linear.func for packed in backend._weights._known.values()} == {linear._fbgemm_linear}


@pytest.mark.parametrize("is_halved", [True, False])
def test_much_given_text_is_scored_on_halved_weights(is_halved, monkeypatch):
    monkeypatch.setattr("harness.engine.backend.PACKING_SCORED_TOKENS", 16)
    module = from_bfloat16(small()) if is_halved else small()
    backend = open_backend(module, ())
    given = [Continuation(one.prompt, (9, 10, 11, 12), one.edits) for one in mixed_requests(greedy())[::5]]
    for result, one in zip(in_order(backend.likelihoods(given)), given, strict=True):
        assert result.log_probabilities == pytest.approx(stock_log_probabilities(module, one), abs=2e-4)
    assert bool(backend._weights._known) == is_halved
