"""The two study files themselves, with tiny models and budgets swapped in."""

import sys
import zlib
from pathlib import Path

import pytest
import yaml
from checkpoints import save_sae
from tiny import save_tiny

import harness
from harness.api import read_source
from harness.runner.check import check_plan
from harness.runner.plan import read_plan

sys.path.append(str(Path(__file__).parents[1] / "judges"))
from mock_judge import completion, serving

STUDIES = Path(__file__).parents[2] / "studies"
HUB_SAES = "andyrdt/saes-llama-3.1-8b-instruct"
NARROW = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_key_value_heads": 1}
SIX_ROWS = ["prompt", "add", "clamp", "clamp-cool", "two-features", "eight-features"]


def verdict(body):
    return completion(f"Rating: [[{zlib.crc32(repr(body['messages']).encode()) % 3}]]", reasoning="Because.")


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    for layer in (11, 15, 19, 23):
        save_sae(folder / "saes", "dictionary_learning", layer, width=8, size=131072)
    (folder / "prompts.csv").write_text("instruction\nHi.\nCount.\nName a fruit.\nSing.\n")
    config = yaml.safe_load((STUDIES / "eiffel-tower-llama.yaml").read_text().replace(HUB_SAES, "saes"))
    config["model"] = {
        "name": str(save_tiny(folder / "tiny", num_hidden_layers=32, **NARROW)),
        "dtype": "float32",
    }
    config["tasks"]["alpaca_eval"]["data"] = "prompts.csv"
    config["generation"]["max_new_tokens"], config["tune"]["generation"]["max_new_tokens"] = 4, 3
    for row in ("two-features", "eight-features"):
        config["methods"][row]["strength"]["optimize"] |= {"steps": 12, "starts": 8}
    with serving(verdict) as server:
        config["judge"] = {"url": server.url, "model": "openai/gpt-oss-120b"}
        (folder / "study.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        results = harness.run(folder / "study.yaml")
    assert not results.run.failures
    return results


def test_the_published_rows_are_ranked(llama):
    ranked = {row.method: row.rank for row in llama.rows if row.metric == "harmonic"}
    assert set(ranked) == {"baseline", *SIX_ROWS}
    assert all(ranked.values())
    assert {row.metric for row in llama.rows} >= {"concept", "fluency", "surprise", "rep3", "keyword"}


def test_they_steer_the_published_features(llama):
    [rows] = llama.run.settings.values()
    add, clamp, cool, two, eight = (rows[name]["the Eiffel Tower"] for name in SIX_ROWS[1:])
    assert (add["layer"], add["feature"]) == (15, 21576)
    assert add["absolute_strength"] == clamp["absolute_strength"] == cool["absolute_strength"]
    assert add["absolute_strength"] == pytest.approx(15 * add["strength"])
    assert (two["layer"], two["feature"]) == ([15, 19], [21576, 93])
    assert eight["layer"] == [11, 11, 11, 15, 19, 23, 23, 23]
    assert eight["absolute_strength"] == pytest.approx(
        [layer * strength for layer, strength in zip(eight["layer"], eight["strength"], strict=True)]
    )
    assert len(set(eight["strength"])) > 1
    assert all(row["generation.repetition_penalty"] == 1.1 for row in (cool, two, eight))


def test_the_sweep_and_the_analyses_are_there(llama):
    sections = {section.name: section for section in llama.run.sections}
    assert [row[1] for row in sections["curves-add"].rows] == pytest.approx(
        [i / 30 for i in range(31)], abs=1e-4
    )
    assert len(sections["curves-add"].panels) == 8
    assert len(sections["norms"].rows) == 32
    assert {"correlations", "optimizer-two-features", "optimizer-eight-features"} <= sections.keys()
    assert {row[-1].split()[0] for row in sections["failures-instructions"].rows} == {"Because."}


def test_the_small_study_is_valid_and_small():
    lines = check_plan(read_plan(read_source(STUDIES / "eiffel-small.yaml")))
    rows = {line.row.name: line.examples[0].methods[0] for line in lines}
    assert rows.keys() > set(SIX_ROWS)
    assert [len(rows[name].places()) for name in SIX_ROWS[-3:]] == [1, 2, 8]
    assert [rows[name].positions for name in ("prompt-only", "answer-only")] == ["prompt", "answer"]
    assert rows["periodic"].positions.every > 1
    assert rows["insist-cool"].template != rows["fond-cool"].template
    assert sum(line.tune_answers + line.eval_answers for line in lines) < 2500
