"""The methods that rest on memories and contrasts, and the guide's example."""

import re
from pathlib import Path

import pytest
import torch
from tiny import save_tiny

import harness
from harness.engine.request import Continuation, steered_jobs
from harness.errors import SteerboardError
from harness.steering import Steering

GUIDE = Path(__file__).parents[2] / "docs" / "engine.md"
WHEN, UNLESS = ["soup soup soup", "soup soup", "hot soup soup"], ["car car car", "car car", "red car car"]
ASKED = ["soup soup soup soup", "car car car car"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("methods")
    (folder / "budget.py").write_text(re.search(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1])
    (folder / "asked.txt").write_text("\n".join(ASKED))
    config = {
        "model": {"name": str(save_tiny(folder / "model")), "dtype": "float32"},  # bfloat16 breaks ties
        "judge": "none",
        "plugins": [str(folder / "budget.py")],
        "concepts": ["owls"],
        "generation": {"max_new_tokens": 8, "temperature": 0},
        "methods": {
            "baseline": {},
            "prompt": {},
            "diffmean": {"strength": 2},
            "cast": {"strength": 2, "when": WHEN, "unless": UNLESS},
            "budget": {"strength": 2, "budget": 0.2},
            "rich": {"method": "budget", "strength": 2, "budget": 1000},
            "contrastive": {"strength": 3},
            "zero": {"method": "contrastive", "strength": 0},
        },
        "tasks": {"own": {"data": str(folder / "asked.txt"), "tune_fraction": 0, "metrics": ["rep3"]}},
    }
    return harness.run(config, folder / "out")


def said(results, row):
    found = {sample.instruction: sample.answer for sample in results.run.samples if sample.method == row}
    return [found[instruction] for instruction in ASKED]


def test_cast_steers_only_the_prompts_that_meet_its_condition(results):
    plain, steered = said(results, "baseline"), said(results, "diffmean")
    assert said(results, "cast") == [steered[0], plain[1]]
    assert plain[0] != steered[0] and plain[1] != steered[1]


def test_the_guides_example_stops_pushing(results):
    assert said(results, "rich") == said(results, "diffmean") != said(results, "budget")


def test_contrastive_decoding_is_transformers_guidance(results):
    assert said(results, "zero") == said(results, "prompt") != said(results, "contrastive")
    variant = results.variant("contrastive")
    prompted, plain = (torch.tensor([one.prompt(ASKED[0])]) for one in (variant, variant.unsteered()))
    output = variant.model.module.generate(
        prompted, guidance_scale=4.0, negative_prompt_ids=plain, max_new_tokens=8, do_sample=False
    )
    assert said(results, "contrastive")[0] == variant.tokenizer.decode(output[0, prompted.shape[1] :]).strip()


def test_a_memory_works_under_padded_generate(results):
    variant = results.variant("cast")
    asked = [ASKED[0], "car car car car car car"]
    prompts = {"input_ids": [variant.prompt(text) for text in asked]}
    batch = variant.tokenizer.pad(prompts, padding_side="left", return_tensors="pt")
    with variant.applied() as module:
        output = module.generate(**batch, max_new_tokens=8, do_sample=False)[:, -8:]
    assert [text.strip() for text in variant.tokenizer.batch_decode(output)] == variant.generate(asked)


def test_a_text_that_the_words_split_differently_is_not_contrasted():
    with pytest.raises(SteerboardError, match="cannot be contrasted"):
        steered_jobs(Steering("Hi.", contrast=1), lambda words: [Continuation((5,), (6, len(words.system)))])
