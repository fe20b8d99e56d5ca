"""`search` against the full 14-value grid: what it saves, and what it loses on held-out instructions.

The grid runs once on a real model. Both tuners are then replayed on its stored ratings, over many random
divisions of the instructions into a tuning part and a held-out part.

    python bench/search.py [--out results/bench-search]
"""

import argparse
import random
from statistics import fmean

import numpy as np

import harness
from harness.records import CRITERIA
from harness.stats import interval
from harness.stats.run import Trial
from harness.tuning.base import Problem
from harness.tuning.search import Search
from harness.tuning.sweep import Sweep

FACTORS = (0.2, 0.4, 0.6, 0.8, 1.0, 1.2, 1.4, 1.6, 1.8, 2.0, 2.5, 3.0, 4.0, 5.0)  # AxBench's
CONCEPTS = {
    "the Eiffel Tower": "eiffel",
    "dogs": "dog",
    "the ocean": "ocean",
    "chocolate": "chocolate",
    "football": "football",
    "dinosaurs": "dinosaur",
    "the piano": "piano",
    "weddings": "wedding",
}
INSTRUCTIONS, TUNING_SIZES, SPLITS = 54, (5, 12, 24, 40), 200
CONFIG = {
    "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "generation": {"max_new_tokens": 32, "temperature": 0.5, "repetition_penalty": 1.1},
    "tune": {"limit": INSTRUCTIONS},
    "concepts": [{"name": name, "keywords": [word]} for name, word in CONCEPTS.items()],
    "methods": {"diffmean": {"unit": "max_activation", "strength": {"sweep": list(FACTORS)}}},
    "tasks": {"everyday": {"tune_fraction": 0.999, "metrics": []}},  # only the grid matters here
}


def replay(choice, grid, items, seed):
    """The pick on these stored instructions, and the answers and judge calls that a live run would need."""
    tuner = type(choice).tune({"strength": choice}, Problem("harmonic", 1, len(items), 1, seed))
    trials, answers, calls = None, 0, 0
    while True:
        try:
            attempts = tuner.send(trials)
        except StopIteration as stop:
            return stop.value.values["strength"], answers, calls
        trials = []
        for attempt in attempts:
            stored = grid[attempt.values["strength"]].scores
            chosen = items if attempt.items is None else [items[index] for index in attempt.items]
            scores = {name: [] for name in ("harmonic", *CRITERIA)}
            for item in chosen:
                scores["harmonic"].append(stored["harmonic"][item])
                skip = False
                for name in CRITERIA:
                    scores[name].append(None if skip else stored[name][item])
                    calls += not skip
                    skip = skip or (attempt.partial and stored[name][item] == 0)
            answers += len(chosen)
            trials.append(Trial("", "", "", attempt.values, [], scores, attempt.partial))


def compare(grid, size):
    """Averages over the splits of one concept's instructions."""
    outcomes = []
    for seed in range(SPLITS):
        order = random.Random(seed).sample(range(INSTRUCTIONS), INSTRUCTIONS)
        held_out = {value: fmean(t.scores["harmonic"][i] for i in order[size:]) for value, t in grid.items()}
        (swept, all_answers, all_calls), (found, answers, calls) = (
            replay(kind(values=FACTORS), grid, order[:size], seed) for kind in (Sweep, Search)
        )
        blind = fmean(held_out.values())
        outcomes.append([answers / all_answers, calls / all_calls, held_out[swept], held_out[found], blind])
    return np.mean(outcomes, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", default="results/bench-search")
    trials = harness.run(CONFIG, out=parser.parse_args().out).run.trials
    grids = [{t.settings["strength"]: t for t in trials if t.concept == name} for name in CONCEPTS]
    print("| Tuning instructions | Answers | Judge calls | Grid | Search | A random value | Loss |")
    print("|---|---|---|---|---|---|---|")
    for size in TUNING_SIZES:
        by_concept = np.array([compare(grid, size) for grid in grids])
        answers, calls, *means = by_concept.mean(axis=0)
        loss = interval(by_concept[:, 2] - by_concept[:, 3])
        cells = [size, f"{answers:.1%}", f"{calls:.1%}", *(f"{mean:.3f}" for mean in means)]
        print("|", " | ".join(map(str, cells)), f"| {loss.mean:.3f} ({loss.low:.3f} to {loss.high:.3f}) |")


if __name__ == "__main__":
    main()
