import json

import pytest
import yaml
from hypothesis import assume, given
from hypothesis import strategies as st
from mock_judge import completion, serving
from sklearn.metrics import cohen_kappa_score
from typer.testing import CliRunner

from harness.cli.judge import app
from harness.config.source import Source
from harness.errors import SteerboardError
from harness.judges import load_judge
from harness.judges.agreement import agreement_on_kinds, confusion, kappa, kappa_interval

HEADER = "concept,instruction,answer,concept_rating\n"


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=2))
def test_kappa_is_scikit_learns(pairs):
    assume(len({rating for pair in pairs for rating in pair}) > 1)
    a, b = zip(*pairs, strict=True)
    assert kappa(confusion(a, b)) == pytest.approx(
        cohen_kappa_score(a, b, labels=[0, 1, 2], weights="quadratic")
    )


def test_one_rating_throughout_has_no_kappa():
    assert kappa(confusion([2, 2], [2, 2])) is None


def test_repeating_answers_does_not_narrow_the_interval():
    a, b, groups = [0, 1, 2, 2, 0, 1], [0, 2, 2, 1, 0, 1], list("abcdef")
    assert kappa_interval(a * 10, b * 10, groups * 10) == pytest.approx(kappa_interval(a, b, groups))


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Runs the command. The judge's verdict is whatever the answer ends with."""
    monkeypatch.chdir(tmp_path)

    def run(table, *options):
        (tmp_path / "answers.csv").write_text(table)
        arguments = ["check", str(tmp_path / "answers.csv"), "--judge", str(judge), *options]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    with serving(lambda body: completion(f"Rating: [[{body['messages'][0]['content'][-1]}]]")) as server:
        rubrics = dict.fromkeys(("concept", "instruction", "fluency"), "{{ answer }}")
        (judge := tmp_path / "mine.yaml").write_text(
            json.dumps({"url": server.url, "model": "m", "rubrics": rubrics})
        )
        run.judge, run.server = judge, server
        yield run


def test_against_labels(check):
    rows = ["a 0,0", "b 1,1", "c 2,2", "near 1,2", "[red]far\x1b[2J 0,2", "unreadable x,1", "no label 1,"]
    output = check(HEADER + "\n".join(f"owls,Go {n}.,{row}" for n, row in enumerate(rows)), "--worst", "1")
    lines = [line.split() for line in output.splitlines()]
    [summary] = [line for line in lines if line[:2] == ["concept", "0.36"]]
    assert summary[-2:] == ["5", "1"]
    assert ["labels", "2", "1", "1", "1"] in lines
    assert r"[red]far\x1b[2J" in output and "near" not in output
    assert len(check.server.bodies) == 6
    stated = load_judge(Source({"kind": "local", **yaml.safe_load(output.splitlines()[-1])}))
    assert stated.agreement["kappa"] == {"concept": 0.36}
    assert stated.agreement["by_kind"] == {"topic": {"concept": 0.36}}


def test_a_label_that_is_not_available_is_left_out(check):
    check(HEADER + "owls,Go.,a 0,0.0\nowls,Go.,b 1,NA\nowls,Go.,c 1,n/a\nowls,Go.,d 2,NaN\nowls,Go.,e 2,2")
    assert len(check.server.bodies) == 2


def test_against_another_judge(check):
    output = check(
        "concept,instruction,answer\nowls,Go.,a 0\nowls,Stop.,b 2\n", "--against", str(check.judge)
    )
    assert output.count("1.00") == 3


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (HEADER + "owls,Go.,a 0,3", r"answers.csv.*2.*concept_rating '3'"),
        ("concept,instruction,answer\nowls,Go.,a 0", "no labels"),
        (HEADER + "owls,Go.,x,1", "no answer got a concept rating"),
    ],
)
def test_bad_input_is_named(check, table, message):
    with pytest.raises(SteerboardError, match=message):
        check(table)


def test_a_second_check_asks_nothing(check):
    table = HEADER + "owls,Go.,a 0,0\nowls,Stop.,b 2,2"
    assert check(table) == check(table) and len(check.server.bodies) == 2


@pytest.mark.parametrize(
    ("kinds", "quoted"),
    [
        (["thing", "thing"], ({"concept": 0.9}, "the things among labels")),
        (
            ["thing", "style"],
            ({"concept": 0.6}, "the things and styles among labels (each is the lowest over these kinds)"),
        ),
        (["topic", "thing"], ({"concept": 0.9}, "the things among labels (not measured for topics)")),
        (["behaviour"], (None, None)),
    ],
)
def test_a_table_quotes_only_its_own_kinds(kinds, quoted):
    by_kind = {"thing": {"concept": 0.9}, "style": {"concept": 0.6}}
    agreement = {"kappa": {"concept": 0.8}, "description": "labels", "by_kind": by_kind}
    assert agreement_on_kinds(agreement, kinds) == quoted
