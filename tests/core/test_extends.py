"""A config with `extends` runs its own rows alone, and ranks them among those of a published folder."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from tiny import save_tiny
from typer.testing import CliRunner

import harness
from harness.cli import app
from harness.config.resources import BUILTIN
from harness.config.source import Source
from harness.errors import SteerboardError
from harness.extends.inherit import inherit
from harness.extends.published import Published
from harness.report import files, terminal
from harness.stats.run import Audit

JUDGE = """
from harness import JudgeSettings, Score, Scorer, judge_kind

VERSION = 1


class Letters(Scorer):
    def __init__(self, name):
        self.name = name

    def key(self, answer):
        return [VERSION, answer.text]

    def score(self, answers):
        for index, answer in enumerate(answers):
            yield index, Score((len(answer.text) + len(self.name) + VERSION) % 3)


@judge_kind("letters")
class LettersJudge(JudgeSettings):
    def scorers(self):
        return tuple(Letters(name) for name in ("concept", "instruction", "fluency"))

    def identity(self):
        return {"version": VERSION}
"""
CONCEPTS = ["owls", "the sea", "cheese", "trains", "chess", "rain", "the moon", "bees"]
MINE = {"median_gap": {"strength": {"sweep": [1, 3]}}}


def write_plugins(folder):
    (folder / "letters.py").write_text(JUDGE)
    shutil.copy(BUILTIN / "harness" / "starter" / "my_method.py", folder)


def steerboard(*arguments, typed=None):
    return CliRunner().invoke(app, list(map(str, arguments)), input=typed, catch_exceptions=False)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A project that has run, with its model and its instructions inside it."""
    folder = tmp_path_factory.mktemp("study")
    write_plugins(folder)
    save_tiny(folder / "tiny", num_hidden_layers=2)
    (folder / "asks.txt").write_text("".join(f"Name {count} fruits.\n" for count in range(8)))
    for name in CONCEPTS:
        (folder / f"{name}.csv").write_text(f"text,label\nI like {name}.,1\nOn {name}.,1\nHello.,0\nNo.,0\n")
    asks = {"data": "asks.txt", "per_concept": 2}
    config = {
        "model": {"name": "tiny", "device": "cpu"},
        "plugins": ["letters.py"],
        "judge": {"kind": "letters"},
        "generation": {"max_new_tokens": 4, "temperature": 0.7},
        "seed": 3,
        "generalize": "concepts",
        "tune": {"limit": 1},
        "concepts": [{"name": name, "keywords": [name], "examples": f"{name}.csv"} for name in CONCEPTS],
        "methods": {"baseline": {}, "diffmean": {"strength": {"sweep": [1, 3]}}},
        "tasks": {
            "capability": {"limit": 2, "generation": {"max_new_tokens": 2}, "concepts": ["owls", "bees"]},
            "asks": asks | {"metrics": ["keyword"]},
            "sameness": asks | {"kind": "sameness", "rows": ["baseline", "diffmean"]},
        },
    }
    (folder / "study.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    assert not harness.run(folder / "study.yaml").run.failures
    return folder


@pytest.fixture
def user(project, study, tmp_path, monkeypatch):
    """Another project, where the built-in leaderboard is that study, audited and without its store."""
    builtin = tmp_path / "package" / "leaderboard"
    shutil.copytree(study, builtin, ignore=shutil.ignore_patterns("results", "*.py"))
    run = harness.load(study / "results" / "study").run
    audited = [replace(one, audited={"harmonic": 2.0} if one.task == "asks" else None) for one in run.samples]
    run = replace(run, samples=audited, audit=Audit("labels", 1.0), failures=["lora: out of memory"])
    files.write_files(builtin, files.run_files(run))
    monkeypatch.setattr(files, "BUILT_IN_STUDY", builtin)
    monkeypatch.setattr(terminal, "BUILT_IN_STUDY", builtin)
    monkeypatch.setattr("harness.report.page.standard_figures", lambda board: [])  # slow to draw
    write_plugins(tmp_path)
    project.config = {"extends": "leaderboard", "plugins": ["letters.py", "my_method.py"], "methods": MINE}
    project.builtin, project.published = builtin, run
    return project


def inherited(user, published, **typed):
    """The whole config, had the published one held these keys too."""
    run = user.published
    run = replace(run, provenance=run.provenance | {"config": run.provenance["config"] | published})
    return inherit(Source.read(user.write(**typed)), Published(user.builtin, run)).data


def of_row(run, method):
    return [replace(one, method="", audited=None) for one in run.samples if one.method == method]


def test_a_new_row_is_run_alone_and_ranked_among_the_published(user):
    twin = {"twin": {"method": "diffmean", "strength": {"sweep": [1, 3]}}}
    dry = steerboard("run", user.write(methods=twin), "--dry-run").output
    assert "The 2 rows of leaderboard will be read, not run." in dry and "baseline" not in dry

    run = user.run(methods=twin)
    assert user.generated == 8 * (2 + 2) + 2 * 2  # tuning and eval for each concept, and capability for two
    assert of_row(run, "twin") == of_row(user.published, "diffmean")  # so every setting was taken over
    assert of_row(run, "baseline") == of_row(user.published, "baseline")
    assert (run.added, run.reference, run.generalize, run.failures) == (["twin"], "baseline", "concepts", [])
    assert run.audit is None and not any(one.audited for one in run.samples)
    assert harness.load(user.out).run.samples == run.samples
    for name in ("leaderboard.md", "leaderboard.tex", "leaderboard.csv", "report.html"):
        assert all(row in (user.out / name).read_text() for row in ("twin", "diffmean", "baseline"))
    table = (user.out / "leaderboard.md").read_text()
    assert "| twin (new) |" in table and "uncorrected scores of the judge" in table
    assert "Did not run in leaderboard: lora" in table

    user.generated = 0
    again = steerboard("run", user.file)
    assert (again.exit_code, user.generated) == (0, 0)
    said = " ".join(again.output.split())
    assert "of 3 on 8 concepts, by the judge's own scores" in said and "Answers of twin" in said
    assert "Side effects against baseline: capability" in said and "twin (new)" in said

    user.config = run.provenance["config"]
    assert user.run().samples == run.samples and user.generated == 0


def test_a_subset_ranks_every_row_on_that_subset(user, monkeypatch):
    run = user.run(concepts=["the sea"], tasks={"asks": None})
    assert {(one.concept, one.task) for one in run.samples} == {("the sea", "asks")}
    assert {one.concept for one in run.trials} == {"the sea"}
    assert run.generalize == "instructions"
    assert "All rows are ranked on 1 of the 8 concepts of leaderboard." in run.notes

    results = harness.load(user.out)
    rows = {row.method: row for row in results.main}
    assert {(row.n, row.shared) for row in rows.values()} == {(2, 2)}
    best = next(row for row in results.main if row.method != "median_gap")
    gain = rows["median_gap"].mean - best.mean
    assert f"{best.method}, the best published row: harmonic {gain:+z.2f}" in " ".join(repr(results).split())

    sample = of_row(run, "median_gap")[0]
    assert results.variant("median_gap").generate([sample.instruction]) == [sample.answer]
    chat = steerboard("chat", user.out, "median_gap", "--max-new-tokens", 4, typed=sample.instruction)
    assert sample.answer.strip() in chat.stdout
    assert steerboard("export", user.out, "median_gap", user.folder / "mine.safetensors").exit_code == 0
    with pytest.raises(SteerboardError, match="Of a published row only the answers are kept"):
        results.variant("diffmean")

    # The new folder can be extended in turn.
    chained = user.run(
        user.folder / "next",
        extends="results/matrix",
        methods={"prompt": {}},
        model=str(user.builtin / "tiny"),
        tasks={"asks": {"data": "package/leaderboard/asks.txt"}},
        concepts=[{"name": "the sea", "examples": "package/leaderboard/the sea.csv"}],
    )
    assert {one.method for one in chained.samples} == {"prompt", *rows} and chained.added == ["prompt"]
    assert sum(note.startswith("New in this run") for note in chained.notes) == 1


def test_a_changed_judge_rates_the_published_answers_again(user, study):
    (user.folder / "letters.py").write_text(JUDGE.replace("VERSION = 1", "VERSION = 2"))
    user.config |= {"extends": str(study / "results" / "study"), "concepts": ["owls"]}
    assert "at most 12 judge calls" in " ".join(steerboard("run", user.write(), "--dry-run").output.split())
    run = user.run()
    rated = [one for one in run.samples if one.task == "asks"]
    assert len(rated) == 6 and all(one.scores["fluency"] == (len(one.answer) + 9) % 3 for one in rated)
    assert {trial.method for trial in run.trials} == {"median_gap"}
    assert any("rated again" in note for note in run.notes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"generation": {"temperature": 1}}, r"yaml:\d+: generation.temperature: the published run has 0.7"),
        ({"seed": 0}, "has 3 here. Rows are paired within a seed"),
        ({"seeds": [3, 4]}, "does not set this"),
        ({"system_prompt": "Be brief."}, "does not set this"),
        ({"tune": {"limit": 50}}, "same tuning budget"),
        ({"model": "other/tiny"}, "compared on one model"),
        ({"models": "other/tiny"}, "expected a list"),
        ({"model": {"dtype": "float16"}}, "model.dtype: the published run has"),
        ({"judge": "none"}, "not the judge of the published run"),
        ({"audit": {"judge": "local"}}, "an audit covers every row"),
        ({"concepts": ["owl"]}, "no published row was run on the concept 'owl'. Did you mean 'owls'"),
        ({"concepts": [{"name": "owls", "goal": "suppress"}]}, "compared on the same concepts"),
        ({"concepts": []}, "expected a list of concepts"),
        ({"concepts": ["owls"], "generalize": "concepts"}, "needs at least 8 concepts"),
        ({"tasks": {"asks": {"per_concept": 1}}}, "paired on the same instructions"),
        ({"tasks": {"everyday": {}}}, "no published row was run on this task"),
        ({"tasks": {"sameness": {}}}, "were tuned on 'asks'"),
        ({"tasks": ["asks"]}, "expected some of the published tasks"),
        ({"tasks": {"asks": {"data": "asks.txt"}}}, "the task 'asks' has other data"),
        ({"methods": {"diffmean": {}}}, r"has this name.*my_diffmean: \{method: diffmean\}"),
        ({"methods": {"diffmean": {"strength": {"each": [1, 2]}}}}, "has this name"),
        ({"methods": {"median_gap": {"strength": {"from": "diffmean"}}}}, "'diffmean' is a published row"),
        ({"methods": MINE | {"both": {"combine": ["median_gap", "diffmean"]}}}, "is a published row"),
        ({"extends": "nowhere"}, "extends: .*nowhere is not a folder"),
        ({"extends": ["leaderboard"]}, "expected `leaderboard`"),
        ({"sed": 1}, "Did you mean 'seed'"),
    ],
)
def test_what_would_break_the_pairing_is_refused_before_any_work(user, changes, message):
    (user.folder / "asks.txt").write_text("Name a colour.\nName a bird.\n")
    with pytest.raises(SteerboardError, match=message):
        user.run(**changes)
    assert not user.out.exists()


