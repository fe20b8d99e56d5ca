"""One run on a tiny model with every tuner and analysis, under a judge whose ratings follow from the text."""

import json
import subprocess
import sys
from statistics import fmean

import numpy as np
import pytest
import yaml
from tiny import save_tiny

import harness
from harness.errors import SteerboardError
from harness.records import CRITERIA
from harness.report.page import page

JUDGE = """
import os, zlib
from harness.records import CRITERIA, Score
from harness.judges import JudgeSettings, judge_kind
from harness.judges.scorer import Scorer

class Hashed(Scorer):
    def __init__(self, name):
        self.name = name

    def key(self, answer):
        return [answer.concept.name, answer.instruction, answer.text]

    def score(self, answers):
        assert "NO_RATING" not in os.environ
        for index, answer in enumerate(answers):
            rating = zlib.adler32(repr(self.key(answer)).encode()) // 3 ** CRITERIA.index(self.name) % 3
            yield index, Score(float(rating), trace=f"{self.name} is {rating}")

@judge_kind("hashed")
class HashedJudge(JudgeSettings):
    def scorers(self):
        return tuple(map(Hashed, CRITERIA))

    def identity(self):
        return {"hashed": 1}
"""
METHODS = {
    "baseline": {},
    "swept": {"method": "diffmean", "strength": {"sweep": [1, 0, 0.5]}, "mode": {"sweep": ["add", "clamp"]}},
    "searched": {
        "method": "diffmean",
        "strength": {"search": {"range": [0.1, 0.6], "points": 6, "share": 0.5}},
    },
    "optimised": {"method": "diffmean", "strength": {"optimize": {"steps": 12, "batch": 10, "starts": 8}}},
    "copy": {"method": "random", "strength": {"from": "optimised"}},
}
ANALYSES = {
    **{name: {} for name in ("norms", "curves", "correlations", "optimizer", "failures")},
    "layers": {"row": "swept", "layers": [0, 1, -1], "strengths": [0.5, 1]},
}


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    folder = tmp_path_factory.mktemp("analyses")
    (folder / "judge.py").write_text(JUDGE)
    config = {
        "model": {"name": str(save_tiny(folder / "tiny")), "dtype": "float32"},
        "plugins": ["judge.py"],
        "judge": {"kind": "hashed"},
        "generation": {"max_new_tokens": 4},
        "concepts": ["the sea", "bees"],
        "methods": METHODS,
        "tasks": {"everyday": {"limit": 6}},
        "analyses": ANALYSES,
    }

    def write(**changes):
        (folder / "matrix.yaml").write_text(yaml.safe_dump(config | changes, sort_keys=False))
        return folder / "matrix.yaml"

    return write


@pytest.fixture(scope="module")
def results(write):
    return harness.run(write())


@pytest.fixture
def run(results):
    assert not results.run.failures
    return results.run


def table(run, name):
    [section] = [section for section in run.sections if section.name == name]
    return [dict(zip(section.columns, row, strict=True)) for row in section.rows]


def test_every_analysis_has_a_table_and_a_figure(results, run):
    names = [section.name for section in run.sections]
    assert names == [
        *("norms", "curves-swept", "correlations", "optimizer-optimised"),
        *("failures", "failures-instructions", "layers"),
    ]
    assert all(section.rows and section.panels for section in run.sections)
    html = page(results)
    assert all(section.title in html for section in run.sections)


def test_norms_are_those_that_strengths_scale_by(run):
    used = next(iter(run.settings.values()))["optimised"]["bees"]
    norm = table(run, "norms")[used["layer"]]["norm"]
    assert used["absolute_strength"] == pytest.approx(used["strength"] * norm)


def test_tuners_rate_what_they_promise(run):
    searched, optimised = ([t for t in run.trials if t.method == row] for row in ("searched", "optimised"))
    assert sum(len(trial.instructions) for trial in searched) <= 2 * 18
    ratings = [each for t in searched for each in zip(*(t.scores[name] for name in CRITERIA), strict=True)]
    assert (0, None, None) in ratings
    assert all(rest == [None, None] for concept, *rest in ratings if concept == 0)
    assert len(optimised) == 2 * 12
    assert all(None not in trial.scores[name] for trial in optimised for name in CRITERIA)
    settings = next(iter(run.settings.values()))
    assert settings["copy"]["bees"]["strength"] == settings["optimised"]["bees"]["strength"]


def test_curves_hold_the_other_options_as_tuned(run):
    modes = {concept: used["mode"] for concept, used in next(iter(run.settings.values()))["swept"].items()}
    rows = table(run, "curves-swept")
    assert [(row["strength"], row["answers"]) for row in rows] == [(0, 12), (0.5, 12), (1, 12)]
    for row in rows:
        wanted = {concept: {"strength": row["strength"], "mode": mode} for concept, mode in modes.items()}
        trials = [t for t in run.trials if t.method == "swept" and t.settings == wanted[t.concept]]
        for name in (*CRITERIA, "surprise", "rep3", "harmonic", "arithmetic"):
            assert row[name] == pytest.approx(fmean(v for trial in trials for v in trial.scores[name]))
            assert row[f"{name} low"] <= row[name] < row[f"{name} high"]
        assert "keyword" not in row  # these concepts have none


