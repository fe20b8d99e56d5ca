"""A stored value's key holds all that it depends on, and nothing else."""

import shutil
from functools import cache

import numpy as np
import pytest
from test_grading import ScriptedJudge  # noqa: F401 (it registers the judge)

from harness.config.decoding import Decoding
from harness.config.models import ModelSpec
from harness.config.schema import Config
from harness.config.source import Source
from harness.data.concepts import ConceptSpec, load_concepts
from harness.digests import PACKAGE, closure
from harness.methods.base import method
from harness.model import loading
from harness.runner import keys
from harness.runner.check import check_plan
from harness.runner.plan import read_plan
from harness.runner.run import run_plan
from harness.store import Store, open_store
from harness.tasks.judged import Judged

PLUGIN = """
import harness
from helper import SHIFT

class Late(harness.Positions):
    def select(self, position, prompt_length):
        return position >= prompt_length + 1

@harness.method("mine")
class Mine(harness.Direction):
    steering_options = ["strength"]

    def direction(self, model, concept):
        return self.contrast(model, concept)[0].mean(0) + SHIFT

@harness.method("own_tokens")
class OwnTokens(harness.Method):
    late: bool = False
    steering_options = ("late",)

    def steer(self, model, concept, weights):
        where = Late() if self.late else harness.Positions()
        change = harness.Add(model.module.lm_head.weight[:1])
        return harness.Steering(edits=(harness.Edit(1, change, (40.0,), where),))
"""
MOVES, STAYS = "some result changes", "nothing is fitted or generated"
# For each option: a new value, and what follows. Any other list would go stale, so a test checks it is whole.
CHANGES = {
    Config: {
        "judge": ({"kind": "scripted", "ratings": "121"}, STAYS),
        "audit": ({"judge": {"kind": "scripted", "ratings": "111"}}, STAYS),
        "seed": (1, MOVES),
        "seeds": ([0], STAYS),
        "system_prompt": ("Be brief.", MOVES),
        "backend": ("nnsight", None),
        "generalize": ("instructions", STAYS),
        "tune": ({"limit": 1}, STAYS),
        "analyses": ({"norms": {}}, STAYS),
    },
    ModelSpec: {
        "dtype": ("bfloat16", None),
        "device": ("cpu", STAYS),
        "label": ("mine", STAYS),
        "layer": (2, MOVES),
        "chat_template": ("chat.j2", MOVES),
        "chat_template_args": ({"unused": 1}, None),
        "trust_remote_code": (True, STAYS),
    },
    Decoding: {
        "max_new_tokens": (4, MOVES),
        "temperature": (0.3, MOVES),
        "top_k": (2, MOVES),
        "top_p": (0.1, MOVES),
        "repetition_penalty": (50, None),
    },
    ConceptSpec: {
        "name": ("the moon", MOVES),
        "keywords": (["e"], STAYS),
        "examples": ("examples.csv", MOVES),
        "rubric": ("Rate {{ answer }}", STAYS),
        "goal": ("suppress", MOVES),
        "kind": ("topic", None),
        "replaces_answer": (True, None),
    },
    Judged: {
        "data": ("other.csv", MOVES),
        "column": ("instruction", STAYS),
        "tune_fraction": (0.2, MOVES),
        "shuffle_seed": (1, None),
        "limit": (1, STAYS),
        "per_concept": (1, STAYS),
        "samples": (2, MOVES),
        "system": ("Be odd.", MOVES),
        "later_turn": (True, MOVES),
        "second_half": (True, STAYS),
        "judge": ("none", STAYS),
        "metrics": (["rep3"], STAYS),
        "generation": ({"top_k": 2}, MOVES),
        "headline": ("rep3", STAYS),
        "strength_grid": ({"unit": "norm", "values": [1]}, STAYS),
        "generalize": ("instructions", STAYS),
        "rows": (["mine"], STAYS),
        "concepts": (["the sea"], STAYS),
        "credit": ("Mine", STAYS),
    },
}
# Those that hold other options, or whose own tests change them: hub data, writers, adapters, questions.
ELSEWHERE = {
    Config: {
        "extends",
        "model",
        "models",
        "generation",
        "plugins",
        "concepts",
        "methods",
        "tasks",
        "writer",
        "pairs",
    },
    ModelSpec: {"name", "revision", "adapter", "concepts"},
    Decoding: set(),
    ConceptSpec: {"questions"},
    Judged: {"subset", "split", "revision", "like"},
}


