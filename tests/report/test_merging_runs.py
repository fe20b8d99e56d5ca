import copy
from dataclasses import replace
from pathlib import Path

import pytest
from made_up import curve_run, full_run, run_of, stored

from harness.errors import SteerboardError
from harness.report.results import Results, load
from harness.stats.run import Audit

RUN = full_run()
RELEASED = Path(__file__).parents[1] / "stored/1/run"


@pytest.fixture
def merged(tmp_path):
    return lambda a, b, **options: load(stored(tmp_path / "a", a), stored(tmp_path / "b", b), **options)


def test_merging_pairs_the_methods_and_counts_a_shared_one_once(tmp_path):
    mine, theirs = ([s for s in RUN.samples if s.method != left] for left in ("prompt", "random"))
    merged = load(*(stored(tmp_path / n, replace(RUN, samples=s)) for n, s in (("a", mine), ("b", theirs))))
    whole = load(stored(tmp_path / "whole", RUN))
    outcome = [
        {(r.method, r.metric): (r.n, r.rank, round(r.low, 9)) for r in x.rows} for x in (merged, whole)
    ]
    assert outcome[0] == outcome[1]
    assert merged.run.trials == RUN.trials and list(merged.run.provenance) == ["a", "b"]


def test_one_name_for_two_things_is_kept_apart(tmp_path):
    first = stored(tmp_path / "layer10", RUN)
    changed = [replace(s, answer="other") if s.method == "diffmean" else s for s in RUN.samples]
    merged = load(first, stored(tmp_path / "layer20", replace(RUN, samples=changed)))
    assert {row.method for row in merged.rows} == {
        "baseline",
        "prompt",
        "random",
        "diffmean",
        "diffmean (layer20)",
    }
    assert merged.run.settings["tiny"]["diffmean (layer20)"]["bees"]["strength"] == 0.35


@pytest.mark.parametrize(
    ("key", "mine", "theirs", "message"),
    [
        (
            "decoding",
            {"temperature": 1.0},
            {"temperature": 0.5},
            "decoding.temperature: a has 1.0, and b has 0.5",
        ),
        ("rubrics", {"fluency": "ab12"}, {"fluency": "cd34"}, "rubrics.fluency"),
        ("model tiny", {"revision": "ab12"}, {"revision": "cd34"}, "model tiny.revision: a has 'ab12'"),
        ("model tiny", {"dtype": "float32"}, {"dtype": "bfloat16"}, "model tiny.dtype"),
        ("model tiny", {"adapter": None}, {"adapter": "owner/lora"}, "model tiny.adapter: a has None"),
        ("concept bees", {"rubric": None}, {"rubric": "Rate it."}, "concept bees.rubric"),
        ("split everyday", "ab12", "cd34", "split everyday"),
    ],
)
def test_runs_that_differ_are_refused_or_merged_with_a_note(tmp_path, key, mine, theirs, message):
    folders = [
        stored(tmp_path / n, run_of({n: [1]}, conditions={key: v})) for n, v in (("a", mine), ("b", theirs))
    ]
    with pytest.raises(SteerboardError, match=message):
        load(*folders)
    assert message in load(*folders, force=True).run.notes[0]


@pytest.mark.parametrize(
    "other",
    [{"judge": "gpt-oss", "conditions": {}}, {"audit": Audit("gpt-oss", 0.1)}, {"conditions": {"judge": 2}}],
)
def test_judges_are_never_mixed(tmp_path, other):
    run = run_of({"a": [1]}, conditions={"judge": 1})
    with pytest.raises(SteerboardError, match="never mixes judges"):
        load(stored(tmp_path / "a", run), stored(tmp_path / "b", replace(run, **other)), force=True)


def test_one_judge_under_two_names_is_one_judge(tmp_path):
    inline = replace(run_of({"a": [1]}, conditions={"judge": 1}), judge="owner/model")
    filed = replace(run_of({"b": [1]}, conditions={"judge": 1}), judge="mine")
    merged = load(stored(tmp_path / "a", inline), stored(tmp_path / "b", filed))
    assert {(row.method, row.judge) for row in merged.rows} == {("a", "owner/model"), ("b", "owner/model")}


