import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas
import pytest
from made_up import curve_run, full_run, run_of, stored
from typer import Typer
from typer.testing import CliRunner

from harness.cli.report import plan, report
from harness.errors import SteerboardError
from harness.records import Metric
from harness.report import files
from harness.report.results import OUTPUTS, load, publish
from harness.stats.sections import Panel, Section, Series

BANDED = Series("diffmean", [1, 2, 3], [1, 20, None], [0.5, 10, None], [2, 30, None])
SECTION = Section(
    "norms",
    "Norms",
    "By layer.",
    ["layer", "norm"],
    [[0, 1.5], [1, None]],
    [
        Panel("line", [BANDED], log_y=True),
        Panel("scatter", [BANDED, Series("empty", [], [])]),
        Panel("bar", [Series("zeros", ["concept", "fluency"], [3, None])]),
        Panel("heatmap", [Series("a", ["a", "b"], [1, None])]),
    ],
)
RUN = full_run(sections=[SECTION], metrics={"acc": Metric((0, 1))}, agreement={"concept": 0.81})


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    publish(RUN, folder)
    return folder


@pytest.fixture
def folder(published, tmp_path):
    return shutil.copytree(published, tmp_path / "results")


def command(*arguments):
    app = Typer()
    app.command()(report)
    app.command()(plan)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def test_the_files_keep_the_contract(published):
    tex = (published / "leaderboard.tex").read_text()
    assert tex.count("\\begin{table") == tex.count("\\label{tab:leaderboard}") == 1
    assert sorted(path.name for path in published.iterdir()) == sorted(OUTPUTS)
    board = json.loads((published / "leaderboard.json").read_text())
    row = next(r for r in board["rows"] if (r["method"], r["metric"]) == ("diffmean", "harmonic"))
    lines = [json.loads(line) for line in (published / "samples.jsonl").read_text().splitlines()]
    own = [line["scores"]["harmonic"] for line in lines if line["method"] == "diffmean"]
    assert board["format"] == 1 and board["provenance"] == RUN.provenance
    assert (row["model"], row["judge"], row["task"], row["n"], row["rank"]) == (
        "tiny",
        "local",
        "everyday",
        40,
        1,
    )
    assert row["low"] < row["mean"] == pytest.approx(sum(own) / 40)
    assert row["settings"]["bees"] == {"strength": 0.35, "absolute_strength": 51.8}
    assert {"concept", "instruction", "sample", "answer", "tokens", "finish_reason"} <= set(lines[0])


def test_loading_gives_back_the_run_and_its_frames(published):
    results = load(published)
    assert results.run == RUN
    assert results.select(methods=["prompt"]).folders == results.folders == [published]
    assert len(results.to_frame()) == 4 * 8 and len(results.differences()) == 6 * 8
    assert results.samples_frame()["scores.concept"].tolist() == [s.scores["concept"] for s in RUN.samples]
    assert "<table>" in results._repr_html_() and "<script" not in results._repr_html_()


def test_an_unchanged_run_writes_nothing_and_imports_nothing_heavy(folder):
    publish(full_run(), folder)
    before = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    script = (
        "import sys; from made_up import full_run; from harness.report.results import publish;"
        "publish(full_run(), sys.argv[1]).print();"
        "assert not {'scipy', 'pandas', 'matplotlib', 'torch', 'jinja2'} & set(sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, folder], cwd=Path(__file__).parent, capture_output=True
    )
    assert done.returncode == 0 and b"diffmean" in done.stdout, done.stderr
    assert before == {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    assert repr(publish(full_run(), folder)) == repr(load(folder))


@pytest.mark.parametrize("damage", ["delete", "edit", "rescore"])
def test_a_stale_output_is_written_again(tmp_path, damage):
    run, table = run_of({"a": [1, 1]}), tmp_path / "leaderboard.md"
    publish(run_of({"a": [2, 2]}) if damage == "rescore" else run, tmp_path)
    if damage == "delete":
        table.unlink()
    if damage == "edit":
        table.write_text("")
    publish(run, tmp_path)
    assert "| 1.00 [" in table.read_text()


def test_a_failed_write_replaces_nothing(folder):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(SteerboardError, match="Cannot write"):
        files.write_files(folder, {"leaderboard.md": "new", "report.html/inside": "a file is in the way"})
    assert before == {path: path.read_bytes() for path in folder.iterdir()}


def test_numbers_that_json_lacks_are_null(tmp_path):
    stored(tmp_path, run_of({"a": [float("nan"), float("inf"), 1]}))
    assert [s.scores["harmonic"] for s in load(tmp_path).run.samples] == [None, None, 1]


@pytest.mark.parametrize("name", ["run.json", "leaderboard.json"])
def test_a_newer_format_is_neither_read_nor_overwritten(folder, name):
    (folder / name).write_text('{"format": 2}')
    for action in (lambda: load(folder), lambda: publish(RUN, folder)):
        with pytest.raises(SteerboardError, match=f"{name} has format 2.*Upgrade"):
            action()


def test_unknown_fields_a_byte_order_mark_and_windows_line_ends_are_ignored(folder):
    for name in ("run.json", "samples.jsonl"):
        lines = [
            json.dumps(json.loads(line) | {"new": 1}) for line in (folder / name).read_text().splitlines()
        ]
        (folder / name).write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert load(folder).run == RUN


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-40], "samples.jsonl:160: not valid JSON"),
        (lambda text: text.split("\n", 1)[1], "has 159 answers, but the run stored 160"),
        (lambda text: text.replace('"method"', '"mode"', 1), "samples.jsonl:1: method: Field required"),
        (lambda text: "[]\n" + text, "samples.jsonl:1: expected a JSON object"),
    ],
)
def test_a_damaged_file_is_named(folder, change, message):
    (folder / "samples.jsonl").write_text(change((folder / "samples.jsonl").read_text()))
    with pytest.raises(SteerboardError, match=message):
        load(folder)