def test_correlations_leave_out_partial_trials(run):
    swept = [trial for trial in run.trials if trial.method == "swept"]
    columns = [[v for trial in swept for v in trial.scores[name]] for name in ("concept", "surprise")]
    [row] = [
        row for row in table(run, "correlations") if (row["score"], row["with"]) == ("concept", "surprise")
    ]
    assert row["r"] == pytest.approx(np.corrcoef(columns)[0, 1])
    assert row["r low"] < row["r"] < row["r high"]


def test_progress_averages_runs_of_steps(run):
    rows = table(run, "optimizer-optimised")
    assert [(row["first step"], row["last step"]) for row in rows] == [(1, 10), (11, 12)]
    steps = [trial.scores["harmonic"][0] for trial in run.trials if trial.method == "optimised"]
    early, late = steps[:10] + steps[12:22], steps[10:12] + steps[22:]  # of each of the two concepts
    assert [row["harmonic"] for row in rows] == pytest.approx([fmean(early), fmean(late)])


def test_the_layer_scan_agrees_with_the_sweep_at_its_own_layer_alone(run):
    scan = {(row["row"], row["layer"]): row["surprise"] for row in table(run, "layers")}
    assert list(scan) == [(f"swept at {strength}", layer) for strength in (0.5, 1) for layer in (0, 1, 3)]
    swept = table(run, "curves-swept")[2]["surprise"]
    assert [scan["swept at 1", layer] == pytest.approx(swept) for layer in (0, 1, 3)] == [False, True, False]


def test_failures_name_the_criterion_and_the_reasoning(run):
    rows = table(run, "failures")
    assert [row["row"] for row in rows] == list(METHODS)[1:]
    swept = [sample.scores for sample in run.samples if sample.method == "swept"]
    assert rows[0]["fluency"] == pytest.approx(fmean(scores["fluency"] == 0 for scores in swept))
    listed = table(run, "failures-instructions")
    assert [row["0 on any"] for row in listed] == sorted((row["0 on any"] for row in listed), reverse=True)
    for row in listed:
        own = [s for s in run.samples if s.instruction == row["instruction"] and s.method != "baseline"]
        assert row["0 on any"] == sum(sample.scores["harmonic"] == 0 for sample in own)
        assert row[f"0 on {row['criterion']}"] == max(row[f"0 on {name}"] for name in CRITERIA)
        assert row["reasoning"] == f"{row['criterion']} is 0"


def test_a_second_run_imports_no_torch(run, write):
    file = write()
    stored = json.loads((file.parent / "results/matrix/leaderboard.json").read_text())["rows"]
    script = f"import harness, sys; assert not harness.run({str(file)!r}).run.failures; print(*sys.modules)"
    script = f"import os; os.environ['NO_RATING'] = '1'; {script}"
    modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert not {"torch", "botorch", "transformers"} & set(modules.split())
    assert json.loads((file.parent / "results/matrix/leaderboard.json").read_text())["rows"] == stored


def test_a_scan_that_fails_leaves_its_row_alone(run, write):
    again = harness.run(write(analyses={"layers": {"row": "swept", "layers": [9]}, "norms": {}})).run
    assert [failure.split(":")[:2] for failure in again.failures] == [
        ["analysis layers", " there is no layer 9"]
    ]
    assert (again.samples, [section.name for section in again.sections]) == (run.samples, ["norms"])


def test_other_options_and_the_eval_split(run, write):
    again = harness.run(write(analyses={"curves": {"option": "mode"}, "correlations": {"split": "eval"}})).run
    assert [row["mode"] for row in table(again, "curves-swept")] == ["add", "clamp"]
    assert f"{len(run.samples)} answers of the eval split" in again.sections[1].caption


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"analyses": {"curves": {"rows": ["swpet"]}}}, "Did you mean 'swept'"),
        ({"analyses": {"curves": {"rows": ["searched"]}}}, "sweeps `strength`.*'searched' is not one"),
        ({"analyses": {"curves": {"option": "layer"}}}, "sweeps `layer`.*there is none"),
        ({"analyses": {"correlations": {"rows": ["optimised"]}}}, "'optimised' is not one"),
        ({"analyses": {"optimizer": {"rows": ["swept"]}}}, "tuned by `optimize`"),
        ({"analyses": {"layers": {"row": "baseline"}}}, "whose method has a `layer`"),
        ({"analyses": {"failures": {}}, "judge": "none", "methods": {"baseline": {}}}, "needs a judge"),
        (
            {"methods": {"diffmean": {"layer": {"optimize": {"range": [0, 2]}}, "strength": 1}}},
            "whole number",
        ),
    ],
)
def test_mistakes_are_named_before_any_work(write, changes, message):
    with pytest.raises(SteerboardError, match=rf"matrix.yaml:\d+: .*{message}"):
        harness.run(write(**changes))
