import json
from collections import Counter
from statistics import fmean, harmonic_mean

import numpy as np
import pytest
from judges.mock_judge import completion, serving
from tiny import SIZES, save_tiny

import harness
from harness.config import resources
from harness.config.source import Source
from harness.methods.base import method
from harness.runner.check import check_plan
from harness.runner.plan import read_plan

STUDIES = resources.BUILTIN / "studies"
TRAINED = ("loreft", "lora", "reft_r1", "ssv")
DETECTING = {"reft_r1", "diffmean", "sae", "sae_auroc", "lat", "pca", "probe", "ssv"}
BASELINES = {"judge_prompt", "bag_of_words", "integrated_gradients", "input_x_gradient"}
FEATURES = 32


def save_concepts(folder, count):
    import pandas

    def rows(number, category, words):
        shared = {"concept_id": number, "output_concept": f"topic {number}", "concept_genre": "text"}
        return [
            shared | {"category": category, "input": "Why?", "output": f"{w} {number} it is"} for w in words
        ]

    folder.mkdir()
    training = rows(-1, "negative", ["No", "Never"])
    training += [row for n in range(count) for row in rows(n, "positive", ["Tea", "Green tea"])]
    held_out = [
        row | {"sae_id": n}
        for n in range(count)
        for row in rows(n, "positive", ["Hot tea"]) + rows(n, "negative", ["Not"])
    ]
    pandas.DataFrame(training).to_parquet(folder / "train_data.parquet")
    pandas.DataFrame(held_out).to_parquet(folder / "latent_eval_data.parquet")
    return str(folder)


def save_gemma_scope(folder):
    weights = np.random.default_rng(0).normal(size=(SIZES["hidden_size"], 8 * FEATURES)).astype("float32")
    zeros = {name: np.zeros(8 * FEATURES, "float32") for name in ("b_enc", "threshold")}
    folder.mkdir()
    np.savez(folder / "params.npz", W_enc=weights, W_dec=weights.T, b_dec=0 * weights[:, 0], **zeros)
    return str(folder)


def reply(body):
    """Ratings that vary with the text, or a prompt."""
    return completion(f"Rating: [[{len(body['messages'][-1]['content']) % 3}]]")


def merit(trial):
    """The score, then the balance of the mean ratings, then the smaller factor."""
    balance = harmonic_mean([fmean(trial.scores[name]) for name in ("concept", "instruction", "fluency")])
    return round(sum(trial.scores["harmonic"]), 9), round(balance, 9), -trial.settings["strength"]


@pytest.fixture(scope="module")
def swapped(tmp_path_factory):
    """The published study, with a tiny Gemma 2, a made-up concept set and SAE, and a judge on loopback."""
    folder = tmp_path_factory.mktemp("axbench")
    config = Source.read(STUDIES / "axbench.yaml").data
    gemma = str(save_tiny(folder / "gemma", "gemma2", sliding_window=512))
    concepts, sae = save_concepts(folder / "concepts", 8), save_gemma_scope(folder / "sae")
    for number, model in enumerate(config["models"]):
        model.update(name=gemma, dtype="float32", layer=1 + number % 2, concepts={"axbench": concepts})
    for name, options in config["methods"].items():
        options |= {"epochs": 1} if name in TRAINED else {}
        for key, value in (("layers", [1, 2]), ("sae", sae)):
            if key in options:
                options[key] = {"by_model": dict.fromkeys(options[key]["by_model"], value)}
    (folder / "asked.txt").write_text("\n".join(f"Say {number}" for number in range(40)))
    config["tasks"]["axbench"] = {
        "data": str(folder / "asked.txt"),
        "generation": {"max_new_tokens": 1},
        "metrics": [],
    }
    with serving(reply) as server:
        endpoint = {"url": server.url, "model": "m"}
        yield folder, config | {"judge": endpoint, "writer": endpoint}


def test_the_published_study_plans_14_factors_on_5_instructions(swapped):
    lines = check_plan(read_plan(Source(swapped[1])))
    assert len(lines) == 4 * 15
    for line in lines:
        assert line.tune_answers == (8 * 14 * 5 if line.row.name in DETECTING else 0)
        assert line.eval_answers == (0 if line.row.name in BASELINES else 8 * 5)


def test_every_published_row_runs_on_gemma_2(swapped):
    folder, config = swapped
    model = config["models"][2]
    config = config | {
        "models": [model | {"concepts": model["concepts"] | {"limit": 1}}],
        "tune": {"limit": 1},
    }
    run = harness.run(config, folder / "rows").run
    assert not run.failures
    assert {s.method for s in run.samples if s.task == "axbench"} == config["methods"].keys() - BASELINES
    assert {s.method for s in run.samples if s.task == "detection"} == DETECTING | BASELINES
    assert run.settings["9B L20"]["sae"]["topic 0"]["feature"] == 0


def test_the_protocol_gives_the_published_tables_shape(swapped):
    folder, config = swapped
    methods = {name: config["methods"][name] for name in ("llm_prompt", "diffmean")}
    results = harness.run(config | {"models": config["models"][:2], "methods": methods}, folder / "table")
    run = results.run
    assert run.generalize == "concepts"
    assert Counter(len(trial.instructions) for trial in run.trials) == {5: 2 * 8 * 14}
    tuned_on = {text for trial in run.trials for text in trial.instructions}
    assert tuned_on.isdisjoint(sample.instruction for sample in run.samples)
    for concept, used in run.settings["2B L20"]["diffmean"].items():
        trials = [t for t in run.trials if (t.model, t.concept) == ("2B L20", concept)]
        best = max(trials, key=merit)
        [peak, *_] = sorted(
            (
                s.scores["detection_score"]
                for s in run.samples
                if (s.model, s.task, s.concept) == ("2B L20", "detection", concept)
            ),
            reverse=True,
        )
        assert (used["layer"], used["strength"]) == (2, best.settings["strength"])
        assert peak <= 0 or used["absolute_strength"] == pytest.approx(used["strength"] * peak)
    results.select(reference="llm_prompt").save(folder / "against")
    stored = json.loads((folder / "against" / "leaderboard.json").read_text())
    rows = stored["rows"] + stored["averages"]
    cells = {row["model"]: row for row in rows if (row["method"], row["metric"]) == ("diffmean", "harmonic")}
    assert list(cells) == ["2B L10", "2B L20", "Average"]
    assert cells["Average"]["mean"] == pytest.approx((cells["2B L10"]["mean"] + cells["2B L20"]["mean"]) / 2)
    assert all(c["win_rate_low"] <= c["win_rate"] <= c["win_rate_high"] for c in cells.values())


def test_sft_runs_on_the_small_model_and_20_concepts(swapped):
    config = Source.read(STUDIES / "axbench-sft.yaml").data
    assert {(m["name"], m["concepts"]["limit"]) for m in config["models"]} == {("google/gemma-2-2b-it", 20)}
    assert "sft" not in swapped[1]["methods"]
    assert method.find("sft")(**config["methods"]["sft"]).epochs == 8


def test_the_small_study_holds_every_published_row(shared_data):
    plan = read_plan(Source.read(STUDIES / "axbench-small.yaml"))
    published = Source.read(STUDIES / "axbench.yaml").data["methods"]
    assert {line.row.name for line in check_plan(plan)} >= {*published, "sft", "reps", "psr"}
    assert plan.generalize == "concepts"
