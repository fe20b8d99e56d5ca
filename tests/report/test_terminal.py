import io
from dataclasses import replace

import pytest
from made_up import HOSTILE, full_run, printed, run_of, sample
from rich.console import Console

from harness.escaping import one_line
from harness.records import Metric
from harness.report.captions import caption, notes, summary
from harness.report.results import Results
from harness.report.text import DASH
from harness.stats.run import Audit, Run

RUN = full_run(agreement={"concept": 0.81}, agreement_on="90 labels", failures=["sae: no such file"])


def table_lines(text):
    return text.split("\n\n")[1].splitlines()


def test_a_run_ends_with_a_sentence_one_table_answers_failures_and_a_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = Results(RUN, folders=[tmp_path / "my results"])
    text = printed(results, everything=False)
    assert " ".join(text.split()).startswith(summary(results))
    assert max(map(len, text.splitlines())) <= 80 and text.count("Method") == 1
    best = results.main[0]
    line = next(line for line in table_lines(text) if line.startswith(best.method))
    assert f"1{DASH}2" in line and f"{best.mean:.2f} [{best.low:.2f}, {best.high:.2f}]" in line
    assert text.count(f"{best.method} answers question") == 3 and "baseline answers" not in text
    assert "sae: no such file" in text and text.endswith("2 notes: steerboard report 'my results'\n")


def test_many_models_tasks_and_long_names_still_give_one_table_of_80_columns():
    models = [f"meta-llama/Llama-3.1-{size}B-Instruct" for size in (1, 3, 8, 70, 405)]
    methods = {"baseline": 0, "a method with a very long name (strength 0.4)": 0.5}
    run = full_run(models=models, methods=methods, instructions=6, metrics={"acc": Metric(capability=True)})
    extra = [
        sample(m, i, {"acc": 1 - c}, task="arc", model=o)
        for m, c in methods.items()
        for i in range(6)
        for o in models
    ]
    text = printed(Results(replace(run, samples=extra + run.samples)), everything=False)
    table = table_lines(text)
    assert text.count("Method") == 1 and max(map(len, table)) <= 80
    assert all(fact in " ".join(text.split()) for fact in ("harmonic score", "averaged over 5 models"))
    assert "-0.50" in "".join(table)


def test_everything_fits_80_columns_and_drops_nothing():
    results = Results(RUN)
    text = printed(results)
    assert max(map(len, text.splitlines())) <= 80 and "…" not in text
    assert all(f"[{row.low:.2f}, {row.high:.2f}]" in text for row in results.rows)
    facts = ["Model: tiny", "Judge: local", "eval split", "concepts as fixed", "concept 0.81, on 90 labels"]
    facts += ["25% of answers", "sae: no such file", "rep3: The share of"]
    assert [fact for fact in facts if fact not in " ".join(text.split())] == []


@pytest.mark.parametrize(
    ("values", "claim"),
    [
        ({"a": [1, 2]}, "a has a harmonic score of 1.50 on a scale of 0 to 2, "),
        (
            {"a": [0] * 9, "b": [2] * 9},
            "b has the best harmonic score (2.00 on a scale of 0 to 2) and is sig",
        ),
        ({"a": [0] * 9, "b": [2] * 9, "c": [2] * 8 + [1]}, "but is statistically tied with c, "),
        ({"a": [0, 1], "b": [1, 1], "c": [0, 0]}, "but is not significantly ahead of any other method, "),
        ({"a": [0, 0], "b": [0, 0]}, "Every method has the same harmonic score (0.00 on a scale"),
        ({"a": [1, 1], "b": [2, None]}, "and is the only method with a rank, "),
        ({"a": [None], "b": [None]}, "No method has enough scored answers"),
    ],
)
def test_the_sentence_claims_only_what_the_tests_support(values, claim):
    sentence = summary(Results(run_of(values)))
    assert claim in sentence and sentence.endswith(
        'for "bees" in tiny on the task everyday, with the judge local.'
    )


@pytest.mark.parametrize("everything", [False, True])
def test_names_show_as_typed(everything):
    text = printed(Results(run_of({name: [0, 1, 2] for name in HOSTILE})), everything)
    assert "\x1b" not in text and all(one_line(name) in text for name in HOSTILE)


@pytest.mark.parametrize("encoding", ["gbk", "latin-1", "ascii"])
@pytest.mark.parametrize("everything", [False, True])
def test_any_encoding_gets_a_table(encoding, everything):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    Results(run_of({"中 é 🐝": [1, 2], "b": [1, 1]})).print(Console(file=file, width=80), everything)
    assert "1-2" in file.buffer.getvalue().decode(encoding).replace(DASH, "-")


def test_the_caption_names_a_few_concepts_and_whether_the_model_could_think():
    conditions = {"model tiny": {"chat template arguments": {"enable_thinking": True}}}
    text = caption(replace(RUN, conditions=conditions))
    assert "Model: tiny (enable_thinking=True)." in text and "over 2 concepts (bees, jazz)." in text
    assert "over 4 concepts." in caption(full_run(concepts="abcd", instructions=1))


def test_a_row_that_is_left_out_takes_its_notes_along():
    kept = ["prompt: tied.", "prompt, random: slow.", "Treated as a style: 'jazz'."]
    run = replace(RUN, notes=[*kept, "random: tied.", "tiny, diffmean, random: slow."])
    assert Results(run).select(methods=["baseline", "prompt"]).run.notes == kept


def test_a_corrected_table_explains_a_mean_above_its_scale_and_quotes_the_labels():
    judged, labelled = [0, 0, 2, 2], [{"harmonic": 2}, {"harmonic": 2}, None, None]
    samples = [sample("a", i, {"harmonic": judged[i]}, audited=labelled[i]) for i in range(4)]
    results = Results(Run(judge="local", samples=samples, audit=Audit("strong", share=0.5)))
    assert results.rows[0].mean == 3 and "outside its scale" in " ".join(notes(results))
    assert "outside its scale" not in " ".join(notes(Results(results.run.without_audit())))
    assert "0 (harmonic 2.00)" in printed(results, everything=False)
