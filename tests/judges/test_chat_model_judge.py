import json
import shutil
from dataclasses import replace

import pytest
import torch
import yaml
from tiny import SMOL, save_tiny
from typer.testing import CliRunner

from harness.cli.judge import app
from harness.config.source import Source
from harness.judges import load_judge, load_writer
from harness.records import Answer, Concept

TEXTS = ["Owls hunt at night.", "no no no no", "", "A long one. " * 9]
ANSWERS = [Answer(Concept("owls"), "Say something.", text) for text in TEXTS]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return {"model": {"name": str(save_tiny(tmp_path_factory.mktemp("judge"))), "dtype": "float32"}}


@pytest.fixture(scope="module")
def smol():
    rubrics = dict.fromkeys(("concept", "fluency"), "Rate this from 0 to 2: {{ answer }}")
    return load_judge(Source({"model": {"name": SMOL, "dtype": "float32"}, "rubrics": rubrics}))


def test_probabilities_are_those_of_a_plain_forward_pass_of_a_real_model(smol):
    scorer = smol.scorers[2]
    found, scores = dict(scorer.probabilities(ANSWERS[:2])), dict(scorer.score(ANSWERS[:2]))
    model = scorer.judge.loaded[0]
    for index, text in enumerate(TEXTS[:2]):
        messages = [{"role": "user", "content": f"Rate this from 0 to 2: {text}"}]
        prompt = model.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        tokens = model.tokenizer(f"{prompt}Rating: [[", add_special_tokens=False, return_tensors="pt")
        tokens = tokens.to(model.device)
        logits = model.module(**tokens).logits[0, -1, model.tokenizer.convert_tokens_to_ids(list("012"))]
        assert found[index] == pytest.approx(torch.softmax(logits, 0).tolist(), abs=1e-4)
        assert scores[index].value == logits.argmax()


def test_an_answer_beyond_the_context_is_unscored_and_the_others_are_not(tiny):
    scores = dict(
        load_judge(Source(tiny)).scorers[0].score([replace(ANSWERS[0], text="owl " * 2000), ANSWERS[0]])
    )
    assert scores[0].value is None and "context" in scores[0].reason
    assert scores[1].value in (0, 1, 2)


def test_calibrated_cuts_reproduce_labels_that_follow_the_expected_rating(tiny, tmp_path):
    chances = dict(load_judge(Source(tiny)).scorers[2].probabilities(ANSWERS))
    order = sorted(chances, key=lambda index: chances[index][1] + 2 * chances[index][2])
    labels = dict(zip(order, [0, 1, 2, 2], strict=True))
    rows = [
        {"concept": "c", "instruction": "i", "answer": TEXTS[i], "fluency_rating": labels[i]} for i in labels
    ]
    (tmp_path / "labels.json").write_text(json.dumps(rows))
    (tmp_path / "judge.yaml").write_text(json.dumps(tiny))
    arguments = ["calibrate", str(tmp_path / "labels.json"), "--judge", str(tmp_path / "judge.yaml")]
    cuts = yaml.safe_load(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    scorer = load_judge(Source(tiny | cuts)).scorers[2]
    assert {index: score.value for index, score in scorer.score(ANSWERS)} == labels


def test_a_folder_is_known_by_its_files_and_its_path_stays_private(tiny, tmp_path):
    folder = shutil.copytree(tiny["model"]["name"], tmp_path / "copy")
    before = load_judge(Source({"model": str(folder)}))
    save_tiny(folder, initializer_range=0.1)
    after = load_judge(Source({"model": str(folder)}))
    assert before.scorers[0].key(ANSWERS[0]) != after.scorers[0].key(ANSWERS[0])
    assert after.name == "copy" and str(tmp_path) not in json.dumps(after.identity)


def test_a_hub_judge_is_known_by_its_commit_and_loads_that_commit(tiny, tmp_path, monkeypatch):
    repository = tmp_path / "models--owner--judge"
    shutil.copytree(tiny["model"]["name"], repository / "snapshots" / ("a" * 40))
    save_tiny(repository / "snapshots" / ("b" * 40), initializer_range=0.1)
    (repository / "refs").mkdir()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    judges = []
    for commit in ("a" * 40, "b" * 40):
        (repository / "refs" / "main").write_text(commit)
        judges.append(load_judge(Source({"model": {"name": "owner/judge", "dtype": "float32"}})))
        assert judges[-1].identity["revision"] == judges[-1].config["model"]["revision"] == commit
    old, new = (judge.scorers[2] for judge in judges)
    assert old.key(ANSWERS[0]) != new.key(ANSWERS[0])
    assert dict(old.probabilities(ANSWERS[:1])) != dict(new.probabilities(ANSWERS[:1]))


def test_a_real_model_rates_on_a_concepts_own_scale(smol):
    # So small a model cannot follow a real rubric, but it can copy a rating.
    rubric = '---\nscale: [0, 100]\n---\nRepeat this exactly: "Rating: [[{{ answer }}]]"'
    answers = [Answer(Concept("c", rubric=rubric), "i", text) for text in ("75", "250")]
    scores = dict(smol.scorers[0].score([answers[0], ANSWERS[0], answers[1]]))
    assert scores[0].value == 1.5 and scores[1].value in (0, 1, 2)
    assert scores[2].value is None and "250" in scores[2].reason


def test_a_writer_is_seeded_by_the_prompt_and_not_by_its_place(tiny):
    writer = load_writer(Source(tiny))
    first, second, again = writer.write(["One", "Two", "One"], 6, 1.0, 0)
    assert first != again
    assert writer.write(["Two"], 6, 1.0, 0) == [second] != writer.write(["Two"], 6, 1.0, 1)
