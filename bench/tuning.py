"""A tuned and judged leaderboard at Steerboard's defaults, against `generate` with AxBench's sweep.

Both sides fit, judge and report with the same code. They differ in who generates, and in how a strength is
chosen. Their picks, and those of `search`, are then compared on the eval split.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import harness
from bench import peers
from bench.cases import Case
from bench.worker import measure
from harness.config.source import Source
from harness.runner.models import LazyModel
from harness.stats import interval
from harness.tasks.reading import read_task

FACTORS = [0.2, 0.4, 0.6, 0.8, 1.0, 1.2, 1.4, 1.6, 1.8, 2.0, 2.5, 3.0, 4.0, 5.0]  # AxBench's
METHODS = ("diffmean", "repe", "sae")
CONCEPTS = (
    "the Golden Gate Bridge",
    "Mount Everest",
    "dogs",
    "the ocean",
    "chocolate",
    "football",
    "dinosaurs",
    "the piano",
    "weddings",
    "astronomy",
)
TUNERS = {
    "sweep": {"unit": "max_activation", "strength": {"sweep": FACTORS}},
    "search": {"unit": "max_activation", "strength": {"search": FACTORS}},
    "staircase": {},
}


def config(case, tuner):
    """As many eval instructions as tuning ones, as in AxBench."""
    return {
        "model": case.model,
        "generation": case.generation,
        "tune": {"limit": case.instructions, "metrics": []},
        "concepts": list(CONCEPTS),
        "methods": dict.fromkeys(METHODS, TUNERS[tuner]),
        "tasks": {"everyday": {"limit": case.instructions, "metrics": []}},
    }


def timed(case, folder, tuner, peer_batch_size=None):
    if peer_batch_size:
        LazyModel.backend = property(lambda lazy: peers.GenerateBackend(lazy.loaded, case, peer_batch_size))
    harness.run(config(case, tuner), folder / tuner)
    return {}


def held_out(case, folder, tuner):
    """The answers that tuning took, and each cell's mean. `search` finds its answers in the sweep's store."""
    out = folder / ("staircase" if tuner == "staircase" else "sweep")
    run = harness.run(config(case, tuner), out).run
    scores = defaultdict(list)
    for sample in run.samples:
        if sample.scores["harmonic"] is not None:
            scores[sample.method, sample.concept].append(sample.scores["harmonic"])
    answers = sum(len(trial.instructions) for trial in run.trials)
    return answers, {cell: fmean(values) for cell, values in scores.items()}


def compare_times(case, folder):
    items = read_task("everyday", Source({})).items("tune")[: case.instructions]
    lines = (json.dumps({"instruction": item.instruction}) for item in items)
    (folder / "instructions.jsonl").write_text("\n".join(lines))
    size = measure("peers.best_batch_size", case, folder)["size"]
    ours = measure("tuning.timed", case, folder, "staircase")["wall"]
    peer = measure("tuning.timed", case, folder, "sweep", size)["wall"]
    print(f"{peer / ours:.1f}x | {ours:.0f} s | generate with a sweep {peer:.0f} s, batch {size}", flush=True)


def compare_picks(case, folder):
    results = {tuner: held_out(case, folder, tuner) for tuner in TUNERS}
    _, swept = results["sweep"]
    for tuner, (answers, means) in results.items():
        line = f"{tuner:<10} {answers} tuning answers | harmonic {fmean(means.values()):.3f}"
        if tuner != "sweep":
            losses = [swept[cell] - means[cell] for cell in swept]
            loss = interval(losses, clusters=[concept for _, concept in swept])
            line += f" | loss {loss.mean:.3f} ({loss.low:.3f} to {loss.high:.3f})"
        print(line)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.tuning", description=__doc__)
    parser.add_argument("--instructions", type=int, default=12, help="to tune on, and to report on")
    parser.add_argument("--new-tokens", type=int, default=32)
    parser.add_argument("--out", type=Path, help="a new folder in which to keep the runs")
    options = parser.parse_args()
    decoding = {"temperature": 0.5, "repetition_penalty": 1.1}
    case = Case(options.instructions, len(FACTORS), options.new_tokens, decoding=decoding)
    with TemporaryDirectory() as temporary:
        if options.out:
            options.out.mkdir(parents=True)
        folder = options.out or Path(temporary)
        compare_times(case, folder)
        compare_picks(case, folder)


if __name__ == "__main__":
    main()
