"""Ways in which a run could print a confident, wrong table."""

import json
from concurrent.futures import Future

import pytest
from test_commands import steerboard
from test_grading import Scripted

import harness
from harness.errors import SteerboardError
from harness.judges import JudgeSettings, judge_kind
from harness.records import CRITERIA, Answer, Concept, Score
from harness.runner.score import Grader
from harness.store import open_store

PLUGIN = """
import harness

@harness.method("talker")
class Talker(harness.Method):
    words: str = ""
    def steer(self, model, concept, weights):
        return harness.Steering(prefix=self.words)

@harness.metric("length", follows_goal=True)
def length(answer):
    return len(answer.text)

@harness.method("picky")
class Picky(harness.Direction):
    def direction(self, model, concept):
        assert concept.name != "ice", "no ice"
        return self.contrast(model, concept)[0].mean(0)

@harness.method("averaging")
class Averaging(Picky):
    def change(self, weights, rows):
        def add(hidden, site):
            return hidden + 0.01 * hidden.norm(dim=-1).mean() * weights["vectors"][rows]
        return add
"""


class Unreliable(Scripted):
    """Gives no rating to the instructions in `lost`, and says whether asking again could help."""

    lost, retry = (), True

    def key(self, answer):
        return [answer.instruction, answer.text]

    def submit(self, answer):
        future = Future()
        is_lost = answer.instruction in Unreliable.lost
        future.set_result(Score(None, "HTTP 429", retry=Unreliable.retry) if is_lost else Score(2.0))
        return future


@judge_kind("unreliable")
class UnreliableJudge(JudgeSettings):
    def scorers(self):
        return tuple(map(Unreliable, CRITERIA))

    def identity(self):
        return {}


@pytest.fixture
def splits(project):
    (project.folder / "plugin.py").write_text(PLUGIN)
    project.config["plugins"] = ["plugin.py"]
    run = project.run(project.folder / "first", methods={"random": {"strength": {"sweep": [1, 2]}}})
    return run.trials[0].instructions, [sample.instruction for sample in run.samples]


def test_suppression_turns_over_every_score_of_the_concept(project, splits):
    project.config |= {
        "methods": {"random": {"strength": {"sweep": [0, 2, 9]}}},
        "tune": {"objective": "length"},
    }
    added, suppressed = (
        project.run(concepts=[{"name": "the sea", "keywords": ["e"], "goal": goal}])
        for goal in ("add", "suppress")
    )
    assert added.trials[0].scores["keyword"] == [
        1 - value for value in suppressed.trials[0].scores["keyword"]
    ]
    lengths = {trial.settings["strength"]: -sum(trial.scores["length"]) for trial in suppressed.trials}
    assert suppressed.settings["tiny"]["random"]["the sea"]["strength"] == min(lengths, key=lengths.get)
    assert all(s.scores["keyword"] == ("e" not in s.answer.casefold()) for s in suppressed.samples)


def test_tuning_does_not_pick_from_survivors_and_missing_ratings_are_a_failure(project, splits, monkeypatch):
    tuning, reported = splits
    project.config |= {"judge": {"kind": "unreliable"}, "tune": {}}
    file = project.write(methods={"baseline": {}, "random": {"strength": {"sweep": [1, 2]}}})
    monkeypatch.setattr(Unreliable, "lost", (tuning[0], reported[0]))
    assert steerboard("run", file).exit_code == 1
    run = harness.load(project.out).run
    assert {sample.method for sample in run.samples} == {"baseline"}
    assert "2 of 6 tuning answers have no 'harmonic' score" in run.failures[0] and "429" in run.failures[0]
    assert "missing ratings: 3" in run.failures[1] and "run the same command again" in run.failures[1]
    monkeypatch.setattr(Unreliable, "lost", ())
    assert steerboard("run", file).exit_code == 0


def test_one_unreadable_verdict_in_a_batch_of_one_is_one_unscored_answer(project, splits, monkeypatch):
    monkeypatch.setattr(Unreliable, "lost", splits[0][:1])
    monkeypatch.setattr(Unreliable, "retry", False)
    search = {"search": {"values": [1, 2], "share": 1}}
    run = project.run(judge={"kind": "unreliable"}, tune={}, methods={"random": {"strength": search}})
    assert not run.failures and None in run.trials[0].scores["harmonic"]
    with open_store(project.out) as store:
        answer = Answer(Concept("c"), splits[0][0], "Yes.")
        [scores] = Grader(store).ratings(UnreliableJudge().scorers(), [answer])
    assert scores["harmonic"].value is None


def test_one_concepts_fault_fails_that_cell_alone(project, splits):
    methods = {"picky": {"strength": {"sweep": [1, 2]}}, "random": {"strength": {"from": "picky"}}}
    run = project.run(concepts=["fire", "ice", "air"], methods=methods)
    assert {(s.method, s.concept) for s in run.samples} == {(m, c) for m in methods for c in ("fire", "air")}
    assert [failure.split(":")[0] for failure in run.failures] == ["picky for ice", "random for ice"]


def test_an_audit_draws_from_what_each_concept_answered(project):
    project.config |= {
        "judge": {"kind": "unreliable"},
        "audit": {"judge": {"kind": "unreliable"}, "share": 0.1},
    }
    concepts = [f"thing {number}" for number in range(10)]
    tasks = {"everyday": {"per_concept": 10, "metrics": [], "generation": {"max_new_tokens": 1}}}
    run = project.run(concepts=concepts, tasks=tasks, methods={"baseline": {}})
    assert [sum(bool(s.audited) for s in run.samples if s.concept == name) for name in concepts] == [2] * 10


def test_the_check_catches_an_edit_that_averages_over_its_tokens(project, splits, tiny_folder):
    with pytest.raises(SteerboardError, match="pure function of one token"):
        harness.check_method("averaging", model=str(tiny_folder))


def test_pairs_without_a_writer_are_refused(project):
    with pytest.raises(SteerboardError, match="only a `writer` reads `pairs`"):
        project.run(pairs={"examples": 4})


def test_the_reports_config_is_the_text_as_typed_and_runs(project, splits):
    words = {"reddit": "/r/paris", "inside": "See /r/paris or /usr/lib/python3."}
    methods = {name: {"method": "talker", "words": text} for name, text in words.items()}
    methods |= {"random": {}, "curve": {"method": "random", "strength": {"each": [1, 2]}}}
    first = project.run(methods=methods)
    config = first.provenance["config"]
    assert {name: config["methods"][name]["words"] for name in words} == words
    (project.folder / "shown.yaml").write_text(json.dumps(config | {"model": project.config["model"]}))
    assert harness.run(project.folder / "shown.yaml", project.out).run.samples == first.samples


def test_thinking_is_never_judged(tmp_path):
    answers = ["<think>An owl?</think>A cat.", "An owl?</think>A cat.", "<think>An owl, an owl", "An owl."]
    rows = [
        {"method": "m", "concept": "owls", "keywords": "owl", "instruction": "Go.", "answer": a}
        for a in answers
    ]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    run = harness.score(tmp_path / "a.json", tmp_path / "out", {"kind": "unreliable"}).run
    assert [(s.scores["keyword"], s.scores["harmonic"]) for s in run.samples] == [
        (0, 2),
        (0, 2),
        (None, None),
        (1, 2),
    ]
    assert any("1 of 4 answers never left their thinking" in note for note in run.notes)
    (tmp_path / "a.json").write_text(json.dumps(rows[2:3]))
    with pytest.raises(SteerboardError, match="max_new_tokens"):
        harness.score(tmp_path / "a.json", tmp_path / "out", {"kind": "unreliable"})
