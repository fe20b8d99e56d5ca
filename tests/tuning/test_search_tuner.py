import random
from statistics import fmean

import pytest
from driving import drive, read
from hypothesis import given
from hypothesis import strategies as st

from harness.errors import SteerboardError
from harness.stats.run import Trial
from harness.tuning.base import Problem
from harness.tuning.search import Search
from harness.tuning.sweep import Sweep

FOURTEEN = {"search": {"range": [0.1, 1.4]}}


def problem(size, seed=0):
    return Problem("harmonic", 1, size, 1, seed)


def asked(batches):
    return [(repr(a.values), item) for batch in batches for a in batch for item in a.items]


@given(st.integers(1, 30), st.integers(1, 40), st.floats(0.01, 1), st.integers(0, 9))
def test_it_keeps_its_budget_and_asks_nothing_twice(count, size, share, seed):
    choices, noise = read(x={"search": {"values": list(range(count)), "share": share}}), random.Random(seed)
    pick, batches = drive(choices, problem(size, seed), lambda *_: {"harmonic": noise.choice([0, 0, 1, 2])})
    answers = asked(batches)
    assert len(set(answers)) == len(answers) <= Search.answers(choices, problem(size))
    assert len(answers) <= max(count, share * count * size)
    assert [a.values["x"] for a in batches[0]] == list(range(count))
    assert all(a.partial and a.items for batch in batches for a in batch)
    assert pick.values in [a.values for a in batches[-1]]


@pytest.mark.parametrize("peak", [0.3, 0.7, 1.2])
def test_it_finds_a_peak_and_halves_on_the_way(peak):
    def answer(values, item):
        return {"harmonic": max(0, 2 - 5 * abs(values["x"] - peak))}

    pick, batches = drive(read(x=FOURTEEN), problem(40), answer)
    assert (pick.values, pick.notes) == ({"x": peak}, ())
    assert [len(batch) for batch in batches] == [14, 7, 4, 2]


def test_it_loses_little_on_noisy_ratings():
    def chance(x):
        return max(0, 0.6 - 4 * (x - 0.6) ** 2)

    def picked(seed):
        noise = random.Random(seed)
        pick, _ = drive(
            read(x=FOURTEEN),
            problem(30, seed),
            lambda v, _: {"harmonic": float(noise.random() < chance(v["x"]))},
        )
        return chance(pick.values["x"])

    assert fmean(map(picked, range(100))) > 0.55


def test_wordings_meet_the_same_instructions():
    merit = {"b": 0, "a": 0, "d": 1, "c": 0}
    choices = read(template={"search": list(merit)})
    pick, batches = drive(choices, problem(24), lambda v, item: {"harmonic": merit[v["template"]] * item % 3})
    assert pick.values == {"template": "d"}
    assert all(len({attempt.items for attempt in batch}) == 1 for batch in batches)


def test_lower_may_be_better():
    pick, _ = drive(read(x=FOURTEEN), Problem("rep3", -1, 20, 1, 0), lambda v, _: {"rep3": v["x"]})
    assert pick.values == {"x": 0.1}
    assert "edge of its range" in pick.notes[0]


def test_among_zeros_it_goes_to_where_the_concept_begins():
    def answer(values, item):
        return {"harmonic": 0.0, "concept": float(values["x"] > 0.85), "instruction": 0.0}

    pick, _ = drive(read(x=FOURTEEN), problem(20), answer)
    assert (pick.values, pick.notes) == ({"x": 0.9}, ("every tuning answer had harmonic 0.00",))


def test_each_swept_value_gets_a_search_of_its_own():
    def answer(values, item):
        return {"harmonic": values["layer"] % 5 - abs(values["x"] - values["layer"] / 10)}

    choices = read(layer={"sweep": [3, 9, 12]}, x=FOURTEEN)
    pick, batches = drive(choices, problem(40), answer)
    assert pick.values == {"layer": 9, "x": 0.9}
    assert [len(batch) for batch in batches] == [42, 21, 12, 6]
    assert len(asked(batches)) <= Search.answers(choices, problem(40)) == 3 * 186


def test_unscored_answers_are_not_zeros():
    pick, _ = drive(
        read(x={"search": [1, 2, 3, 4]}), problem(16), lambda v, _: {"harmonic": -1 if v["x"] == 3 else None}
    )
    assert pick.values == {"x": 3}
    with pytest.raises(SteerboardError, match="no tuning answer has a 'harmonic' score"):
        drive(read(x=FOURTEEN), problem(16), lambda *_: {"harmonic": None})


def test_a_range_of_whole_numbers_can_be_layers():
    values = read(layer={"search": {"range": [4, 20], "points": 5}})["layer"].values
    assert repr(values) == "(4, 8, 12, 16, 20)"


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ([], "expected a list"),
        ({}, "give either `values`, or a `range`"),
        ({"values": [1], "range": [0, 1]}, "give either"),
        ({"values": [1], "points": 3}, "give either"),
        ({"range": [1, 0]}, "the lower first"),
        ({"range": [0, 1, 2]}, "two numbers"),
        ({"range": [0, 1], "pionts": 3}, "Did you mean 'points'"),
        ({"range": [0, 1], "share": 2}, "share"),
    ],
)
def test_mistakes_are_named(written, message):
    with pytest.raises(SteerboardError, match=message):
        read(x={"search": written})


def test_a_sweep_in_which_every_answer_gets_a_zero_takes_a_value_that_steers():
    ratings = {0.2: ([0, 0], [2, 2]), 0.5: ([2, 0], [0, 2]), 0.8: ([2, 2], [0, 0])}  # concept, instruction
    tuner = Sweep.tune({"strength": Sweep(values=tuple(ratings))}, Problem("harmonic", 1, 2, 1, 0))
    trials = []
    for attempt in next(tuner):
        concept, instruction = ratings[attempt.values["strength"]]
        scores = {"harmonic": [0, 0], "concept": concept, "instruction": instruction, "fluency": [2, 2]}
        trials.append(Trial("m", "row", "c", attempt.values, ["a", "b"], scores))
    with pytest.raises(StopIteration) as stop:
        tuner.send(trials)
    assert stop.value.value.values == {"strength": 0.5}
