import csv
import io
import shutil
import subprocess
from dataclasses import replace
from html import unescape
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import HOSTILE, full_run, printed, run_of, sample
from markdown_it import MarkdownIt

from harness.escaping import one_line
from harness.records import Metric
from harness.report import files
from harness.report.drawing import render
from harness.report.figures import standard_figures
from harness.report.formats import Cell, Table, csv_text, latex, markdown, table_csv
from harness.report.results import Results
from harness.report.tables import concept_tables, leaderboard_tables, strength_cell
from harness.report.text import DASH, file_names
from harness.stats.run import Trial

AWKWARD = Results(run_of({name: [0, 1, 2] for name in HOSTILE}, notes=list(HOSTILE)))


def texts(cells):
    return [cell.text for cell in cells]


def test_ranks_are_ranges_and_only_the_best_headline_score_is_bold():
    values = {"second": [2, 1, 1] * 10, "none": [0] * 30, "first": [1, 2, 1.1] * 10}
    (table,) = leaderboard_tables(Results(run_of(values)))
    marks = [(row[0].text, row[1].text, row[2].best) for row in table.rows]
    assert marks == [("first", f"1{DASH}2", True), ("second", f"1{DASH}2", False), ("none", "3", False)]
    table = leaderboard_tables(Results(full_run()))[0]
    assert [column for row in table.rows for column, cell in enumerate(row) if cell.best] == [2]


def test_csv_gives_a_mean_and_its_interval_unrounded():
    results = Results(run_of({"a": [0, 1, 1], "b": [None] * 3}))
    first, second = csv.DictReader(io.StringIO(table_csv(leaderboard_tables(results)[0])))
    assert [float(first[f"harmonic{end}"]) for end in ("", " low", " high")] == list(results.rows[0].estimate)
    assert (first["Rank"], second["Rank"], second["harmonic low"]) == ("1", "", "")


def test_several_models_give_a_column_each_and_the_average():
    run = full_run(models=("gemma L10", "gemma L20"), concepts=list("abcdefgh"), generalize="concepts")
    overview, *_, gains = leaderboard_tables(Results(run))
    assert texts(overview.header) == ["Method", "gemma L10", "gemma L20", "Average"]
    for _, first, second, average in overview.rows:
        assert average.value == pytest.approx((first.value + second.value) / 2)
    assert texts(gains.header) == texts(overview.header) and "share of concepts" in gains.header[1].meaning
    assert all(cell.details[-1].startswith("rank ") for row in overview.rows for cell in row[1:])
    assert "both the concepts and the instructions" in " ".join(printed(Results(run)).split())
    assert Results(run).select(concepts=["a"]).run.generalize == "instructions"


def test_a_capability_shows_as_a_change_beside_the_steering_task():
    run = full_run(metrics={"acc": Metric((0, 1), capability=True)})
    right = {"baseline": 16, "diffmean": 12}
    extra = [sample(m, i, {"acc": int(i < k)}, task="arc") for m, k in right.items() for i in range(20)]
    overview = leaderboard_tables(Results(replace(run, samples=run.samples + extra)))[0]
    assert texts(overview.header) == ["Method", "everyday", "arc"]
    assert "vs baseline" in overview.header[2].details
    column = {row[0].text: row[2].text for row in overview.rows}
    assert (column["baseline"], column["diffmean"], column["prompt"]) == ("0.80", "-0.20", "\N{EN DASH}")


def test_a_narrow_interval_gets_more_decimals():
    (table,) = leaderboard_tables(Results(run_of({"a": [0] * 2000}, "keyword")))
    assert table.rows[0][2].details == ("[0.0000, 0.0018]",)


@given(st.sampled_from(HOSTILE) | st.text("\\`*_[]()<>|&;~$#!-+=.1a \n", min_size=1))
def test_markdown_renders_any_text_as_typed(text):
    table = Table("name", "title", [Cell("name"), Cell("other")], [[Cell(text), Cell("end")]])
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown([table], []))
    cells = [cell.split(">", 1)[1].split("</td>")[0] for cell in html.split("<td")[1:]]
    assert "<" not in cells[0]
    assert [unescape(cell) for cell in cells] == [one_line(text).strip(), "end"]


def test_csv_defuses_formulas_and_leaves_numbers():
    rows = list(
        csv.reader(io.StringIO(csv_text(["=a"], [["=1+1"], [" @x"], ["-2+3"], [-0.5], ['a,"b"\nc']])))
    )
    assert rows == [["'=a"], ["'=1+1"], ["' @x"], ["'-2+3"], ["-0.5"], ['a,"b"\nc']]


def test_figures_show_names_as_typed():
    section = standard_figures(AWKWARD)[0]
    svg, _, _ = render(section, section.panels, ["svg", "pdf", "png"])
    assert {one_line(name) for name in HOSTILE} <= set(ElementTree.fromstring(svg).itertext())


def test_exports_stay_inside_their_folder_and_keep_the_text():
    names = files.alpaca_eval_files(AWKWARD.run)
    assert len(names) == len(HOSTILE) and all(name.count("/") == 2 and ".." not in name for name in names)
    assert file_names(["A b", "a/b", "中"]) == ["a-b", "a-b-2", "unnamed"]
    assert files.samples_frame(AWKWARD.run).to_parquet(index=False).startswith(b"PAR1")


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="run .ci/programs")
@pytest.mark.parametrize("layout", ["onecolumn", "twocolumn"])
def test_latex_compiles_within_the_page_and_shows_names_as_typed(tmp_path, layout):
    many = Results(full_run(methods={f"method {k}": k / 20 for k in range(20)}, instructions=4))
    tables = [*leaderboard_tables(AWKWARD), *leaderboard_tables(many)]
    source = "".join(latex(table, "95% sure.", HOSTILE) for table in tables)
    (tmp_path / "tables.tex").write_text(source, encoding="utf-8")
    paper = rf"\documentclass[{layout}]{{article}}"
    paper += r"\usepackage{booktabs}\begin{document}\input{tables}\end{document}"
    (tmp_path / "paper.tex").write_text(paper)
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Overfull" not in done.stdout and "too large" not in done.stdout
    text = subprocess.check_output(["pdftotext", "paper.pdf", "-"], cwd=tmp_path, text=True)
    for shown in (
        "<script>ran=1</script>",
        "a|b",
        "100%",
        "[bold]",
        r"\input{x}",
        "=1+1",
        "[U+4E2D]",
        "method 19",
    ):
        assert shown in text


def test_a_strength_names_any_unit_but_the_usual_one():
    shown = [
        strength_cell([{"strength": 2, "unit": unit}]) for unit in ("norm", "absolute", ["norm", "file"])
    ]
    assert [cell.details for cell in shown] == [(), ("absolute",), ("file, norm",)]


def test_a_row_without_a_strength_shows_the_number_that_was_tuned():
    used = {"layer": 3, "angle": 20}
    trials = [Trial("tiny", "turn", "bees", used, ["a"], {"harmonic": [1]})]
    results = Results(run_of({"turn": [1, 2]}, trials=trials, settings={"tiny": {"turn": {"bees": used}}}))
    cell = leaderboard_tables(results)[0].rows[0][-1]
    assert (cell.text, cell.details) == ("20", ("angle",))
    assert concept_tables(results)[0].rows[0][1].details[-2:] == ("strength 20", "angle")