def test_a_condition_that_one_run_lacks_is_noted(tmp_path):
    known = stored(tmp_path / "ran", run_of({"a": [1]}, conditions={"decoding": {"temperature": 1}}))
    merged = load(known, stored(tmp_path / "scored", run_of({"b": [1]})))
    assert merged.run.notes == ["scored does not record its decoding, which may differ."]


def test_a_task_with_its_own_judge_is_not_mixed_with_the_same_task_under_the_usual_one(merged):
    usual = run_of({"a": [1]}, conditions={"judge": 1})
    own = run_of(
        {"b": [1]}, conditions={"judge": 1, "judge of everyday": 2}, task_judges={"everyday": "strict"}
    )
    assert Results(own).rows[0].judge == "strict"
    with pytest.raises(SteerboardError, match=r"judge of everyday.*never mixes judges"):
        merged(usual, own, force=True)


def test_goals_are_never_mixed(merged):
    run = run_of({"a": [1]})
    other = replace(run, samples=[replace(sample, goal="suppress") for sample in run.samples])
    with pytest.raises(SteerboardError, match=r"concept bees\.goal: a has 'add', and b has 'suppress'"):
        merged(run, other, force=True)


def test_a_model_or_concept_that_one_run_alone_has_is_no_difference(merged):
    def run(model, concept, dtype):
        conditions = {f"model {model}": {"dtype": dtype}, f"concept {concept}": {"goal": "add"}}
        return full_run(models=[model], concepts=[concept], instructions=2, conditions=conditions)

    assert merged(run("small", "bees", "float32"), run("large", "jazz", "bfloat16")).run.notes == []


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("revision", lambda model, concept: model.update(revision="other")),
        ("dtype", lambda model, concept: model.update(dtype="bfloat16")),
        ("adapter", lambda model, concept: model["source"].append("owner/lora")),
        ("rubric", lambda model, concept: concept.update(rubric="Rate it.")),
    ],
)
def test_a_run_that_records_no_such_condition_is_compared_by_its_provenance(merged, name, change):
    old = load(RELEASED).run
    ((title, pinned),) = old.provenance["models"].items()
    recorded = {f"model {title}": {"revision": pinned["revision"]}, "concept the ocean": {"kind": "thing"}}
    new = replace(copy.deepcopy(old), conditions=old.conditions | recorded)
    assert merged(old, new).run.notes == old.notes
    change(new.provenance["models"][title], new.provenance["config"]["concepts"][0])
    with pytest.raises(SteerboardError, match=rf"differ in (model|concept) .*\.{name}: "):
        merged(old, new)


def with_config(run, seed, **methods):
    return replace(run, provenance={"config": {"seed": seed, "methods": methods}})


def gains(results):
    return {row.method: row.difference for row in results.rows if row.metric == "harmonic"}


def test_gains_are_paired_within_a_seed(merged):
    first = with_config(full_run(methods={"baseline": 0.05, "prompt": 0.6}), seed=0)
    second = with_config(full_run(methods={"baseline": 0.3, "diffmean": 0.6}, seed=1), seed=1)
    both = merged(first, second)
    assert gains(both) == pytest.approx(gains(Results(first)) | gains(Results(second)))
    assert [row.n for row in both.rows if row.metric == "harmonic"] == [80, 40, 40]


@pytest.mark.parametrize(("config", "strength"), [({}, [0.35, 0.5]), ({"layer": 3}, 0.35)])
def test_one_config_under_two_seeds_is_one_row_and_another_config_is_not(merged, config, strength):
    other = full_run(seed=1)
    other.settings["tiny"]["diffmean"]["bees"]["strength"] = 0.5
    run = merged(with_config(RUN, 0, diffmean={}), with_config(other, 1, diffmean=config)).run
    assert run.settings["tiny"]["diffmean"]["bees"] == {"strength": strength, "absolute_strength": 51.8}
    assert ("diffmean (b)" in run.settings["tiny"]) == bool(config)
    assert len(run.trials) == 2 * len(RUN.trials)


def test_curves_headlines_and_being_unfinished_are_kept(merged):
    other = curve_run(unfinished=True, headlines={"everyday": "concept"})
    run = merged(run_of({"mine": [1]}), other).run
    assert (run.curves, run.headlines, run.unfinished) == (other.curves, other.headlines, True)
