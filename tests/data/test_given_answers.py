import json
from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.data.answers import GivenAnswer, read_answers
from harness.errors import SteerboardError
from harness.stats.run import Sample

HEADER = "method,concept,instruction,answer"


def answers(folder, content, name="a.csv"):
    (folder / name).write_text(content, "utf-8")
    return read_answers(folder / name)


def test_an_empty_answer_is_real_and_repeats_are_numbered(tmp_path):
    assert answers(tmp_path, f"{HEADER}\na,tea,Why?,\nb,tea,Why?,NA\na,tea,Why?,007") == [
        GivenAnswer("a", "tea", "Why?", ""),
        GivenAnswer("b", "tea", "Why?", "NA"),
        GivenAnswer("a", "tea", "Why?", "007", sample=1),
    ]


def test_a_runs_own_samples(tmp_path):
    sample = Sample("tiny", "pca", "everyday", "tea", "Why? ", 3, " So.\n", 2, "stop", {"rep3": None})
    assert answers(tmp_path, json.dumps(asdict(sample)), "samples.jsonl") == [
        GivenAnswer("pca", "tea", "Why? ", " So.\n", task="everyday", sample=3, model="tiny")
    ]


@pytest.mark.parametrize("cell", ["green tea; chai", '"green tea, chai"', "\"['green tea', 'chai']\""])
def test_keywords_belong_to_the_concept(tmp_path, cell):
    rows = answers(tmp_path, f"{HEADER},keywords\na,tea,Why?,x,\nb,tea,Why?,y,{cell}\nb,rain,Why?,z,")
    assert [row.keywords for row in rows] == [("green tea", "chai"), ("green tea", "chai"), ()]


def test_a_stray_spelling_makes_no_new_name(tmp_path):
    first, second = answers(tmp_path, f"{HEADER}\nPrompt,café,Why not?,x\nprompt,Cafe\u0301,Why\u00a0not?,y")
    assert second == GivenAnswer(first.method, first.concept, first.instruction, "y", sample=1)


def test_full_width_letters_and_curly_quotes_make_no_new_name(tmp_path):
    lines = [f"{HEADER},\uff53ample", "sae,owl's tea,Why?,x,0", "\uff53ae,owl\u2019s tea,Why?,y,\uff13"]
    assert answers(tmp_path, "\n".join(lines))[1] == GivenAnswer("sae", "owl's tea", "Why?", "y", sample=3)


def test_a_file_without_any_answer_is_refused(tmp_path):
    with pytest.raises(SteerboardError, match="'answer' is empty in every row"):
        answers(tmp_path, f"{HEADER}\na,tea,Why?,\nb,tea,Why?,")


@given(st.lists(st.none() | st.integers(0, 5), min_size=1))
def test_no_two_answers_share_a_sample_number(tmp_path_factory, numbers):
    lines = [f"a,tea,Why?,x,{'' if number is None else number}" for number in numbers]
    rows = answers(tmp_path_factory.getbasetemp(), "\n".join([f"{HEADER},sample", *lines]))
    assert len({row.sample for row in rows}) == len(numbers)
    if None not in numbers and len(set(numbers)) == len(numbers):
        assert [row.sample for row in rows] == numbers


@pytest.mark.parametrize(
    ("line", "message"),
    [(",tea,Why?,x,0", "'method' is empty"), ("a,tea,Why?,x,1.5", "'sample' must be a whole")],
)
def test_bad_rows(tmp_path, line, message):
    with pytest.raises(SteerboardError, match=f"a.csv:2: {message}"):
        answers(tmp_path, f"{HEADER},sample\n{line}")


def test_a_folder_is_not_called_missing(tmp_path):
    with pytest.raises(SteerboardError, match="is a folder"):
        read_answers(tmp_path)