def test_other_weights_under_the_same_name_are_refused(user):
    save_tiny(user.builtin / "tiny", num_hidden_layers=1)
    with pytest.raises(SteerboardError, match=r"cannot be paired .* model tiny\.source is"):
        user.run()
    assert user.generated == 0


def test_a_concept_keeps_its_published_kind(user, monkeypatch):
    monkeypatch.setattr("harness.data.concepts.infer_kind", lambda name: "style")
    kind = user.published.conditions["concept owls"]["kind"]
    assert kind != "style" and f"owls ({kind})" in steerboard("run", user.write(), "--dry-run").output


def test_several_models_and_seeds_and_a_curve(project, monkeypatch):
    monkeypatch.setattr("harness.report.page.standard_figures", lambda board: [])
    model = project.config.pop("model")
    models = [model | {"label": "low", "layer": 1}, model | {"label": "high", "layer": 2}]
    project.config["concepts"] = ["the sea"]
    curve = {"baseline": {}, "random": {"strength": {"each": [1, 2]}}}
    published = project.run(project.folder / "first", models=models, seeds=[1, 2], methods=curve)
    project.config = {"extends": "first", "methods": {"twin": {"method": "random", "strength": 2}}}
    with pytest.raises(SteerboardError, match="a folder called 'tiny', which is not here"):
        project.run()
    run = project.run(models=models)
    assert of_row(run, "twin") == of_row(published, "random (strength 2)") and run.curves == published.curves
    assert "twin ranks" in repr(harness.load(project.out))
    assert {one.model for one in project.run(models=models[1:]).samples} == {"high"}
    assert project.generated == 0


