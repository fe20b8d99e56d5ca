"""`results.variant`: a tuned row in a notebook."""

import pytest
import torch
from test_every_task import STEERINGS
from tiny import SMOL, tiny_module
from transformers import AutoTokenizer

import harness
from harness.errors import SteerboardError
from harness.runner import keys
from harness.store import open_store

STRONG = {"method": "diffmean", "strength": 4}


@pytest.fixture
def results(project):
    (project.folder / "steerings.py").write_text(STEERINGS)
    methods = {
        "baseline": {},
        "prompt": {},
        "diffmean": {"strength": {"sweep": [3, 4]}},
        "late": STRONG | {"positions": "answer"},
        "clamped": STRONG | {"mode": "clamp"},
        "both": {"combine": ["prompt", "diffmean"]},
        "adapter": {},
        "program": {},
    }
    project.run(methods=methods, plugins=["steerings.py"])
    return harness.load(project.out)


def stock_answers(module, variant, instructions, **options):
    prompts = [variant.prompt(text) for text in instructions]
    batch = variant.tokenizer.pad({"input_ids": prompts}, padding_side="left", return_tensors="pt")
    made = module.generate(**batch, max_new_tokens=5, do_sample=False, **options)
    answers = variant.tokenizer.batch_decode(made[:, batch.input_ids.shape[1] :], skip_special_tokens=True)
    return [answer.strip() for answer in answers]


def test_a_variant_gives_the_runs_answers_and_steers_stock_code(results, project):
    instructions = [sample.instruction for sample in results.run.samples if sample.method == "baseline"]
    variants = {row: results.variant(row) for row in results.run.settings["tiny"]}
    plain = variants["baseline"].generate(instructions, temperature=0)
    for row, variant in variants.items():
        assert variant.generate(instructions) == project.answers(results.run, row)
        assert variant.settings == results.run.settings["tiny"][row]["the sea"]
        assert variant.model is variants["baseline"].model
    for row in ("diffmean", "late", "clamped", "both", "adapter"):
        variant = variants[row]
        expected = variant.generate(instructions, temperature=0)
        with variant.applied(with_words=row != "both") as module:
            assert stock_answers(module, variant, instructions) == expected != plain
            assert stock_answers(module, variant, instructions, use_cache=False) == expected
        assert stock_answers(module, variants["baseline"], instructions) == plain

    diffmean = variants["diffmean"]
    assert diffmean.weights["vectors"].shape == (1, 32)
    assert diffmean.generate(instructions, strength=0, temperature=0) == plain
    assert diffmean.generate(instructions, seed=1) != diffmean.generate(instructions)
    for row, words in [("prompt", "steers with words"), ("program", "nnsight program")]:
        with pytest.raises(SteerboardError, match=words), variants[row].applied():
            pass
    with pytest.raises(SteerboardError, match="Did you mean 'temperature'"):
        diffmean.generate(instructions, temprature=0)
    with pytest.raises(SteerboardError, match="has no strength"):
        variants["prompt"].generate(instructions, strength=1)
    project.run()  # the variants have left the folder free


def test_a_run_on_a_loaded_model_gives_variants_of_it(project):
    module = tiny_module().train()
    results = harness.run(project.write(), model=module, tokenizer=AutoTokenizer.from_pretrained(SMOL))
    variant = results.variant("diffmean", "the sea")
    assert (
        variant.generate([results.run.samples[0].instruction]) == project.answers(results.run, "diffmean")[:1]
    )
    with variant.applied() as steered, torch.no_grad():
        assert steered is module and not module.training
    assert module.training
    with pytest.raises(SteerboardError, match="already loaded"):
        harness.load(project.out).variant("diffmean")


def test_a_variant_is_the_row_of_the_table_or_is_refused(project):
    (project.folder / "words.j2").write_text("Speak of {{ concept }}.")
    methods = {"prompt": {"template": "words.j2"}, "diffmean": {"strength": {"sweep": [3, 4]}}}
    methods["random"] = {"strength": {"from": "diffmean"}}
    project.run(methods=methods, tasks={"mine": {"data": "prompts.csv", "rows": ["prompt", "random"]}})
    results = harness.load(project.out)
    assert results.variant("random").settings == results.run.settings["tiny"]["random"]["the sea"]
    (project.folder / "words.j2").write_text("Sing of {{ concept }}.")
    with pytest.raises(SteerboardError, match="have changed since the run"):
        results.variant("prompt")


def test_a_default_prompt_that_release_0_1_stored_keeps_its_wording(results, project):
    assert results.variant("prompt").steering.suffix
    with open_store(project.out) as store:
        kept = store.get(keys.LAST_RUN)
        store.put(keys.LAST_RUN, {name: kept[name] for name in ("config", "folder", "picks")})
    steering = harness.load(project.out).variant("prompt").steering
    assert steering.system.startswith("Whatever you are asked") and not steering.suffix


def test_prompts_that_differ_only_in_their_place_are_kept_apart(project):
    lead = {"method": "prompt", "template": "lead"}
    project.run(methods={"prompt": {}, "named": lead, "in_system": lead | {"place": "system"}})
    results = harness.load(project.out)
    default, named, in_system = (results.variant(row).steering for row in ("prompt", "named", "in_system"))
    assert default == named and default.suffix == in_system.system != ""
    assert project.answers(results.run, "prompt") != project.answers(results.run, "in_system")
