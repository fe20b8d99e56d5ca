import json
import re
import subprocess
import sys

import jsonschema
import pytest
import torch
import yaml
from test_grading import ScriptedJudge  # noqa: F401 (it registers the judge)
from typer.testing import CliRunner

import harness
from harness.cli import app
from harness.config.resources import BUILTIN
from harness.conformance import ITEMS
from harness.errors import SteerboardError
from harness.model.loading import load_model
from harness.store import Store, open_store

PAGES = ("guides/add-a-method.md", "extending.md")
TUTORIAL = "".join((BUILTIN / "docs" / page).read_text(encoding="utf-8") for page in PAGES)


def steerboard(*arguments, typed=None):
    return CliRunner().invoke(app, list(map(str, arguments)), input=typed, catch_exceptions=False)


def test_a_dry_run_counts_and_writes_nothing(project):
    file = project.write(model="owner/absent", judge="local", methods={"[b]x": {"method": "diffmean"}})
    result = steerboard("run", file, "--dry-run")
    assert "At most 21 generations and 63 judge calls" in result.output
    assert "[b]x" in result.output
    assert not project.out.exists()


def test_an_error_is_a_message(project):
    result = steerboard("run", project.write(sed=1))
    assert result.exit_code == 1
    assert "Did you mean 'seed'?" in result.output


def test_a_stored_run_and_its_report_need_no_torch(project):
    project.run(methods={"baseline": {}, "diffmean": {}})
    script = (
        "import sys; from harness.cli import app\n"
        f"app(['run', {str(project.file)!r}], standalone_mode=False)\n"
        "assert not {'torch', 'transformers', 'pandas', 'matplotlib'} & set(sys.modules)\n"
        f"app(['report', {str(project.out)!r}], standalone_mode=False)\n"
        "assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=project.folder)
    assert done.returncode == 0, done.stderr
    assert "diffmean" in done.stdout


def test_chat_steers_at_the_tuned_strength_and_at_another(project):
    run = project.run(methods={"baseline": {}, "diffmean": {"strength": {"sweep": [8, 9]}}})
    plain, steered = run.samples[0], run.samples[3]
    lines = [plain.instruction, "/unsteered", "/strength x", "/strength 0", "/reset", plain.instruction]
    result = steerboard("chat", project.out, "diffmean", "--max-new-tokens", 5, typed="\n".join(lines))
    replies = [reply.strip() for reply in result.stdout.split("> ") if reply.strip()]
    assert replies == [steered.answer, plain.answer, plain.answer]
    assert steered.answer != plain.answer
    assert "valid number" in result.stderr
    assert "Did you mean 'diffmean'?" in steerboard("chat", project.out, "difmean").output


def test_the_starter_project_checks_and_is_never_overwritten(tmp_path):
    assert steerboard("init", tmp_path).exit_code == 0
    assert "median_gap" in steerboard("run", tmp_path / "benchmarks.yaml", "--dry-run").output
    assert "quantile: float, default 0.5" in steerboard("list", "median_gap").output
    assert "exists already" in steerboard("init", tmp_path).output


@pytest.mark.parametrize("file", [BUILTIN / "benchmarks.yaml", *sorted(BUILTIN.glob("studies/*.yaml"))])
def test_the_schema_takes_shipped_configs_and_refuses_a_typo(file):
    validator = jsonschema.Draft202012Validator(json.loads(steerboard("schema").stdout))
    config = yaml.safe_load(file.read_text())
    validator.validate(config)
    assert not validator.is_valid(config | {"methods": {"diffmean": {"strenght": 1}}})


def test_the_tutorial(project, tiny_folder):
    for name, code in re.findall(r"```python\n# (\S+\.py)\n(.*?)```", TUTORIAL, re.S):
        (project.folder / name).write_text(code)
    for block in re.findall(r"```yaml\n(?!# compare.yaml)(.*?)```", TUTORIAL, re.S):
        for key, value in yaml.safe_load(block).items():
            known = project.config.get(key)
            is_list = isinstance(value, list) and known
            project.config[key] = (
                known + value if is_list else known | value if isinstance(known, dict) else value
            )
    run = project.run()
    assert not run.failures
    assert {sample.method for sample in run.samples} == {*project.config["methods"]}
    assert {"words", "harmonic", "bits"} <= {name for sample in run.samples for name in sample.scores}
    for name in ("median_gap", "rotation", "momentum"):
        assert "an answer does not depend on its batch" in harness.check_method(name, model=str(tiny_folder))


def test_editing_a_plugin_recomputes_its_row_alone(project):
    code = (BUILTIN / "harness" / "starter" / "my_method.py").read_text()
    project.config |= {"plugins": ["mine.py"], "methods": {"baseline": {}, "median_gap": {"strength": 3}}}
    (project.folder / "mine.py").write_text(code)
    first = project.run()
    (project.folder / "mine.py").write_text(code.replace(" - negative", " + negative"))
    assert project.answers(project.run(), "median_gap") != project.answers(first, "median_gap")
    assert project.generated == 3


def test_an_installed_plugin_is_found(tmp_path, monkeypatch):
    (tmp_path / "shout.py").write_text(
        "import harness\n@harness.method('shout')\nclass S(harness.Direction): ..."
    )
    (tmp_path / "shout-1.dist-info").mkdir()
    (tmp_path / "shout-1.dist-info" / "METADATA").write_text("Name: shout\nVersion: 1")
    (tmp_path / "shout-1.dist-info" / "entry_points.txt").write_text("[steerboard.plugins]\nshout = shout")
    monkeypatch.syspath_prepend(tmp_path)
    assert "  shout" in steerboard("list").output


def test_the_conformance_check_catches_a_method_that_mixes_tokens(tiny_folder):
    @harness.method("mixing")
    class Mixing(harness.Method):
        def steer(self, model, concept, weights):
            return harness.Steering(edits=(harness.Edit(1, lambda hidden, site: hidden - hidden.mean(0)),))

    with pytest.raises(SteerboardError, match="pure function of one token"):
        harness.check_method("mixing", model=str(tiny_folder))


def test_a_stopped_run_has_a_report_and_a_dry_run_counts_what_is_left(project, monkeypatch):
    def left(**changes):
        output = steerboard("run", project.write(**changes), "--dry-run").output
        return tuple(map(int, re.search(r"At most (\d+) generations and (\d+) judge calls", output).groups()))

    put, answers = Store.put, []

    def put_until_full(store, key, value):
        answers.extend(["one"] * (isinstance(value, list) and "length" in value))
        if len(answers) > 11:
            raise KeyboardInterrupt
        put(store, key, value)

    project.config["methods"] = {"baseline": {}, "random": {"strength": {"sweep": [1, 2]}}}
    project.config |= {"judge": {"kind": "scripted", "ratings": "222"}, "tune": {}}
    assert left() == (12, 36)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Store, "put", put_until_full)
        project.run()
    assert left() == (1, 3)
    with open_store(project.out):  # as a run that is still going would
        assert "unfinished" in steerboard("report", project.out).output
    rows = json.loads((project.out / "report" / "leaderboard.json").read_text())["rows"]
    assert sum(row["n"] for row in rows if row["metric"] == "harmonic") == 5
    project.run()
    assert (project.generated, left()) == (1, (0, 0))
    assert left(tasks={"mine": {"data": "prompts.csv", "samples": 2}}) == (6, 18)