def test_the_published_folder_is_never_replaced(user, study):
    folder = study / "results" / "study"
    with pytest.raises(SteerboardError, match="would replace this run"):
        user.run(folder, extends=str(folder))


def test_a_hub_model_is_pinned_and_remote_code_needs_consent(user):
    described = json.loads((user.builtin / "run.json").read_text())
    described["provenance"]["config"]["model"] = {"name": "owner/name", "trust_remote_code": True}
    described["provenance"]["models"] = {
        "owner/name": {"revision": "abc", "dtype": "bfloat16", "source": ["owner/name"]}
    }
    (user.builtin / "run.json").write_text(json.dumps(described))
    with pytest.raises(SteerboardError, match="not taken over unasked"):
        user.run()
    source = harness.api.read_source(user.write(model={"trust_remote_code": True}))
    spec = harness.api.plan_for(source, user.out)[0].config.model
    assert (spec.name, spec.revision, spec.dtype) == ("owner/name", "abc", "bfloat16")


@pytest.mark.parametrize(
    "published",
    [
        {"writer": "theirs/writer.yaml"},
        {"writer": "gpt-4o-mini"},
        {"judge": "gpt-oss"},
        {"tasks": {"asks": {"data": "asks.txt", "judge": "gpt-4o-mini"}}},
        {"tasks": {"code": {"lm_eval": "humaneval", "confirm_run_unsafe_code": True}}},
        {"tasks": {"own": {"lm_eval": "own", "include_path": "theirs"}}},
    ],
)
def test_other_ways_to_a_server_or_to_code_need_consent(user, published):
    with pytest.raises(SteerboardError, match="not taken over unasked"):
        inherited(user, published)
    assert inherited(user, published, **published)


