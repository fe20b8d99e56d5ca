"""The judges' speed, and the local judge's concept rating on AxBench's rows.

python -m bench.judges [--axbench FOLDER]
"""

import argparse
import time
from multiprocessing import Pipe, Process
from pathlib import Path

import numpy as np

from harness.config.source import Source
from harness.judges import load_judge
from harness.judges.checking import read_labelled
from harness.records import Answer, Concept
from tests.judges.mock_judge import completion, serving

CONCURRENCY, DELAY, REQUESTS = 64, 0.2, 3200
ANSWERS, TOKENS = 200, 100
PEER = "HuggingFaceTB/SmolLM2-135M-Instruct"


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def serve(pipe):
    """In a process of its own, as a real server is."""
    with serving(lambda body: completion("Rating: [[1]]"), DELAY) as server:
        pipe.send(server.url)
        pipe.recv()
        pipe.send(server.peak)


def endpoint_rate():
    answers = [Answer(Concept("owls"), "Count.", f"{n} " * TOKENS) for n in range(REQUESTS)]
    pipe, other_end = Pipe()
    Process(target=serve, args=[other_end], daemon=True).start()
    scorer = load_judge(Source({"url": pipe.recv(), "model": "mock"})).scorers[0]
    scorer.prepare()
    rate = REQUESTS / seconds(list, scorer.score(answers))
    scorer.close()
    pipe.send("done")
    print(
        f"endpoint: {rate:.0f} requests/s, {rate * DELAY / CONCURRENCY:.0%} of ideal, {pipe.recv()} in flight"
    )


def local_speed():
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, peer = (
        AutoTokenizer.from_pretrained(PEER),
        AutoModelForCausalLM.from_pretrained(PEER, dtype="float32"),
    )
    folder = Path(__file__).parents[1] / "calibration"
    real = [answer for name in ("held_out", "fit") for answer in read_labelled(folder / f"{name}.jsonl")[0]]
    long = [
        (answer, ids[:TOKENS])
        for answer in real
        if len(ids := tokenizer.encode(answer.text)) >= 0.95 * TOKENS
    ]
    answers = [
        Answer(answer.concept, answer.instruction, tokenizer.decode(ids)) for answer, ids in long[:ANSWERS]
    ]
    scorers = load_judge(Source("local")).scorers
    for scorer in scorers:  # a run reads each concept and instruction once, however many answers they have
        list(scorer.score([Answer(answer.concept, answer.instruction, "Warm up.") for answer in answers]))
    ours = sum(seconds(list, scorer.score(answers)) for scorer in scorers) / len(answers)
    with torch.inference_mode():
        theirs = min(seconds(peer, torch.tensor([ids])) for _, ids in long[:5])
    length = np.mean([len(ids) for _, ids in long[:ANSWERS]])
    print(f"local: {1000 * ours:.0f} ms for the three ratings of a {length:.0f}-token answer, ", end="")
    print(f"{ours / theirs:.2f} of a forward pass of {PEER} ({torch.get_num_threads()} threads)")


def axbench_concepts(folder):
    import pandas as pd
    from sklearn.metrics import roc_auc_score

    rows = pd.read_parquet(folder / "latent_eval_data.parquet").query("category != 'hard negative'")
    answers = [Answer(Concept(row.output_concept), row.input, row.output) for row in rows.itertuples()]
    scores = dict(load_judge(Source("local")).scorers[0].score(answers))
    rows["rating"] = [scores[index].value for index in range(len(rows))]
    print(pd.crosstab(rows.category, rows.rating))
    areas = {
        name: roc_auc_score(own.category == "positive", own.rating)
        for name, own in rows.groupby("output_concept")
    }
    for name, area in areas.items():
        print(f"{area:.2f}  {name}")
    print(f"{np.mean(list(areas.values())):.2f}  mean area under the ROC curve")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--axbench", type=Path, help="a folder with latent_eval_data.parquet")
    if folder := parser.parse_args().axbench:
        axbench_concepts(folder)
    else:
        endpoint_rate()
        local_speed()
