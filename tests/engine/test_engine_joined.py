"""On the batched path, prompts that ran apart take their steps together, and get the stock answers."""

from dataclasses import replace

import pytest
from engine_reference import NO_GROUPS, answers, greedy, harder_requests, mixed_requests, small, stock_answer

from harness.engine import batched
from harness.engine.backend import open_backend
from harness.engine.probe import can_join_caches
from harness.engine.request import Contrast


@pytest.fixture(autouse=True)
def batched_path(monkeypatch):
    monkeypatch.setattr("harness.engine.backend.probe", lambda _: "the test says so")
    monkeypatch.setattr(batched, "PROMPT_TOKENS", 24)


@pytest.mark.parametrize(
    ("architecture", "changes", "can_join"),
    [
        ("bloom", NO_GROUPS, True),  # positions from the mask
        ("llama", {}, True),  # rotary positions
        ("gemma2", {"sliding_window": 6}, False),
    ],
)
def test_rows_of_many_lengths_that_end_at_different_steps(architecture, changes, can_join):
    module = small(architecture, **changes)
    requests = mixed_requests(greedy(7))[::2] + harder_requests(greedy(8))
    assert can_join_caches(module) == can_join
    assert answers(open_backend(module, ()), requests) == [stock_answer(module, one) for one in requests]


def test_keys_that_depend_on_their_place_in_the_cache_are_not_joined():
    module = small()
    module.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | {"position_ids": None}), with_kwargs=True
    )
    assert not can_join_caches(module)


def test_contrasts_equal_those_of_rows_that_run_alone():
    backend = open_backend(small("bloom", **NO_GROUPS), ())
    requests = [replace(one, contrast=Contrast((8, 9), 2.0)) for one in mixed_requests(greedy(32))[::5]]
    assert answers(backend, requests) == [answers(backend, [request])[0] for request in requests]


def test_prompts_run_in_small_passes_and_steps_copy_no_keys():
    module, prompt_tokens, keys = small("bloom", **NO_GROUPS), [], []

    def record(_, __, kwargs):
        if "cache" not in kwargs:
            prompt_tokens.append(kwargs["input_ids"].numel())
        elif len(kwargs["input_ids"]) == 16:
            keys.append(kwargs["cache"].layers[0].keys)

    module.register_forward_pre_hook(record, with_kwargs=True)
    answers(open_backend(module, ()), mixed_requests(greedy(8)))
    assert max(prompt_tokens) <= batched.PROMPT_TOKENS
    assert len(keys) == 7 and len({each.data_ptr() for each in keys}) == 1
