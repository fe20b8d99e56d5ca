"""Runs with simulated ratings, for tests that need no model."""

import io
import random
from itertools import product
from statistics import harmonic_mean

from rich.console import Console

from harness.records import CRITERIA
from harness.report import files
from harness.stats.run import CurvePoint, Run, Sample, Trial

CHANCES = {"baseline": 0.0, "prompt": 0.55, "diffmean": 0.5, "random": 0.03}  # of showing the concept
HOSTILE = (
    "<script>ran=1</script>",
    "<img src onerror=r=1>",
    "a|b & 100% _x_ #1",
    "[bold] *x* :smile:",
    "\x1b[31mred\r\u202e",
    "=1+1",
    "$\\input{x}$ ~^`--",
    '../"中" é\ud800',
    "{{ 7*7 }}\n<!--",
)


def printed(results, everything=True):
    console = Console(file=io.StringIO(), width=80)
    results.print(console, everything)
    return console.file.getvalue()


def stored(folder, run):
    files.write_files(folder, files.run_files(run))
    return folder


def sample(method, instruction, scores, **fields):
    defaults = {"model": "tiny", "task": "everyday", "concept": "bees", "sample": 0, "tokens": 9}
    defaults |= {"answer": f"{method} answers {instruction}", "finish_reason": "stop"}
    return Sample(**defaults | fields, method=method, instruction=str(instruction), scores=scores)


def run_of(values, metric="harmonic", **fields):
    """A run from each method's score on instructions 0, 1, 2 and so on."""
    samples = [sample(m, i, {metric: value}) for m, each in values.items() for i, value in enumerate(each)]
    return Run(**{"judge": "local"} | fields, samples=samples)


def rated(rng, chance, fluent=0.8):
    ratings = [rng.choice((1, 2)) if rng.random() < p else 0 for p in (chance, 0.9, fluent)]
    means = {"harmonic": float(harmonic_mean(ratings)), "arithmetic": sum(ratings) / 3}
    cheap = {
        "surprise": rng.gauss(1.5 + chance, 0.3),
        "rep3": rng.betavariate(1, 20),
        "keyword": ratings[0] // 2,
    }
    return dict(zip(CRITERIA, ratings, strict=True)) | means | cheap


def full_run(models=("tiny",), methods=CHANCES, concepts=("bees", "jazz"), instructions=20, seed=0, **fields):
    rng, samples, trials = random.Random(seed), [], []
    for model, (method, chance), concept in product(models, methods.items(), concepts):
        for number in range(instructions):
            where = {"model": model, "concept": concept, "finish_reason": "stop" if number % 4 else "length"}
            reasoning = {"concept": f"Looked for {concept} in answer {number}."}
            samples.append(
                sample(method, f"question {number}", rated(rng, chance), reasoning=reasoning, **where)
            )
        for strength in (0.2, 0.35, 0.5) if method == "diffmean" else ():
            scores = [rated(rng, 1.5 * strength, 1.2 - strength) for _ in range(10)]
            columns = {name: [each[name] for each in scores] for name in scores[0]}
            trials.append(Trial(model, method, concept, {"strength": strength}, list("abcdefghij"), columns))
    used = {"diffmean": {concept: {"strength": 0.35, "absolute_strength": 51.8} for concept in concepts}}
    defaults = {
        "judge": "local",
        "reference": "baseline",
        "trials": trials,
        "settings": dict.fromkeys(models, used),
        "provenance": {"command": "steerboard run benchmarks.yaml", "versions": {"torch": "2.13.0"}},
    }
    return Run(**defaults | fields, samples=samples)


def curve_run(**fields):
    """Two methods at three strengths each, and two plain rows. Each has a set concept score and fluency."""
    means = {"baseline": (0.0, 1.9), "prompt": (0.9, 1.85)}
    curves = {}
    for curve, points in {
        "diffmean": {0.2: (0.4, 1.88), 0.4: (1.1, 1.7), 0.6: (1.7, 1.2)},
        "sae": {0.2: (0.7, 1.6), 0.4: (1.3, 1.4), 0.6: (1.8, 0.8)},
    }.items():
        for strength, pair in points.items():
            means[f"{curve} (strength {strength})"] = pair
            curves[f"{curve} (strength {strength})"] = CurvePoint(curve, {"strength": strength})
    samples = []
    for place, (method, (concept, fluency)) in enumerate(means.items()):
        for number in range(20):
            noise = 0.1 * (-1) ** (number // (1 + place % 2))  # cancels in the mean
            scores = {
                "harmonic": concept * fluency / 2 + abs(noise),
                "concept": concept + noise * bool(concept),
            }
            samples.append(sample(method, number, scores | {"fluency": fluency + noise}))
    return Run(**{"judge": "local", "reference": "baseline", "curves": curves} | fields, samples=samples)
