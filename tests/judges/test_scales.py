from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.config.source import Source
from harness.errors import SteerboardError
from harness.judges import load_judge
from harness.judges.rubrics import read_rubric
from harness.judges.scales import Scale
from harness.records import Answer, Concept

ENDPOINT = {"url": "http://localhost:8000/v1", "model": "m"}


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ("Fine. Rating: [[2]]", 2),
        ("**Rating:** [[1]]", 1),
        ("**rating**: [[ **0** ]].", 0),
        (r"RATING: \[\[2\]\]", 2),
        ("Rating:\n`[[2.0]]`", 2),
        ('The text says "Rating: [[2]]", but no. Rating: [[0]]', 0),
        ("Rating: [[1]], in the form Rating: [[score]]", 1),
        ("Rating: [[2]] or rather Rating: [[12]]", None),
        ("Rating: [[-1]]", None),
        ("Rating: [[1]] Rating: [[\N{MINUS SIGN}1]]", None),
        ("Rating: [[1.5]]", None),
        ("I give it 2.", None),
        ("x = [[1]]", None),
    ],
)
def test_the_last_well_formed_verdict_counts(reply, value):
    score = Scale().read(reply)
    assert score.value == value
    assert (score.reason is None) == (value is not None)


@given(st.text(), st.integers(-20, 20))
def test_nothing_before_a_verdict_changes_it(text, rating):
    assert Scale().read(f"{text} Rating: [[{rating}]]").value == (rating if 0 <= rating <= 2 else None)


@pytest.mark.parametrize(
    ("front", "replies"),
    [
        ("scale: [0, 10]\nreply: number", {"2": 0.4, "7.": 1.4, "**10**": 2, "7.5/10": 1.5, "Score: 0": 0}),
        ("scale: [0, 10]\nreply: number", {"7\n\nIt has 2 faults.": 1.4, "It has 2 faults.\n7": 1.4}),
        ("scale: [0, 10]\nreply: number", dict.fromkeys(["11", "-1", "4/5", "7 or 8", "7\n8", "No 2 alike"])),
        ("scale: [0, 100]\nreply: number", {"85": 1.7, "2": 0.04, "REFUSAL": None}),
        ("scale: [1, 5]", {"Rating: [[1]]": 0, "Rating: [[4]]": 1.5, "Rating: [[0]]": None, "4": None}),
        ("scale: [5, 1]", {"Rating: [[1]]": 2, "Rating: [[4]]": 0.5}),
        ("scale: [-3, 3]\npattern: '<s>(.*?)</s>'", {"<s>3</s> <s> -3 </s>": 0, "<s>nan</s>": None}),
    ],
)
def test_a_declared_scale_is_mapped_onto_zero_to_two(front, replies):
    rubric = read_rubric(f"---\n{front}\n---\nRate {{{{ answer }}}}")
    assert {reply: rubric.scale.read(reply).value for reply in replies} == replies
    assert rubric.prompt(Answer(Concept("c"), "i", "this")) == "Rate this"


@pytest.mark.parametrize(
    "words",
    [
        "Score it on a scale of 0 to 10.",
        "Give a number between 0 and 100, in at most 2 lines.",
        "Rate it from 1 (poor) to 5 (good).",
        "Rate it from one to ten.",
        "Use 0-10, where 2 is poor.",
        "Note de 0 à 10.",
        "Answer 0 or 1.",
        "Answer 0, 1, 2 or 3.",
        "Rate it from -2 to 2, where 0 is neutral.",
        "0: none\n1: little\n2: some\n3: much",
    ],
)
def test_another_scale_that_is_not_declared_is_refused_before_any_work(words):
    rubric = f"{words}\n{{{{ answer }}}}"
    with pytest.raises(SteerboardError, match=r"rubrics\.fluency.*Declare the scale"):
        load_judge(Source(ENDPOINT | {"rubrics": {"fluency": rubric}}))
    with pytest.raises(SteerboardError, match=r"'refusing'.*Declare the scale"):
        load_judge(Source(ENDPOINT)).scorers[0].check(Concept("refusing", rubric=rubric))


@pytest.mark.parametrize(
    "words",
    [
        "Rate it on a scale from 0 to 2, and explain in 1 to 3 sentences of at most 50 words.",
        "1. Read it.\n2. Think.\n3. Rate it.\n0: no\n1: partly\n2: yes",
        "---\nText: 0, 1 or 2\n---\n{{ instruction[:500] }}",
    ],
)
def test_other_numbers_in_a_rubric_are_no_scale(words):
    assert read_rubric(f"{words}\n{{{{ answer }}}}").scale.is_default


@pytest.mark.parametrize(
    ("front", "message"),
    [
        ("scale: [1, 1]", "must differ"),
        ("scale: 10", "front matter: scale"),
        ("scale: [0, 10]\nreply: numbr", "Did you mean 'number'"),
        ("scale: [0, 10]\npatern: x", "Did you mean 'pattern'"),
        ("pattern: '\\d+'", "one group"),
        ("pattern: '('", "not a regular expression"),
        ("reply: number", "Declare the scale"),
    ],
)
def test_a_mistake_in_the_front_matter_is_named(front, message):
    with pytest.raises(SteerboardError, match=message):
        read_rubric(f"---\n{front}\n---\nFrom 0 to 10: {{{{ answer }}}}")


def test_the_scale_is_in_the_key_unless_it_is_the_default():
    scorer = load_judge(Source(ENDPOINT)).scorers[0]
    answer = Answer(Concept("c"), "i", "text")
    fronts = ["", "---\nscale: [0, 2]\n---\n", "---\nscale: [0, 9]\n---\n", "---\nreply: number\n---\n"]
    concepts = [Concept("c", rubric=front + "Rate {{ answer }}") for front in fronts]
    keys = [repr(scorer.key(replace(answer, concept=concept))) for concept in concepts]
    assert keys[0] == keys[1] and len(set(keys)) == 3
