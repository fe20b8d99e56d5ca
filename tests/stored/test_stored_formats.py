"""Runs that earlier versions stored have to open whole."""

import json
import shutil
from pathlib import Path

import pytest

import harness
from harness.engine.backend import LocalBackend
from harness.runner.reopen import open_row
from harness.store import FORMAT


@pytest.fixture(params=range(1, FORMAT + 1))
def project(request, tmp_path):
    return shutil.copytree(Path(__file__).with_name(str(request.param)), tmp_path / "project")


def lines(folder):
    return [json.loads(line) for line in (folder / "samples.jsonl").read_text().splitlines()]


def test_every_answer_score_and_setting_opens(project):
    results, stored = harness.load(project / "run"), lines(project / "run")
    assert [(s.method, s.answer, s.scores) for s in results.run.samples] == [
        (line["method"], line["answer"], line["scores"]) for line in stored
    ]
    rows = json.loads((project / "run" / "leaderboard.json").read_text())["rows"]
    assert {(row.method, row.metric): (row.mean, row.n, row.settings) for row in results.rows} == {
        (row["method"], row["metric"]): (pytest.approx(row["mean"]), row["n"], row["settings"])
        for row in rows
    }
    assert [trial.settings["strength"] for trial in results.run.trials] == [0.2, 0.5]


def test_a_row_opens_at_its_tuned_strength(project):
    rows = harness.load(project / "run").rows
    settings = next(row.settings for row in rows if row.method == "diffmean")["the ocean"]
    with open_row(project / "run", "diffmean") as (_, _, recipe):
        assert recipe.values == {"strength": settings["strength"]}


def test_its_answers_are_not_made_again(project, monkeypatch):
    before = [line["answer"] for line in lines(project / "run") if line["method"] == "baseline"]
    config = (project / "matrix.yaml").read_text()
    (project / "matrix.yaml").write_text(config.replace("  diffmean:", "  # diffmean:"))
    monkeypatch.delattr(LocalBackend, "generate")
    assert [s.answer for s in harness.run(project / "matrix.yaml", project / "run").run.samples] == before