@pytest.fixture
def rerun(project, monkeypatch):
    """Runs the matrix in a copy of a warm folder. It gives the results, and the fits and answers made."""
    files = {
        "plugin.py": PLUGIN,
        "helper.py": "from parts.inner import MORE\nSHIFT = 0 + MORE",
        "parts/__init__.py": "BASE = 0",
        "parts/inner.py": "from . import BASE\nMORE = BASE",
        "chat.j2": "{% for m in messages %}{{ m.content }}{% endfor %}",
        "examples.csv": "text,label\nThe sea is wide.,1\nThe hill is high.,0",
        "other.csv": "instruction\nOne.\nTwo.",
        "words.j2": "Speak of {{ concept }}.",
    }
    (project.folder / "parts").mkdir()
    for name, content in files.items():
        (project.folder / name).write_text(content)
    np.save(project.folder / "v.npy", np.arange(32.0))
    project.config |= {
        "plugins": ["plugin.py"],
        "judge": {"kind": "scripted", "ratings": "222"},
        "generation": {"max_new_tokens": 3},
        "methods": {
            "prompt": {"template": "words.j2"},
            "mine": {"strength": 3},
            "vector": {"file": "v.npy", "strength": 3},
            "own_tokens": {},
            "late": {"method": "own_tokens", "late": True},
        },
        "tasks": {"mine": {"data": "prompts.csv", "limit": 2}},
    }
    load, put_weights, fitted = loading.load_model, Store.put_weights, []
    loaded = cache(lambda spec, *settings: load(ModelSpec.model_validate_json(spec), *settings))

    def reused(spec, *settings):
        model = loaded(spec.model_dump_json(), *settings)
        model.forget(keep=set())
        vars(model).pop("norms", None)
        return model

    monkeypatch.setattr(loading, "load_model", reused)
    monkeypatch.setattr(Store, "put_weights", lambda *given: fitted.append(put_weights(*given)))

    def run(folder, warm=None, **changes):
        shutil.rmtree(project.folder / folder, ignore_errors=True)
        if warm:
            shutil.copytree(project.folder / warm, project.folder / folder)
        fitted.clear()
        project.generated = 0
        plan = read_plan(Source.read(project.write(**changes)))
        with open_store(project.folder / folder) as store:
            made = run_plan(plan, check_plan(plan), store, lambda findings: {})
        assert not made.failures
        results = [(s.method, s.answer, pytest.approx(s.scores, rel=0.02)) for s in made.samples]
        return (
            [(s.method, s.answer, s.scores) for s in made.samples],
            results,
            len(fitted) + project.generated,
        )

    run.first, *_ = run("warm")
    return run


def check(rerun, expected, what, **changes):
    again, _, work = rerun("again", "warm", **changes)
    assert again == rerun("cold", **changes)[1], f"stale after a change to {what}"
    if expected == MOVES:
        assert [row[:2] for row in again] != [row[:2] for row in rerun.first], what
    if expected == STAYS:
        assert work == 0, f"computed again after a change to {what}"


def test_the_list_of_changes_is_whole():
    for settings, changes in CHANGES.items():
        assert changes.keys() | ELSEWHERE[settings] == settings.model_fields.keys()


def test_after_any_option_changes_a_warm_folder_gives_what_an_empty_one_does(project, rerun):
    config = project.config
    for settings, changes in CHANGES.items():
        for name, (value, expected) in changes.items():
            changed = {
                Config: {name: value},
                ModelSpec: {"model": config["model"] | {name: value}},
                Decoding: {"generation": config["generation"] | {name: value}},
                ConceptSpec: {"concepts": [config["concepts"][0] | {name: value}]},
                Judged: {"tasks": {"mine": config["tasks"]["mine"] | {name: value}}},
            }
            check(rerun, expected, name, **changed[settings])


