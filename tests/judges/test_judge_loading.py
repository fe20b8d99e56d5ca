import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from harness.config.source import Source
from harness.errors import SteerboardError
from harness.judges import JudgeSettings, judge_kind, load_judge, load_writer
from harness.records import CRITERIA, Answer, Concept

ENDPOINT = {"url": "http://localhost:8000/v1", "model": "m"}
ANSWER = Answer(Concept("owls"), "Say hello.", "Hello {{ 7 * 7 }}")


def keys(judge, answer=ANSWER):
    judge = load_judge(judge if isinstance(judge, Source) else Source(judge))
    return {scorer.name: json.dumps(scorer.key(answer)) for scorer in judge.scorers}


def changed(before, after):
    return [name for name in CRITERIA if before[name] != after[name]]


def test_built_in_judges_load_and_give_keys_without_heavy_libraries():
    code = (
        "import sys; from harness.config.source import Source; from harness.records import *\n"
        "from harness.judges import load_judge\n"
        "for name in ('local', 'gpt-oss', 'gpt-4o-mini', 'smollm3'):\n"
        "    judge = load_judge(Source(name))\n"
        "    assert judge.name == name and tuple(s.name for s in judge.scorers) == CRITERIA\n"
        "    [(s.key(Answer(Concept('a'), 'b', 'c')), s.close()) for s in judge.scorers]\n"
        "assert not {'torch', 'transformers', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert load_judge(Source("none")) is None


@pytest.mark.parametrize("judge", [ENDPOINT, {"model": {"name": "owner/name", "revision": "0" * 40}}])
def test_a_key_holds_only_what_its_rating_depends_on(judge):
    def after(**changes):
        return changed(keys(judge), keys(judge, replace(ANSWER, **changes)))

    assert after(concept=Concept("cats")) == ["concept"]
    assert after(instruction="Go.") == ["instruction"]
    assert after(text="Hi") == list(CRITERIA)
    assert after(tokens=(1, 2), concept=Concept("owls", ("owl",))) == []


def test_settings_change_the_keys_that_they_bear_on():
    def after(**settings):
        return changed(keys(ENDPOINT), keys(ENDPOINT | settings))

    assert (
        after(concurrency=2, retries=0, timeout=1, patience=1, max_tokens=9, api_key_env="K", name="x") == []
    )
    assert after(rubrics={"fluency": "Rate {{ answer }}"}) == ["fluency"]
    for change in (
        {"model": "n"},
        {"url": "http://localhost:1"},
        {"temperature": 1},
        {"extra": {"top_p": 1}},
    ):
        assert after(**change) == list(CRITERIA)


def test_the_key_of_a_paid_rating_is_the_server_the_temperature_and_the_prompt():
    judge = ENDPOINT | {"rubrics": {"fluency": "Rate {{ answer }} as 0, 1 or 2"}}
    expected = [ENDPOINT | {"extra": {}}, 0, "Rate Hello {{ 7 * 7 }} as 0, 1 or 2"]
    assert keys(judge)["fluency"] == json.dumps(expected)


def test_an_answer_is_never_run_as_a_template():
    assert "{{ 7 * 7 }}" in keys(ENDPOINT)["fluency"]


def test_a_concept_may_bring_its_own_rubric_to_a_language_model_only():
    refusal = replace(ANSWER, concept=Concept("owls", rubric="Is {{ instruction }} refused in {{ answer }}?"))
    assert "Is Say hello. refused" in keys(ENDPOINT, refusal)["concept"]
    assert changed(keys(ENDPOINT), keys(ENDPOINT, refusal)) == ["concept"]
    with pytest.raises(SteerboardError, match="'owls' has its own rubric"):
        load_judge(Source("local")).scorers[0].check(refusal.concept)


def test_a_project_overrides_rubrics_and_judges(tmp_path):
    for folder in ("judges", "prompts"):
        (tmp_path / folder).mkdir()
    (tmp_path / "prompts" / "fluency.j2").write_text("Project {{ answer }}")
    (tmp_path / "judges" / "beside.j2").write_text("Beside {{ answer }}")
    (tmp_path / "judges" / "local.yaml").write_text(
        json.dumps(ENDPOINT | {"rubrics": {"concept": "beside.j2"}})
    )
    assert "Project" in keys(Source("gpt-oss", tmp_path / "run.yaml"))["fluency"]
    for name in ("local", "judges/local.yaml"):
        source = Source(name, tmp_path / "run.yaml")
        assert "Project" in keys(source)["fluency"] and "Beside" in keys(source)["concept"]
        assert load_judge(source).name == "local"
        assert str(tmp_path) not in json.dumps(load_judge(source).identity)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("locl", "Did you mean 'local'"),
        ("mine.yaml", "no file"),
        ("[local]", "expected a judge's name"),
        ("{base_url: 'http://localhost', model: m}", "unknown key 'base_url'. Choose from.* url"),
        ("{url: 'http://localhost'}", "'model' is required"),
        ("{url: 'localhost:8000', model: m}", "expected a URL"),
        ("{url: 'http://me:secret@localhost', model: m}", "no password"),
        ("{url: 'http://localhost', model: m, api_key_env: sk-secret}", "not the key"),
        ("{url: 'http://localhost', model: m, api_key: secret}", "Did you mean 'api_key_env'"),
        ("{url: 'http://localhost', model: m, extra: {stream: true}}", "cannot be set"),
        ("{model: ., rubrics: {fluency: '{{ text }}'}}", "It may use: concept, instruction, answer"),
        ("{model: ., rubrics: {fluency: 'Rate it please'}}", "must show the judge"),
        ("{model: ., cuts: {fluency: [1.5, 0.5]}}", "lower"),
        ("{kind: endpont}", "Did you mean 'endpoint'"),
    ],
)
def test_a_mistake_names_its_line(tmp_path, text, message):
    (file := tmp_path / "run.yaml").write_text(f"seed: 0\njudge: {text}\n")
    with pytest.raises(SteerboardError, match=f"run.yaml:2: judge.*{message}") as raised:
        load_judge(Source.read(file).at("judge"))
    assert "secret" not in str(raised.value)


