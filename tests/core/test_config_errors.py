import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.config.private_paths import public_text
from harness.config.source import Source
from harness.errors import SteerboardError
from harness.runner.check import check_plan
from harness.runner.plan import read_plan

HEAD = "model: owner/never-loaded\nconcepts: [the sea, the moon]\n"


def check(tmp_path, text):
    (tmp_path / "v.npy").touch()
    (tmp_path / "m.yaml").write_text(HEAD + text)
    return check_plan(read_plan(Source.read(tmp_path / "m.yaml")))


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("methods: {baseline: }\nsed: 1", 4, "Did you mean 'seed'"),
        ("methods: {baseline: }\nchat_template_args: {}", 4, "`model` has such a key"),
        ("methods: {baseline: }\ntemperature: 1", 4, "`generation` has such a key"),
        ("methods:\n  my_rotation: {}", 4, "name its file under `plugins`"),
        ("methods:\n  diffmean:\n    strength: [0.3, 0.5]", 5, "write {sweep: [0.3, 0.5]}"),
        ("methods:\n  difmean: {}", 4, "Did you mean 'diffmean'"),
        ("methods:\n  mine:\n    methd: diffmean", 5, "Did you mean 'method'"),
        ("methods:\n  diffmean:\n    layer: 1\n    strenght: 1", 6, "Did you mean 'strength'"),
        ("methods:\n  diffmean:\n    strength: {swep: [1]}", 5, "Did you mean 'sweep'"),
        ("methods:\n  diffmean:\n    mode: {sweep: [add, clmap]}", 5, "Did you mean 'clamp'"),
        ("methods:\n  diffmean:\n    strength: {sweep: []}", 5, "list of values"),
        ("methods:\n  diffmean:\n    strength: .nan", 5, "strength"),
        ("methods:\n  diffmean:\n    layer: true", 5, "not a value"),
        ("methods:\n  diffmean: {unit: absolute}", 4, "give a strength"),
        ("methods:\n  diffmean:\n    generation: {temprature: 1}", 5, "Did you mean 'temperature'"),
        ("methods:\n  baseline: {}\n  baseline: {}", 5, "duplicate key"),
        ("methods:\n  diffmean: {}\n  random: {strength: {from: difmean}}", 5, "Did you mean 'diffmean'"),
        (
            "methods:\n  diffmean: {}\n  random: {strength: {from: diffmean}, unit: absolute}",
            5,
            "unit 'norm'",
        ),
        ("methods:\n  random: {strength: {from: random}}", 4, "take from each other"),
        ("methods:\n  prompt: {}\n  random: {strength: {from: prompt}}", 5, "no option"),
        (
            "methods:\n  diffmean:\n    layer: {by_concept: {the sea: 1}}",
            5,
            "no value is given for 'the moon'",
        ),
        ("methods:\n  vector: {file: v.npy}", 4, "cannot stand for both"),
        ("methods:\n  vector: {file: w.npy}", 4, "there is no file"),
        ("methods:\n  prompt: {template: 'Talk of {{ concpt }}.'}", 4, "Did you mean 'concept'"),
        ("methods:\n  prompt: {template: ster}", 4, "Did you mean 'steer'"),
        ("methods:\n  prompt: {}\n  random: {}\n  both: {combine: [prompt, random], mod: add}", 6, "'mode'"),
        ("methods:\n  diffmean: {}\ntasks: {everyday: {tune_fraction: 0}}", 4, "no task has a tune split"),
        ("methods:\n  diffmean: {}\njudge: none", 4, "needs a judge"),
        ("methods: {baseline: }\ntasks:\n  everyday: {metrics: [rep4]}", 5, "Did you mean 'rep3'"),
        ("methods: {baseline: }\ntasks:\n  everday: {}", 5, "Did you mean 'everyday'"),
        ("methods:\n  diffmean:\N{NBSP}{layer: 1, strength: 1}", 4, "no-break space"),
        ("methods: {baseline: }\njudge: locl", 4, "Did you mean 'local'"),
        ("methods: {baseline: }\ngeneralize: concepts", 4, "at least 8 concepts"),
        ("methods: {baseline: }\nplugins: [gone.py]", 4, "there is no file"),
        ("methods: {baseline: }\nx: " + "[" * 30 + "]" * 30, 4, "20 levels"),
        ("methods: {baseline: }\ntasks: {everyday: {samples: 1000000}}", 1, "the limit is 20,000,000"),
    ],
)
def test_a_mistake_names_its_line_and_cause(tmp_path, text, line, words):
    with pytest.raises(SteerboardError) as error:
        check(tmp_path, text)
    assert f"m.yaml:{line}:" in str(error.value)
    assert words in str(error.value)


