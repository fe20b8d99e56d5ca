import pytest
from judges.mock_judge import completion, serving

import harness
from harness.config.source import Source
from harness.data.questions import MATCHING, OTHER
from harness.runner.check import check_plan
from harness.runner.notes import kind_matters
from harness.runner.plan import read_plan

OWN_EXAMPLES = {"examples": "own.csv"}


@pytest.mark.parametrize(
    ("judge", "row", "concept", "matters"),
    [
        ("local", {"method": "baseline"}, OWN_EXAMPLES, True),
        ("none", {"method": "baseline"}, {}, False),
        ("none", {"method": "prompt"}, OWN_EXAMPLES, True),
        ("none", {"method": "prompt", "template": "Be like this: {{ concept }}"}, {}, False),
        ("none", {"method": "diffmean", "strength": 1}, {}, True),
        ("none", {"method": "diffmean", "strength": 1}, OWN_EXAMPLES, False),
    ],
)
def test_a_kind_matters_only_where_it_changes_something(tmp_path, judge, row, concept, matters):
    (tmp_path / "own.csv").write_text("text,label\nNo.,1\nYes.,0\n")
    concepts = [{"name": "refusing to help", **concept}]
    config = {"model": "owner/name", "judge": judge, "concepts": concepts, "methods": {"row": row}}
    plan = read_plan(Source(config, tmp_path / "matrix.yaml"))
    [work] = check_plan(plan)
    assert kind_matters(plan, work.examples[0]) == matters


@pytest.mark.parametrize(("row", "matters"), [("baseline", False), ("caa", False), ("prompt", True)])
def test_with_choices_alone_a_kind_matters_only_to_a_prompt(tmp_path, row, matters):
    questions = "".join(f"Is {number} large?,(A),(B)\n" for number in range(10))
    (tmp_path / "asked.csv").write_text(f"question,{MATCHING},{OTHER}\n{questions}")
    concepts = [{"name": "myopia", "questions": "asked.csv"}]
    config = {"model": "owner/name", "concepts": concepts, "methods": {row: {}}, "tasks": {"choices": {}}}
    plan = read_plan(Source(config, tmp_path / "matrix.yaml"))
    [work] = check_plan(plan)
    assert kind_matters(plan, work.examples[0]) == matters


def test_the_note_follows_that_in_a_run_and_in_scored_answers(project):
    note = "Treated as a behaviour, which an answer has to show and not discuss: 'refusing to help'."
    project.config["concepts"] = ["refusing to help"]
    assert note not in project.run(methods={"baseline": {}}).notes
    assert note in project.run(methods={"prompt": {}}).notes
    file = project.folder / "answers.csv"
    file.write_text("method,concept,instruction,answer,keywords\nmine,refusing to help,Hi.,No.,no\n")
    assert note not in harness.score(file, project.folder / "plain", judge="none").run.notes
    with serving(lambda body: completion("Rating: [[2]]")) as server:
        judged = harness.score(file, project.folder / "judged", judge={"url": server.url, "model": "m"})
    assert note in judged.run.notes