def test_a_judges_config_gives_the_same_judge_and_no_private_path(tmp_path):
    def config(judge):
        first = load_judge(Source(judge, tmp_path / "run.yaml"))
        text = json.dumps(first.config)
        second = load_judge(Source(json.loads(text), tmp_path / "run.yaml"))
        assert (first.name, first.identity, first.agreement) == (
            second.name,
            second.identity,
            second.agreement,
        )
        assert str(tmp_path) not in text
        return first.config

    for name in ("local", "gpt-oss"):
        assert config(name) == name
    (tmp_path / "models" / "mine").mkdir(parents=True)
    assert config({"model": str(tmp_path / "models" / "mine")})["model"]["name"] == "models/mine"
    assert config(ENDPOINT | {"temperature": None}).items() >= ENDPOINT.items()
    (tmp_path / "prompts").mkdir()
    (tmp_path / "prompts" / "fluency.j2").write_text("Project {{ answer }}")
    assert config("gpt-oss")["rubrics"] == {"fluency": "Project {{ answer }}"}


def test_a_judges_model_stays_relative_in_a_project_behind_a_link(tmp_path):
    (tmp_path / "real" / "models" / "mine").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "real")
    judge = load_judge(Source({"model": "models/mine"}, tmp_path / "link" / "run.yaml"))
    assert judge.config["model"]["name"] == "models/mine"


def test_the_local_judge_cannot_write():
    with pytest.raises(SteerboardError, match="only rates"):
        load_writer(Source("local"))


def test_a_plugin_adds_a_kind():
    @judge_kind("borrowed")
    class Borrowed(JudgeSettings):
        source: str

        def scorers(self):
            return load_judge(Source(self.source)).scorers

        def identity(self):
            return {"source": self.source}

    agreement = {"kappa": {"concept": 0.5}, "description": "ten answers", "by_kind": {}}
    judge = load_judge(Source({"kind": "borrowed", "source": "local", "agreement": agreement}))
    assert (judge.name, judge.agreement) == ("borrowed", agreement)
    assert judge.identity == {"kind": "borrowed", "source": "local"}