def test_a_concept_named_by_a_number_finds_its_value():
    methods = {"diffmean": {"strength": {"by_concept": {1984: 0.3}}}}
    [line] = check_plan(read_plan(Source({"model": "a/b", "concepts": [1984], "methods": methods})))
    assert line.examples[0].option(("strength",)) == 0.3


def test_an_alias_bomb_is_refused(tmp_path):
    levels = [f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]" for i in range(1, 12)]
    with pytest.raises(SteerboardError, match="aliases written out"):
        check(tmp_path, "\n".join(["a0: &a0 [x]", *levels]))


def test_the_count_of_work(tmp_path):
    text = """
methods:
  prompt: {}
  diffmean: {layer: {sweep: [1, 2]}, strength: {by_concept: {the sea: 1, the moon: {sweep: [1, 2, 3]}}}}
  both: {combine: [prompt, diffmean]}
tune: {limit: 4}
tasks: {everyday: {limit: 10, samples: 2}}
"""
    counts = [(line.tune_answers, line.eval_answers) for line in check(tmp_path, text)]
    assert counts == [(0, 40), (4 * (2 + 6), 40), (0, 40)]


def test_tuning_never_sees_what_another_task_reports(tmp_path):
    (tmp_path / "p.csv").write_text("\n".join(["instruction", *(f"Say {n}." for n in range(20))]))
    tasks = "tasks: {a: {data: p.csv}, b: {data: p.csv, tune_fraction: 0.2}}"
    (tmp_path / "m.yaml").write_text(f"{HEAD}methods: {{diffmean: }}\n{tasks}")
    plan = read_plan(Source.read(tmp_path / "m.yaml"))
    tuned = {case.instruction for case in plan.tuning_for(plan.subjects[0].concepts[0], "steer").cases}
    assert tuned
    assert not tuned & {item.instruction for task in plan.tasks.values() for item in task.items("eval")}


scalars = st.none() | st.booleans() | st.integers(-2, 3) | st.sampled_from(["x", "prompt", "add", "", 0.5])
names = st.sampled_from(["sweep", "from", "by_concept", "strength", "layer", "unit", "generation", "combine"])
values = st.recursive(scalars, lambda v: st.lists(v, max_size=2) | st.dictionaries(names, v, max_size=2))


@given(st.dictionaries(names, values, max_size=2))
def test_any_options_give_a_matrix_or_a_clear_error(options):
    config = {"model": "a/b", "concepts": ["x"], "methods": {"prompt": {}, "diffmean": options}}
    try:
        assert len(check_plan(read_plan(Source(config)))) == 2
    except SteerboardError as error:
        assert "methods" in str(error)


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("/home/ada/My Work/v.pt", "v.pt"),
        ("there is no file /home/ada/v.pt. Sorry", "there is no file v.pt. Sorry"),
        ("~/saes/layer_{layer}", "layer_{layer}"),
        ("C:\\Users\\ada\\v.pt", "v.pt"),
        ("owner/name/layer_{layer}/trainer_1/x", "owner/name/layer_{layer}/trainer_1/x"),
        ("https://example.org/v1/x", "https://example.org/v1/x"),
        ("either / or, and/or", "either / or, and/or"),
    ],
)
def test_private_folders_are_cut(given, shown):
    assert public_text(given) == shown
