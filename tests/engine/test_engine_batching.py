"""A row's result depends on that row alone: not on its batch, its back end or the memory at hand."""

from dataclasses import replace

import pytest
import torch
from engine_reference import (
    NO_GROUPS,
    POSITIONS,
    answers,
    by_site,
    direction,
    greedy,
    in_order,
    mixed_requests,
    small,
    stock_answer,
    stock_log_probabilities,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.config.decoding import Decoding
from harness.engine import likelihood, packed, scheduler, trie
from harness.engine.backend import open_backend
from harness.engine.decode import Decode
from harness.engine.request import Continuation, Request
from harness.steering import Add, Clamp, Edit

SAMPLED = Decoding(max_new_tokens=10, temperature=0.8, top_p=0.9, top_k=100, repetition_penalty=1.1)

tokens = st.lists(st.integers(5, 6), min_size=1, max_size=7).map(tuple)
edits = st.builds(
    Edit,
    layer=st.integers(0, 3),
    change=st.sampled_from([Add(direction(0)), Clamp(direction(1)), by_site]),
    strength=st.sampled_from([(0.0,), (4.0,), (-7.0,)]),
    positions=st.sampled_from(POSITIONS),
)


@pytest.fixture(scope="module")
def module():
    return small()


@pytest.fixture(scope="module")
def backend(module):
    return open_backend(module, ())


@pytest.fixture
def tokens_seen(module):
    """How many tokens each block's MLP has been given."""
    counts = [0] * 4

    def counter(layer):
        return lambda _, inputs: counts.__setitem__(layer, counts[layer] + inputs[0].shape[1])

    hooks = [block.mlp.register_forward_pre_hook(counter(n)) for n, block in enumerate(module.model.layers)]
    yield counts
    for hook in hooks:
        hook.remove()


@settings(max_examples=25)
@given(
    st.lists(st.tuples(tokens, tokens), min_size=2, max_size=3),
    st.lists(st.lists(edits, max_size=3).map(tuple), min_size=1, max_size=2),
)
def test_sharing_never_changes_a_likelihood(module, backend, texts, steerings):
    batch = [Continuation(prompt, answer, steering) for prompt, answer in texts for steering in steerings]
    for result, row in zip(in_order(backend.likelihoods(batch)), batch, strict=True):
        assert result.log_probabilities == pytest.approx(stock_log_probabilities(module, row), abs=2e-4)


@pytest.mark.parametrize("positions", POSITIONS)
def test_equal_tokens_split_differently_into_prompt_and_answer(module, backend, positions):
    text, steering = (5, 6, 7, 8, 9, 10, 11, 12), (Edit(1, by_site, (9.0,), positions),)
    batch = [Continuation(text[:cut], text[cut:], steering) for cut in range(1, 8)]
    for result, row in zip(in_order(backend.likelihoods(batch)), batch, strict=True):
        assert result.log_probabilities == pytest.approx(stock_log_probabilities(module, row), abs=2e-4)


@pytest.mark.parametrize("positions", POSITIONS)
def test_cached_steps_agree_with_one_uncached_pass(backend, positions):
    steering = (Edit(1, by_site, (9.0,), positions),)
    requests = [Request(prompt, greedy(6), steering) for prompt in [(5,), tuple(range(5, 34))]]
    batch = [
        Continuation(r.prompt, a, steering) for r, a in zip(requests, answers(backend, requests), strict=True)
    ]
    assert [result.greedy for result in backend.likelihoods(batch)] == [True, True]
    wrong = replace(batch[0], tokens=(*batch[0].tokens[:-1], batch[0].tokens[-1] + 1))
    assert not next(backend.likelihoods([wrong])).greedy


def test_layers_below_an_edit_run_once_for_all_strengths(backend, tokens_seen):
    assert backend.route().name == "fast"
    tokens_seen[:] = [0] * 4
    prompts = [(5, 6, 7, 8, 9), (5, 6, 7, 20)]  # six distinct tokens
    steerings = [(Edit(1, Add(direction(0)), (strength,)),) for strength in (1.0, 2.0, 3.0)]
    answers(backend, [Request(prompt, greedy(1), steering) for prompt in prompts for steering in steerings])
    assert tokens_seen == [6, 6, 18, 18]


def test_sampled_answers_do_not_depend_on_batch_order_or_back_end(module, backend):
    decodings = [SAMPLED, greedy(4), Decoding(max_new_tokens=7)]
    requests = [replace(r, decoding=decodings[n % 3]) for n, r in enumerate(mixed_requests(SAMPLED))]
    together = answers(backend, requests)
    assert together == [answers(backend, [request])[0] for request in requests]
    assert together == answers(backend, requests[::-1])[::-1]
    assert together[:8] == answers(open_backend(module, (), "nnsight"), requests[:8])


def test_strength_zero_is_the_baseline_and_the_seed_matters(backend):
    base = Request((5, 6, 7), SAMPLED, seed=2**63 - 1)
    zero = replace(base, edits=(Edit(1, Add(direction(0)), (0.0,)),))
    first, second, third = answers(backend, [base, zero, replace(base, seed=1)])
    assert first == second != third


@pytest.mark.parametrize("runs_ahead", [False, True])
def test_every_stop_token_stops_and_waiting_rows_take_the_room(module, monkeypatch, runs_ahead):
    monkeypatch.setattr(Decode, "runs_ahead", runs_ahead)
    monkeypatch.setattr(scheduler, "CPU_ROWS", 3)
    requests = [replace(request, prompt=request.prompt * 3) for request in mixed_requests(greedy(40))[::2]]
    whole = [stock_answer(module, request) for request in requests]
    stops = {whole[0][0], whole[3][5], whole[6][9]}
    streamed = [[] for _ in requests]
    done = in_order(
        open_backend(module, stops).generate(requests, lambda n, token: streamed[n].append(token))
    )
    for completion, tokens, stream in zip(done, whole, streamed, strict=True):
        end = min((tokens.index(stop) for stop in stops if stop in tokens), default=40)
        assert completion.tokens == tokens[:end] == tuple(stream)
        assert completion.finish_reason == ("length" if end == 40 else "stop")
    assert {completion.finish_reason for completion in done} == {"length", "stop"}


def test_a_step_run_ahead_cannot_fail_a_row_that_has_stopped(module, backend, monkeypatch):
    monkeypatch.setattr(Decode, "runs_ahead", True)
    request, late = Request((5, 6), greedy(9)), []
    (whole,) = answers(backend, [request])

    def fail_late(hidden, site):
        if site.position.max() >= 5:
            late.append(1)
            raise ValueError
        return hidden

    stopping = replace(request, edits=(Edit(1, fail_late),), until=lambda answer: len(answer) == 4)
    assert answers(backend, [stopping, request]) == [whole[:4], whole]
    assert late


def test_an_answer_comes_out_as_soon_as_it_ends(backend):
    streamed = []
    requests = [Request((5,), greedy(30)), Request((6,), greedy(2))]
    assert next(backend.generate(requests, lambda index, _: streamed.append(index))).index == 1
    assert streamed.count(0) == 2


def test_tight_limits_change_nothing(backend, monkeypatch):
    requests = mixed_requests(SAMPLED)
    batch = [Continuation(request.prompt, (9, 10, 11), request.edits) for request in requests]
    expected, likely = answers(backend, requests), in_order(backend.likelihoods(batch))
    monkeypatch.setattr(scheduler, "free_bytes", lambda _: 100_000)  # three pages
    for owner, name in [(trie, "SLICE_TOKENS"), (packed, "MIN_LOGIT_ROWS"), (packed, "LOGITS")]:
        monkeypatch.setattr(owner, name, 4)
    for owner in (scheduler, likelihood):
        monkeypatch.setattr(owner, "PREFILL_TOKENS", 12)
    assert answers(backend, requests) == expected
    for result, other in zip(in_order(backend.likelihoods(batch)), likely, strict=True):
        assert result.log_probabilities == pytest.approx(other.log_probabilities, abs=1e-4)


def test_logits_are_computed_in_chunks_and_only_where_wanted(monkeypatch):
    monkeypatch.setattr(packed, "LOGITS", 1)
    module, sizes = small(), []
    backend = open_backend(module, ())
    assert backend.route().name == "fast"
    module.lm_head.register_forward_hook(lambda _, __, logits: sizes.append(logits.shape[1]))
    long = [Continuation((first, *range(5, 55)), tuple(range(100))) for first in (5, 6, 7)]
    digits = [Continuation((8, 9), (digit,)) for digit in (10, 11, 12)]
    assert len(list(backend.likelihoods(long + digits))) == 6
    assert sum(sizes) == 301
    assert max(sizes) <= packed.MIN_LOGIT_ROWS


def test_the_checkpoints_sampling_defaults_are_ignored(backend):
    module, requests = small(), mixed_requests(Decoding(max_new_tokens=5))[:2]
    module.generation_config.update(do_sample=True, top_k=1, repetition_penalty=5.0)
    for prefer in ("auto", "nnsight"):
        assert answers(open_backend(module, (), prefer), requests) == answers(backend, requests)


def test_nothing_to_do(backend):
    assert list(backend.generate([])) == []
    assert next(backend.likelihoods([Continuation((5,), ())])).log_probabilities == ()


def test_dropout_is_off_even_if_the_module_is_training():
    module = small(attention_dropout=0.5)
    request = Request((5, 6, 7), greedy())
    expected = stock_answer(module, request)
    with torch.enable_grad():
        assert answers(open_backend(module.train(), ()), [request]) == [expected]
    assert module.training


def test_the_batched_path_does_not_pad_short_rows_to_a_long_one():
    module, shapes = small("bloom", **NO_GROUPS), set()
    backend = open_backend(module, ())
    requests = [Request(tuple(range(5, 5 + length)), greedy(4)) for length in (3, 90, 4, 88)] * 8
    expected = [stock_answer(module, request) for request in requests[:4]] * 8
    answers(backend, requests)  # the probes come first
    module.get_input_embeddings().register_forward_hook(lambda _, inputs, __: shapes.add(inputs[0].shape))
    assert answers(backend, requests) == expected
    assert shapes == {(5, 90), (5, 88), (1, 88), (16, 4), (16, 1)}