def test_a_key_is_spent_only_where_the_user_names_it(user):
    with pytest.raises(SteerboardError, match="write `judge: gpt-4o-mini` in your own config"):
        inherited(user, {"judge": "gpt-4o-mini"})
    server = {"url": "http://localhost:8000/v1", "model": "m"}
    with pytest.raises(SteerboardError, match=r"writer\.api_key_env: .* not taken over unasked"):
        inherited(user, {"writer": server | {"api_key_env": "OPENAI_API_KEY"}}, writer=server)
    free = {"judge": "local", "writer": "smollm3"}
    assert inherited(user, free).items() >= free.items()


def test_detection_is_not_taken_for_the_task_that_steering_was_tuned_on(user):
    config = user.published.provenance["config"]
    config["tasks"] = {"detection": {}} | config["tasks"]
    user.published.headlines["detection"] = "auroc"
    with pytest.raises(SteerboardError, match="were tuned on 'asks'"):
        inherit(Source.read(user.write(tasks={"detection": {}})), Published(user.builtin, user.published))


def test_the_built_in_study_is_reported_from_anywhere(user, monkeypatch):
    monkeypatch.chdir(user.folder)
    monkeypatch.setattr(files, "table_and_figure_files", lambda board, trade_off: {})
    before = set(user.builtin.rglob("*"))
    for _ in range(2):  # the second time, there is a folder of that name with only a report in it
        assert "diffmean" in steerboard("report", "leaderboard").output
    assert Path("leaderboard/report/report.html").is_file() and set(user.builtin.rglob("*")) == before
    assert "steerboard report leaderboard\n" in repr(harness.load("leaderboard"))


def test_the_guide_shows_the_config_that_init_writes(tmp_path):
    steerboard("init", tmp_path)
    guide = (BUILTIN / "docs" / "guides" / "add-a-method.md").read_text(encoding="utf-8")
    shown = guide.partition("```yaml\n# compare.yaml\n")[2].partition("```")[0]
    assert yaml.safe_load(shown) == yaml.safe_load((tmp_path / "compare.yaml").read_text())
