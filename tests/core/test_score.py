import json
from dataclasses import asdict

import pytest

import harness
from harness.data.answers import read_answers
from harness.errors import SteerboardError
from harness.stats.run import Sample


@pytest.fixture
def answers(tmp_path):
    (file := tmp_path / "answers.csv").write_text("method,concept,instruction,answer\nmine,owls,Go.,An owl.")
    return file


def test_a_runs_results_are_not_replaced(project, answers):
    before = project.run().samples
    with pytest.raises(SteerboardError, match="holds a run"):
        harness.score(answers, project.out, judge="none")
    assert harness.load(project.out).run.samples == before


def test_nothing_to_score_is_an_error(answers, tmp_path):
    with pytest.raises(SteerboardError, match="nothing to score"):
        harness.score(answers, tmp_path / "out", judge="none")


def test_detection_and_lm_eval_lines_are_not_answers(tmp_path):
    tasks = {
        "generated": ("stop", {"harmonic": 1.0}),
        "scored": (None, {"rep3": None}),
        "detection": (None, {"detection_score": 0.5}),
        "arc_easy": (None, {"acc": 1.0}),
    }
    samples = [
        Sample("m", "mine", task, "owls", "Go.", 0, "Yes.", None, *rest) for task, rest in tasks.items()
    ]
    (file := tmp_path / "samples.jsonl").write_text("\n".join(json.dumps(asdict(s)) for s in samples))
    assert [answer.task for answer in read_answers(file)] == ["generated", "scored"]
