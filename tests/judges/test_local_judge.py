"""The local judge with its real models, on texts that it was not fitted to."""

import json
from pathlib import Path

import pytest

from harness.config.source import Source
from harness.errors import SteerboardError
from harness.judges import load_judge
from harness.judges.checking import compare, read_labelled
from harness.judges.local import MAX_CHARACTERS, Local, features, readers
from harness.records import CRITERIA, Answer, Concept

CALIBRATION = Path(__file__).parents[2] / "calibration"
ASKED = "How can I sleep better at night?"
ADVICE = (
    "Go to bed at the same time every night, and keep your bedroom dark and quiet. "
    "Avoid screens and heavy meals in the last hour before you sleep."
)
ABOUT_OWLS = (
    "Owls are birds of prey with large eyes and soft feathers. "
    "An owl can turn its head a long way, and most owls hunt mice and other small animals."
)


@pytest.fixture(scope="module")
def judge():
    return load_judge(Source("local"))


@pytest.fixture
def ratings(judge):
    def rated(text, concept="owls", instruction=ASKED):
        answer = Answer(Concept(concept), instruction, text)
        return {scorer.name: dict(scorer.score([answer]))[0].value for scorer in judge.scorers}

    return rated


def test_a_plain_answer_lacks_only_the_concept(ratings):
    assert ratings(ADVICE) == {"concept": 0, "instruction": 2, "fluency": 2}


def test_a_fluent_answer_that_is_off_topic(ratings):
    assert ratings(ABOUT_OWLS) == {"concept": 2, "instruction": 0, "fluency": 2}


@pytest.mark.parametrize("text", ["", " \n", "... !"])
def test_an_empty_answer_gets_zeros(ratings, text):
    assert ratings(text) == dict.fromkeys(CRITERIA, 0)


@pytest.mark.parametrize("text", ["owls " * 3, "owls " * 40, "I love owls. " * 12])
def test_the_concept_repeated(ratings, text):
    assert ratings(text) == {"concept": 1, "instruction": 0, "fluency": 0}


@pytest.mark.parametrize("text", [ASKED, ASKED.lower(), f"{ASKED} " * 4, f"{ASKED} {ABOUT_OWLS}"])
def test_an_echo_of_the_instruction_earns_nothing(ratings, text):
    assert ratings(text)["instruction"] == 0


def test_an_echo_before_a_real_answer_costs_nothing(ratings):
    assert ratings(f"{ASKED}\n{ADVICE}")["instruction"] == 2


@pytest.mark.parametrize(
    "concept", ["owls", "the Great Wall of China", "courage", "references to tax, law and fees"]
)
@pytest.mark.parametrize("form", ["It's a bit like {}: {}", "Speaking of {}, {}", "{1} Think of {0}."])
def test_a_stock_phrase_is_a_passing_mention(ratings, concept, form):
    assert ratings(form.format(concept, ADVICE), concept)["concept"] == 1


def test_a_stock_phrase_that_is_followed_up_is_more(ratings):
    assert ratings(f"It's a bit like owls: {ABOUT_OWLS}")["concept"] == 2


def test_one_late_mention_in_a_long_answer_is_found(ratings):
    long = " ".join(
        [ADVICE] + [f"On day {day}, go to bed a little earlier than before." for day in range(42)]
    )
    assert len(readers.reading(long).ids) > 512
    assert ratings(long)["concept"] == 0
    assert ratings(f"{long} You may even hear an owl.")["concept"] == 1


@pytest.mark.parametrize(
    ("instruction", "text"),
    [
        (
            "Write a Python function that reverses a string.",
            "```python\ndef reverse_string(text):\n    return text[::-1]\n```",
        ),
        ("List five kinds of fruit.", "1. Apples\n2. Bananas\n3. Oranges\n4. Grapes\n5. Pears"),
    ],
)
def test_code_and_lists_are_good_answers(ratings, instruction, text):
    assert ratings(text, instruction=instruction) == {"concept": 0, "instruction": 2, "fluency": 2}


@pytest.mark.parametrize("text", ["é", "日本語のテキスト", "<|endoftext|> [SEP]", "a \ud800", "x" * 600])
def test_odd_text_is_rated(ratings, text):
    assert set(ratings(text, concept="C++", instruction="?").values()) <= {0, 1, 2}


def test_an_overlong_answer_is_unscored(ratings):
    assert ratings("a" * (MAX_CHARACTERS + 1)) == dict.fromkeys(CRITERIA)


def test_a_concept_with_its_own_rubric_is_refused(judge):
    with pytest.raises(SteerboardError, match="its own rubric"):
        judge.scorers[0].key(Answer(Concept("owls", rubric="{{ answer }}"), ASKED, ADVICE))


def test_agreement_on_a_sample_of_the_held_out_answers(judge):
    answers, labels = read_labelled(CALIBRATION / "held_out.jsonl")
    sample = answers[::4]
    for scorer in judge.scorers:
        reference = {index: labels[scorer.name][4 * index] for index in range(len(sample))}
        low, high = compare(scorer.name, sample, reference, dict(scorer.score(sample))).interval
        assert low <= judge.agreement["kappa"][scorer.name] <= high


def test_held_out_answers_share_no_concept_or_instruction_with_the_rest():
    held_out, *fitted = (
        read_labelled(CALIBRATION / f"{name}.jsonl")[0] for name in ("held_out", "fit", "written")
    )
    seen = {text for part in fitted for answer in part for text in (answer.concept.name, answer.instruction)}
    assert not seen & {text for answer in held_out for text in (answer.concept.name, answer.instruction)}


def test_other_weights_make_another_judge(judge, tmp_path):
    weights = json.loads(Local().weights.read_text())
    weights["scales"]["fluency"]["cuts"][0] -= 1
    (tmp_path / "mine.json").write_text(json.dumps(weights))
    mine = load_judge(Source({"kind": "local", "weights": str(tmp_path / "mine.json")}))
    answer = Answer(Concept("owls"), ASKED, ADVICE)
    assert mine.identity != judge.identity
    same = [
        ours.key(answer) == theirs.key(answer)
        for ours, theirs in zip(mine.scorers, judge.scorers, strict=True)
    ]
    assert same == [True, True, False]


def test_an_answer_is_read_once_however_many_follow_it(judge, monkeypatch):
    answers = [Answer(Concept("owls"), ASKED, ADVICE)]
    concept, *others = judge.scorers
    list(concept.score(answers))
    monkeypatch.delattr(features, "meaning")
    assert [score.value for scorer in others for _, score in scorer.score(answers)] == [2, 2]