def test_after_any_file_changes_a_warm_folder_gives_what_an_empty_one_does(project, rerun):
    answers = {
        row: [answer for name, answer, _ in rerun.first if name == row] for row in ("own_tokens", "late")
    }
    assert answers["own_tokens"] != answers["late"]
    for name, old, new, expected in [
        ("helper.py", b"0", b"9", MOVES),
        ("helper.py", b"+ MORE", b"+ MORE  # a comment", STAYS),
        ("parts/__init__.py", b"0", b"9", MOVES),
        ("plugin.py", b"+ SHIFT", b"* -1", MOVES),
        ("plugin.py", b"prompt_length + 1", b"prompt_length - 9", MOVES),
        ("plugin.py", b"import harness", b'"""A docstring."""\n\n# A comment.\nimport harness', STAYS),
        ("words.j2", b"Speak", b"Sing", MOVES),
        ("prompts.csv", b".", b"!", MOVES),
        ("v.npy", np.float64(31).tobytes(), np.float64(-310).tobytes(), MOVES),
    ]:
        file = project.folder / name
        before = file.read_bytes()
        file.write_bytes(before.replace(old, new))
        check(rerun, expected, name)
        file.write_bytes(before)


def another(value):
    if isinstance(value, bool):
        return not value
    if value == "auto":
        return 1
    if isinstance(value, str):
        return f"{value}x"
    if isinstance(value, int | float | None):
        return (value or 0) + 2
    return (*value, 2) if isinstance(value, tuple) and value else None


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
@pytest.mark.parametrize(
    "name", [n for n, m in method.entries.items() if m.__module__.startswith("harness.")]
)
def test_every_option_of_a_method_is_in_its_keys(name, tmp_path):
    (tmp_path / "v.npy").touch()
    server = {"url": "http://localhost:1/v1", "model": "m"}
    needed = {"vector": {"file": str(tmp_path / "v.npy")}, "llm_prompt": {"writer": server}}
    part = Source(needed.get(name, {})).parse(method.find(name))
    [concept] = load_concepts(Source(["the sea"]))

    def keys_of(part):
        def layer(index):
            return 1 if index is None else index

        fit = keys.fit("model", part, concept, 0, layer, store)
        return fit, keys.steering([fit], [part], layer, store)

    with open_store(tmp_path) as store:
        fit, steering = keys_of(part)
        for option in type(part).model_fields.keys() - {"judge", "writer"}:  # these count by their identity
            if (value := another(getattr(part, option))) is not None:
                changed = keys_of(part.model_copy(update={option: value}))
                assert (changed[0] == fit) == (option in part.steering_options), option
                assert changed[1] != steering, option


@pytest.mark.parametrize(
    ("module", "inside", "outside"),
    [
        ("methods/lora.py", "methods/training/loop.py", "methods/psr.py"),
        ("methods/diffmean.py", "model/capture.py", "methods/training/loop.py"),
        ("judges/local/__init__.py", "judges/local/features.py", "judges/client.py"),
    ],
)
def test_built_in_code_counts_with_what_it_imports(module, inside, outside):
    name = f"harness.{module.removesuffix('.py').removesuffix('/__init__').replace('/', '.')}"
    files = closure(PACKAGE / module, name)
    assert PACKAGE / inside in files and PACKAGE / outside not in files


def test_a_keyword_does_not_train_lora_again(tmp_path):
    concepts = [load_concepts(Source([{"name": "the sea", "keywords": word}]))[0] for word in ("sea", "wave")]
    with open_store(tmp_path) as store:
        lora, psr = (
            {keys.fit("m", method.find(name)(), c, 0, str, store) for c in concepts}
            for name in ("lora", "psr")
        )
    assert (len(lora), len(psr)) == (1, 2)  # psr reads them