def test_a_folder_without_results_is_named(tmp_path):
    with pytest.raises(SteerboardError, match=r"Cannot read .*run\.json"):
        load(tmp_path)
    with pytest.raises(SteerboardError, match="is not a folder"):
        load(tmp_path / "missing")


def test_the_report_command_writes_figures_tables_and_exports(folder):
    chosen = ["--method", "random", "--method", "diffmean", "--metric", "concept", "--metric", "rep3"]
    printed = command("report", folder, *chosen, "--reference", "prompt", "--parquet", "--alpaca-eval")
    assert printed.index("\nrandom") < printed.index("\ndiffmean") and "against prompt" in printed
    assert "baseline" not in printed and "harmonic" not in printed
    out = folder / "report"
    for name in ("leaderboard", "differences", "concept-fluency", "metrics-everyday", "norms"):
        for kind, start in (("svg", b"<?xml"), ("pdf", b"%PDF"), ("png", b"\x89PNG")):
            assert (out / f"figures/{name}.{kind}").read_bytes().startswith(start)
    assert (out / "tables/norms.csv").read_text() == "layer,norm\n0,1.5\n1,\n"
    labels = {f.stem: re.findall(r"\\label\{tab:(.*?)\}", f.read_text()) for f in out.glob("tables/*.tex")}
    assert labels == {name: [name] for name in labels} and "scores-everyday-tiny" in labels
    assert len(pandas.read_csv(out / "differences.csv")) == 3 * 2
    assert len(pandas.read_parquet(out / "answers.parquet")) == 120
    outputs = json.loads((out / "alpaca_eval/everyday-tiny-prompt-bees/model_outputs.json").read_text())
    assert len(outputs) == 20
    assert (outputs[0]["instruction"], outputs[0]["output"]) == ("question 0", "prompt answers question 0")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--method", "difmean"], "Did you mean 'diffmean'"),
        (["--metric", "harmonik"], "Did you mean 'harmonic'"),
        (["--reference", "base"], "Did you mean 'baseline'"),
    ],
)
def test_a_mistyped_choice_gets_a_hint(published, arguments, message):
    with pytest.raises(SteerboardError, match=message):
        command("report", published, *arguments)


def test_the_report_command_chooses_the_trade_off(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "FIGURE_FORMATS", ["svg"])  # the other two take seconds
    folder = stored(tmp_path, curve_run())
    printed = command("report", folder, "--metric", "concept", "--effect", "harmonic", "--tolerance", "0.55")
    assert "at most 0.55 worse" in " ".join(printed.split())
    table = pandas.read_csv(folder / "report/tables/equal-cost-tiny.csv")
    assert table["Method"].tolist() == ["diffmean (strength 0.4)", "sae (strength 0.4)", "prompt", "baseline"]
    assert "change in fluency from baseline" in (folder / "report/figures/trade-off.svg").read_text()


def test_every_output_of_an_unfinished_run_says_so(tmp_path):
    results = publish(run_of({"a": [1, 2], "b": [0, 1]}, reference="b", unfinished=True), tmp_path)
    results.save(tmp_path / "report", alpaca_eval=True)
    kinds = {".md", ".tex", ".csv", ".json", ".html", ".svg"}
    texts = {path: path.read_text("utf-8") for path in tmp_path.rglob("*") if path.suffix in kinds}
    assert (
        len(texts) > 20 and [path for path, text in texts.items() if "unfinished" not in text.lower()] == []
    )
    assert json.loads(texts[tmp_path / "leaderboard.json"])["unfinished"] is True
    assert all(
        "unfinished" in text for text in (repr(results), results._repr_html_(), command("plan", tmp_path))
    )
    assert results.samples_frame()["unfinished"].all()


def test_a_selection_never_overwrites_the_whole_leaderboard(folder):
    with pytest.raises(SteerboardError, match="Choose another folder"):
        command("report", folder, "--method", "prompt", "--out", folder)


def test_the_plan_command_lists_the_ties(published):
    printed = command("plan", published)
    pairs = [line.split()[:2] for line in printed.splitlines() if line.startswith(("baseline", "prompt"))]
    assert sorted(pairs) == [["baseline", "random"], ["prompt", "diffmean"]] and "has 20" in printed
    assert "No two" in command("plan", published, "--method", "baseline", "--method", "prompt")


@pytest.mark.parametrize("typed", ["", "results", "mine.yaml", "mine"])
def test_a_path_near_a_run_points_to_it(tmp_path, typed):
    stored(tmp_path / "results" / "mine", full_run(instructions=1))
    (tmp_path / "mine.yaml").touch()
    with pytest.raises(SteerboardError, match=r"Did you mean .*results/mine\?"):
        load(tmp_path / typed)
