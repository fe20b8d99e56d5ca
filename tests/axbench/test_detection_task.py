import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from judges.mock_judge import completion, serving
from sklearn.metrics import f1_score, roc_auc_score

from harness.errors import SteerboardError
from harness.model import loading
from harness.model import model as model_module
from harness.runner.reopen import open_row
from harness.tasks.detection import best_threshold

DETECTORS = ["diffmean", "pca", "lat", "probe", "bag_of_words", "input_x_gradient", "integrated_gradients"]
SCRIPTED = """
from harness.methods.base import Method, method

@method("scripted")
class Scripted(Method):
    def detect(self, model, concept, weights, examples):
        return [one.label + 10 * (one in concept.held_out) for one in examples]
"""


def column(results, method, name):
    return [sample.scores[f"detection_{name}"] for sample in results.run.samples if sample.method == method]


def test_every_detector_gets_auroc_and_f1_and_a_second_run_loads_no_model(run, tmp_path, monkeypatch):
    methods = {"baseline": {}} | {name: {"strength": 1} for name in DETECTORS[:4]}
    methods |= {name: {} for name in DETECTORS[4:]}
    tasks = {
        "everyday": {"limit": 1, "metrics": ["rep3"], "generation": {"max_new_tokens": 2}},
        "detection": {},
    }
    results = run(methods=methods, tasks=tasks)
    rows = json.loads((tmp_path / "out" / "leaderboard.json").read_text())["rows"]
    found = {(row["method"], row["metric"]): row for row in rows if row["task"] == "detection"}
    assert not results.run.failures and len(found) == 2 * len(DETECTORS)
    for name in DETECTORS:
        label, score, predicted = (
            [
                s.scores[f"detection_{key}"]
                for s in results.run.samples
                if (s.method, s.task) == (name, "detection")
            ]
            for key in ("label", "score", "predicted")
        )
        assert label == [1, 1, 0, 0]
        assert found[name, "auroc"]["mean"] == pytest.approx(roc_auc_score(label, score))
        assert found[name, "f1"]["mean"] == pytest.approx(f1_score(label, predicted))
        assert found[name, "auroc"]["low"] < found[name, "auroc"]["high"]
    assert found["bag_of_words", "auroc"]["mean"] == 1
    monkeypatch.delattr(loading, "load_model")
    assert run(methods=methods, tasks=tasks).run.samples == results.run.samples


def test_each_text_is_read_once_for_all_rows_and_layers(run, monkeypatch):
    read, capture = [], model_module.capture

    def counted(module, sequences, places):
        read.extend(sequences)
        return capture(module, sequences, places)

    monkeypatch.setattr(model_module, "capture", counted)
    run(methods={"diffmean": {}, "pca": {"layer": 0}, "lat": {}, "probe": {"layer": 2}})
    assert len(read) == len(set(read)) == 10


def test_the_threshold_comes_from_the_training_texts(run, tmp_path):
    (tmp_path / "scripted.py").write_text(SCRIPTED)
    results = run(plugins=[str(tmp_path / "scripted.py")], methods={"scripted": {}})
    assert column(results, "scripted", "score") == [11, 11, 10, 10]
    assert column(results, "scripted", "predicted") == [1, 1, 1, 1]


@given(st.lists(st.tuples(st.integers(-3, 3), st.integers(0, 1)), max_size=12))
def test_no_cut_beats_the_threshold(scored):
    scored.append((0, 1))

    def f1(cut):
        hits = sum(label for score, label in scored if score > cut)
        return 2 * hits / sum(label + (score > cut) for score, label in scored)

    assert f1(best_threshold(scored)) == max(map(f1, [-math.inf, *range(-3, 4)]))


def test_hard_negatives_count_on_request(run):
    assert column(run(), "diffmean", "label") == [1, 1, 0, 0]
    assert column(run(tasks={"detection": {"hard_negatives": True}}), "diffmean", "label") == [1, 1, 0, 0, 0]


def test_a_concept_with_nothing_held_out_is_a_config_error(run):
    with pytest.raises(SteerboardError, match=r"tasks\.detection: 'tea' has no held-out texts"):
        run(concepts=["tea"])


def test_the_judge_detects_and_its_failures_are_unscored_and_tried_again(run, tmp_path):
    broken = {"We sail the sea"}

    def reply(body):
        text = body["messages"][-1]["content"].rpartition("<text>")[2].partition("</text>")[0].strip()
        return (
            completion("", "length") if text in broken else completion(f"Rating: [[{2 * ('sea' in text)}]]")
        )

    with serving(reply) as server:
        changes = {
            "judge": {"url": server.url, "model": "m"},
            "methods": {"judge_prompt": {}, "diffmean": {}},
        }
        assert column(run(**changes), "judge_prompt", "score") == [None, 2, 0, 0]
        broken.clear()
        server.bodies.clear()
        assert column(run(**changes), "judge_prompt", "predicted") == [1, 1, 0, 0]
        assert len(server.bodies) == 1
    with open_row(tmp_path / "out", "diffmean") as (_, _, recipe):  # with no judge
        assert recipe.row == "diffmean"


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "`none` is not one"), ({"judge": "locl"}, "judge: there is no judge 'locl'")],
)
def test_the_judge_row_needs_a_judge(run, options, message):
    with pytest.raises(SteerboardError, match=message):
        run(methods={"judge_prompt": options})
