import random

import pytest
from driving import drive, read
from hypothesis import given
from hypothesis import strategies as st
from pydantic import field_validator
from tiny import SMOL

from harness.config.source import Source
from harness.errors import SteerboardError
from harness.judges.means import means
from harness.methods.diffmean import DiffMean
from harness.records import Concept, Score
from harness.runner.check import check_plan
from harness.runner.plan import read_plan
from harness.runner.rows import strategy
from harness.tuning.base import Problem
from harness.tuning.staircase import Staircase

USUAL = {"staircase": [0.2, 0.8]}


def problem(size=12, **changes):
    return Problem(**{"objective": "harmonic", "sign": 1, "size": size, "dimensions": 1, "seed": 0} | changes)


def rated(concept, instruction, fluency):
    ratings = {"concept": concept, "instruction": instruction, "fluency": fluency}
    harmonic = means({name: Score(value) for name, value in ratings.items()}, Concept("cats"))["harmonic"]
    return ratings | {"harmonic": harmonic.value}


def window(low, high):
    """Answers that lack the concept below `low`, and are gibberish above `high`."""

    def answer(values, item):
        if values["strength"] > high:
            return rated(0, 0, 0)
        return rated(2 * (values["strength"] >= low), 2, 2)

    return answer


@given(st.floats(0.08, 1.2))
def test_twelve_answers_find_a_window_inside_or_far_outside_the_listed_values(low):
    pick, batches = drive(read(strength=USUAL), problem(), window(low, 1.7 * low))
    assert low <= pick.values["strength"] <= 1.7 * low
    assert [len(batch) for batch in batches] == [3, 3, 3, 3]


def test_noisy_ratings_mostly_leave_the_pick_in_the_window():
    def noisy(values, item):
        return window(0.45, 0.75)({"strength": values["strength"] * stream.lognormvariate(0, 0.2)}, item)

    stream = random.Random(0)
    picks = [drive(read(strength=USUAL), problem(), noisy)[0].values["strength"] for _ in range(30)]
    assert sum(0.45 <= pick <= 0.75 for pick in picks) >= 27


@pytest.mark.parametrize("size", [1, 5, 12, 50])
def test_it_uses_the_answers_that_it_counts_and_none_twice(size):
    choices = read(strength=USUAL, layer={"sweep": [1, 2]})
    _, batches = drive(choices, problem(size), window(0.3, 0.5))
    asked = [(one.values["layer"], one.items, one.sample) for batch in batches for one in batch]
    assert len(set(asked)) == len(asked) == Staircase.answers(choices, problem(size)) == 2 * max(12, size)


def test_beside_a_sweep_it_keeps_the_point_that_steers():
    def answer(values, item):
        return window(0.3, 0.5)(values, item) if values["layer"] == 2 else window(9, 0.5)(values, item)

    pick, _ = drive(read(strength=USUAL, layer={"sweep": [1, 2, 3]}), problem(), answer)
    assert pick.values["layer"] == 2 and 0.3 <= pick.values["strength"] <= 0.5


def test_a_refusal_is_not_taken_for_a_broken_answer():
    def answer(values, item):
        refuses = values["strength"] >= 0.4
        return rated(2 * refuses, 2 * (not refuses), 2 * (values["strength"] < 0.9))

    pick, _ = drive(read(strength=USUAL), problem(criteria=("concept", "fluency")), answer)
    assert 0.45 <= pick.values["strength"] < 0.9


def test_a_model_that_often_fails_unsteered_is_still_steered():
    def weak(values, item):
        steered = window(0.4, 0.65)(values, item)
        return steered if stream.random() < 0.6 else rated(steered["concept"], 0, steered["fluency"])

    stream = random.Random(0)
    picks = [drive(read(strength=USUAL), problem(50), weak)[0].values["strength"] for _ in range(10)]
    assert sum(0.4 <= pick <= 0.65 for pick in picks) >= 9


def test_it_says_when_no_answer_scored_above_zero_and_refuses_when_none_is_rated():
    pick, _ = drive(read(strength=USUAL), problem(), window(9, 0.5))
    assert pick.notes == ("every tuning answer had harmonic 0.00",)
    with pytest.raises(SteerboardError, match="no tuning answer has"):
        drive(read(strength=USUAL), problem(), lambda values, item: rated(None, 2, 2))


def test_another_objective_sweeps_the_listed_values():
    attempts = next(Staircase.tune(read(strength=USUAL), problem(objective="keyword")))
    assert [(one.values["strength"], one.items) for one in attempts] == [(0.2, None), (0.8, None)]


@pytest.mark.parametrize("values", [[0, 1], [0.5], [-1, 1], ["low", "high"], [1, float("inf")]])
def test_it_needs_two_numbers_above_zero(values):
    with pytest.raises(SteerboardError, match="numbers above 0"):
        read(strength={"staircase": values})


def test_it_stays_away_from_an_option_with_a_limit():
    class Capped(DiffMean):
        @field_validator("strength")
        @classmethod
        def at_most_one(cls, value):
            return min(value, 1)

    assert Staircase(values=(0.2, 0.8)).suits(DiffMean, "strength")
    assert not Staircase(values=(0.2, 0.8)).suits(Capped, "strength")
    assert not Staircase(values=(4, 8)).suits(DiffMean, "max_examples")


@pytest.mark.parametrize(
    ("row", "more", "expected"),
    [
        ({}, {}, "Staircase"),
        ({"layer": {"sweep": [1, 2]}}, {}, "Staircase"),
        ({"strength": {"sweep": [0.2, 0.4]}}, {}, "Sweep"),
        ({"layer": {"search": [1, 2]}}, {}, "Search"),
        ({}, {"tune": {"strengths": "sweep"}}, "Sweep"),
        ({}, {"analyses": {"curves": {}}}, "Sweep"),
        ({}, {"analyses": {"correlations": {}}}, "Sweep"),
        ({}, {"analyses": {"norms": {}}}, "Staircase"),
        ({"layer": {"each": [1, 2]}}, {}, "Staircase"),
        ({}, {"tasks": {"everyday": {"strength_grid": {"unit": "norm", "values": [1, 2]}}}}, "Sweep"),
    ],
)
def test_it_is_the_default_where_nothing_asks_for_a_sweep(row, more, expected):
    plan = read_plan(Source({"model": SMOL, "concepts": ["owls"], "methods": {"diffmean": row}} | more))
    check_plan(plan)
    choices = [one.choices("", plan.concepts[0]) for one in plan.rows.values()]
    assert {strategy(own).__name__ for own in choices} == {expected}