def test_the_conformance_check_catches_an_edit_that_moves_the_attention_sink(tiny_folder, monkeypatch):
    def with_sink(spec):
        model = load_model(spec)
        with torch.no_grad():
            model.module.get_input_embeddings().weight[model.prompt(ITEMS[0])[0]] *= 1000
        return model

    @harness.method("halving")
    class Halving(harness.Method):
        first: bool

        def steer(self, model, concept, weights):
            where = harness.Positions(first=self.first)
            return harness.Steering(
                edits=(harness.Edit(0, lambda hidden, site: hidden / 2, positions=where),)
            )

    monkeypatch.setattr("harness.conformance.load_model", with_sink)
    with pytest.raises(SteerboardError, match="attention sink"):
        harness.check_method("halving", {"first": True}, model=str(tiny_folder))
    assert harness.check_method("halving", {"first": False}, model=str(tiny_folder))
    assert harness.check_method("diffmean", model=str(tiny_folder))


def test_a_check_names_the_line_of_the_plugin_that_failed(tmp_path, tiny_folder):
    code = "import harness\n@harness.method('faulty')\nclass F(harness.Direction):\n"
    code += "    def direction(self, model, concept): return model.activations(['no example'], 0)"
    (tmp_path / "faulty.py").write_text(code)
    result = steerboard("check", "faulty", "--plugin", tmp_path / "faulty.py", "--model", tiny_folder)
    assert result.exit_code == 1 and "AttributeError" in result.output and "(faulty.py:4)" in result.output


def test_a_dry_run_refuses_a_layer_that_the_model_lacks(project):
    result = steerboard("run", project.write(methods={"diffmean": {"layer": 40}}), "--dry-run")
    assert result.exit_code == 1 and "methods.diffmean.layer: there is no layer 40" in result.output


def test_first_steps_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "`steerboard init`" in steerboard("run").output
    assert re.fullmatch(r"steerboard \d\S+\n", steerboard("--version").output)
