"""lm-eval tasks as columns, against lm-eval's own `steered` model: one vector at five strengths.

Both sides have the model loaded, and are timed from finding the task to having its scores.

    python -m bench.lm_eval_columns [KIND ...]
"""

import json
import random
import sys
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from time import perf_counter

import torch
from lm_eval import evaluate
from lm_eval.models.hf_steered import SteeredModel
from lm_eval.tasks import TaskManager

from harness.config.resources import BUILTIN
from harness.config.source import Source
from harness.engine.request import Continuation
from harness.runner.fit import Fitter
from harness.runner.models import LazyModel
from harness.runner.plan import read_plan
from harness.runner.samples import evaluate_rows
from harness.runner.tune import tune
from harness.store import open_store

MODEL, LAYER, STRENGTHS = "HuggingFaceTB/SmolLM2-135M-Instruct", 13, (10, 20, 30, 40, 50)
QUESTION = "Question: {{question}}\n"
LISTED = "{% for choice in choices %}{{'ABCD'[loop.index0]}}. {{choice}}\n{% endfor %}"
CHOICE = {"output_type": "multiple_choice", "doc_to_target": "label", "metric": "brier_score"}
KINDS = {  # shaped like ARC, MMLU, WikiText and TriviaQA
    "phrases": {**CHOICE, "doc_to_text": QUESTION + "Answer:", "doc_to_choice": "choices", "size": 16},
    "letters": {
        **CHOICE,
        "doc_to_text": QUESTION + LISTED + "Answer:",
        "doc_to_choice": list("ABCD"),
        "size": 16,
    },
    "perplexity": {
        "output_type": "loglikelihood_rolling",
        "doc_to_text": "",
        "doc_to_target": "passage",
        "metric": "bits_per_byte",
        "size": 8,
    },
    "generation": {
        "output_type": "generate_until",
        "doc_to_text": QUESTION + "Answer:",
        "doc_to_target": "passage",
        "generation_kwargs": {"until": ["\n", "."], "max_gen_toks": 24, "do_sample": False},
        "metric": "exact_match",
        "size": 16,
    },
}


def write_task(folder, name, metric, size, **settings):
    questions = (BUILTIN / "tasks" / "everyday.txt").read_text().splitlines()
    words, draw = (BUILTIN / "tasks" / "corpus.txt").read_text().split(), random.Random(0)

    def text(count):
        start = draw.randrange(len(words) - count)
        return " ".join(words[start : start + count])

    documents = [
        {"question": question, "choices": [text(4) for _ in range(4)], "label": 0, "passage": text(70)}
        for question in draw.sample(questions, size)
    ]
    (data := folder / f"{name}.json").write_text(json.dumps(documents))
    files = {"data_files": {"test": str(data)}, "cache_dir": str(folder / "cache")}
    task = {"task": name, "dataset_path": "json", "dataset_kwargs": files, "test_split": "test"}
    (folder / f"{name}.yaml").write_text(json.dumps(task | settings | {"metric_list": [{"metric": metric}]}))
    TaskManager(include_path=folder, include_defaults=False).load(name)  # fills the data cache for both sides


def theirs(model, folder, name, direction):
    for strength in STRENGTHS:
        model.hook_to_steer[f"layers.{LAYER}"].keywords["vector"] = strength * direction
        tasks = TaskManager(include_path=folder, include_defaults=False).load(name)
        yield evaluate(model, tasks, bootstrap_iters=0)


def compare(name, plan, fitter, recipes, model, folder, direction):
    start = perf_counter()
    results = evaluate_rows(replace(plan, tasks={name: plan.tasks[name]}), fitter, recipes)
    samples = [sample for result in results for sample in result.samples(MODEL)]
    middle = perf_counter()
    results = list(theirs(model, folder, name, direction))
    ours, peer, metric = middle - start, perf_counter() - middle, KINDS[name]["metric"]
    means = [fmean(s.scores[metric] for s in samples if s.method == recipe.row) for recipe in recipes]
    gap = max(
        abs(mean - r["results"][name][f"{metric},none"]) for mean, r in zip(means, results, strict=True)
    )
    check = f"{metric} differs by at most {gap:.0e}"
    if name == "generation":
        texts = [sample["resps"][0][0] for result in results for sample in result["samples"][name]]
        equal = sum(sample.answer == text for sample, text in zip(samples, texts, strict=True))
        check = f"{equal}/{len(texts)} equal answers"
    print(
        f"{name:<11} {ours / peer:.2f} of the time | {ours:.1f} s, lm-eval {peer:.1f} s | {check}", flush=True
    )


def main(names, folder):
    direction = torch.nn.functional.normalize(torch.randn(576, generator=torch.manual_seed(0)), dim=0)
    torch.save({f"layers.{LAYER}": {"steering_vector": direction, "action": "add"}}, folder / "steer.pt")
    for name in names:
        write_task(folder, name, **KINDS[name])
    row = {"method": "vector", "file": str(folder / "steer.pt"), "unit": "absolute"}
    config = {
        "model": {"name": MODEL, "dtype": "float32", "device": "cpu"},
        "judge": "none",
        "concepts": ["noise"],
        "methods": {f"at {strength}": row | {"strength": strength} for strength in STRENGTHS},
        "tasks": {name: {"lm_eval": name, "include_path": str(folder)} for name in names},
    }
    plan = read_plan(Source(config))
    model = SteeredModel(MODEL, str(folder / "steer.pt"), "cpu", dtype="float32", batch_size=16)
    with open_store(folder / "out") as store:
        fitter = Fitter(LazyModel(plan.subjects[0].spec, plan.config, store))
        recipes = [tuned.recipe for tuned in tune(plan, fitter, plan.subjects[0].concepts, seed=0)]
        list(
            fitter.model.backend.likelihoods([Continuation((1, 2), (3,))])
        )  # each side's first pass is left out
        model._model_call(torch.tensor([[1, 2]]))
        for name in names:
            compare(name, plan, fitter, recipes, model, folder, direction)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(sys.argv[1:] or list(KINDS), Path(scratch))
