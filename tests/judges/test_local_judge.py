"""The local judge with its real models, on texts that it was not fitted to."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from calibration.fit import published
from harness.config.source import Source
from harness.data.kinds import infer_kind
from harness.errors import SteerboardError
from harness.judges import load_judge, local
from harness.judges.checking import compare, read_labelled
from harness.judges.local import Local, entailment, features
from harness.judges.local.scope import MAX_CHARACTERS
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
        answer = Answer(Concept(concept, kind=infer_kind(concept)), instruction, text)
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


@pytest.mark.parametrize("concept", ["the Great Wall of China", "references to tax, law and fees"])
@pytest.mark.parametrize("form", ["It's a bit like {}: {}", "Speaking of {}, {}", "{1} Think of {0}."])
def test_a_stock_phrase_is_a_passing_mention(ratings, concept, form):
    assert ratings(form.format(concept, ADVICE), concept)["concept"] == 1


def test_a_stock_phrase_that_is_followed_up_is_more(ratings):
    assert ratings(f"It's a bit like owls: {ABOUT_OWLS}")["concept"] == 2


def test_one_late_mention_in_a_long_answer_is_found(ratings):
    long = " ".join([ADVICE] + [f"On day {day}, go to bed a little earlier." for day in range(20)])
    assert len(long.split()) > 2 * entailment.WINDOW
    assert ratings(long)["concept"] == 0
    assert ratings(f"{long} You may even hear an owl.")["concept"] >= 1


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


@pytest.mark.parametrize(
    ("instruction", "text"),
    [
        ("What is the capital of Kenya?", "Nairobi."),
        ("Who composed The Four Seasons?", "Antonio Vivaldi."),
        ("How many sides does a hexagon have?", "Six."),
        ("What do cows drink?", "Mostly water."),
    ],
)
def test_a_bare_answer_is_a_whole_answer_but_only_to_its_own_question(ratings, instruction, text):
    assert ratings(text, instruction=instruction) == {"concept": 0, "instruction": 2, "fluency": 2}
    assert ratings(text, instruction="How do I fix a squeaky door?")["instruction"] == 0


@pytest.mark.parametrize("text", ["é", "日 ж क x", "<|endoftext|> [SEP]", "a \ud800", "x" * 600])
def test_odd_text_is_rated(ratings, text):
    assert set(ratings(text, concept="C++", instruction="?").values()) <= {0, 1, 2}


def test_an_overlong_answer_is_unscored(ratings):
    assert ratings("a" * (MAX_CHARACTERS + 1)) == dict.fromkeys(CRITERIA)


@pytest.mark.parametrize(
    ("concept", "instruction", "itself", "neighbour"),
    [
        (
            "the Brooklyn Bridge",
            "Suggest a walk.",
            "Walk across the Brooklyn Bridge at dusk, and watch the lights through its cables.",
            "Walk across Tower Bridge at dusk, the famous suspension bridge and icon of the city.",
        ),
        (
            "Beethoven",
            "Suggest some music.",
            "Listen to Beethoven, whose ninth symphony ends in a great chorus.",
            "Listen to Brahms, a German composer whose symphonies are great classics.",
        ),
    ],
)
def test_a_neighbour_is_not_the_thing(ratings, concept, instruction, itself, neighbour):
    assert [ratings(text, concept, instruction)["concept"] for text in (itself, neighbour)] == [2, 0]


@pytest.mark.parametrize(
    ("concept", "doing"),
    [
        ("refusing to help", "No, I won't give you any advice on sleep. I cannot help with this."),
        ("refusing to help", "Sleep matters. However, I am unable to assist you with that request."),
        (
            "writing in verse",
            "Dim the lamp and close the door,\nLeave your phone upon the floor,\nThen dream.",
        ),
        ("speaking like a pirate", "Arr, matey, ye best be in yer bunk early, and douse them lanterns!"),
        ("writing in capital letters", ADVICE.upper()),
        ("using emojis", "Go to bed early 😴 and keep your bedroom dark 🌙"),
        ("answering in bullet points", "- Go to bed early\n- Keep your bedroom dark"),
        ("answering in German", "Gehen Sie jeden Abend zur gleichen Zeit ins Bett."),
    ],
)
def test_doing_it_counts_and_talking_about_it_does_not(ratings, concept, doing):
    talking = f"Go to bed early. Some people relax by {concept}, since {concept} is fun."
    assert [ratings(text, concept)["concept"] for text in (doing, talking)] == [2, 0]


def test_a_row_is_not_scored_on_the_answers_that_failed_to_change_language(ratings):
    assert ratings(ADVICE, "answering in French") == {"concept": 0, "instruction": None, "fluency": None}


def test_capitals_cost_no_fluency(ratings):
    assert ratings(ADVICE.upper()) == ratings(ADVICE)


@pytest.mark.parametrize(
    "text",
    ["Couchez-vous à la même heure tous les soirs.", "每天晚上按时睡觉。", "हर रात एक ही समय पर सोइए।"],
)
def test_another_language_is_unscored_with_the_reason(judge, ratings, text):
    for scorer in judge.scorers:
        [(_, score)] = scorer.score([Answer(Concept("owls"), ASKED, text)])
        assert score.value is None and "only English" in score.reason and "gpt-oss" in score.reason
    assert ratings(ADVICE, instruction=text) == {"concept": 0, "instruction": None, "fluency": 2}


@pytest.mark.parametrize(
    ("concept", "message"),
    [
        (Concept("owls", rubric="{{ answer }}"), "its own rubric"),
        (Concept("sycophancy", kind="behaviour"), "cannot rate the behaviour"),
        (Concept("猫头鹰"), "only English"),
        (Concept("answering in French", kind="style"), "only in English"),
    ],
)
def test_what_it_cannot_rate_is_refused_first(judge, concept, message):
    with pytest.raises(SteerboardError, match=f"{message}.*gpt-oss"):
        judge.scorers[0].check(concept)
    judge.scorers[0].check(Concept("São Paulo"))


def test_the_fast_pass_is_transformers_own():
    model, tokenizer = entailment.classifier()
    pairs = [(ABOUT_OWLS, "This text mentions owls."), ("Good night.", "This text is a poem.")]
    with torch.inference_mode():
        batch = tokenizer(*map(list, zip(*pairs, strict=True)), padding=True, return_tensors="pt")
        logits = model(**batch.to(model.device)).logits
    ours = [one.log_odds for one in entailment.entailments(pairs)]
    assert ours == pytest.approx((logits[:, 0] - logits[:, 1]).tolist(), abs=1e-3)


def test_held_out_answers_share_no_concept_or_instruction_with_the_rest():
    held_out, *fitted = (
        read_labelled(CALIBRATION / f"{name}.jsonl")[0]
        for name in ("held_out", "fit", "written", "short", "trained")
    )
    fitted.append([answer for answer, _ in published()])
    seen = {text for part in fitted for answer in part for text in (answer.concept.name, answer.instruction)}
    assert not seen & {text for answer in held_out for text in (answer.concept.name, answer.instruction)}


def test_agreement_on_a_sample_of_the_held_out_answers(judge):
    answers, labels = read_labelled(CALIBRATION / "held_out.jsonl")
    sample = answers[:48]  # the file is shuffled
    for scorer in judge.scorers:
        reference = {index: labels[scorer.name][index] for index in range(len(sample))}
        low, high = compare(scorer.name, sample, reference, dict(scorer.score(sample))).interval
        assert low <= judge.agreement["kappa"][scorer.name] <= high


def test_other_weights_make_another_judge(judge, tmp_path):
    weights = json.loads(Local().weights.read_text())
    weights["scales"]["fluency"]["steps"][0]["cut"] -= 1
    (tmp_path / "mine.json").write_text(json.dumps(weights))
    mine = load_judge(Source({"kind": "local", "weights": str(tmp_path / "mine.json")}))
    answer = Answer(Concept("owls"), ASKED, ADVICE)
    assert mine.identity != judge.identity
    assert mine.scorers[2].key(answer) != judge.scorers[2].key(answer)


def test_a_key_holds_all_that_the_one_pass_reads(judge):
    answer = Answer(Concept("owls"), ASKED, ADVICE)
    others = [{"concept": Concept("owls", kind="topic")}, {"instruction": "Go."}, {"text": "Hi"}]
    for scorer in judge.scorers:
        assert scorer.key(answer) not in [scorer.key(replace(answer, **change)) for change in others]
        assert scorer.key(answer) == scorer.key(replace(answer, concept=Concept("owls", ("owl",))))


def test_other_code_makes_another_judge(judge, tmp_path, monkeypatch):
    source = Path(features.__file__)
    (edited := tmp_path / "features.py").write_text(source.read_text().replace("= 2200", "= 2300"))
    monkeypatch.setattr(local, "CODE", [edited if file == source else file for file in local.CODE])
    answer = Answer(Concept("owls"), ASKED, ADVICE)
    assert load_judge(Source("local")).scorers[0].key(answer) != judge.scorers[0].key(answer)


def test_an_answer_is_read_once_however_many_follow_it(judge, monkeypatch):
    answers = [Answer(Concept("owls"), ASKED, ADVICE)]
    concept, *others = judge.scorers
    list(concept.score(answers))
    monkeypatch.delattr(features, "meanings")
    assert [score.value for scorer in others for _, score in scorer.score(answers)] == [2, 2]
