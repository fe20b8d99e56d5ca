"""The intervals' coverage, and how quickly reports are written and opened.

python -m bench.report [coverage] [seeds] [stored] [large]
python -m bench.report concepts [RESULTS_FOLDER...]
"""

import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import harmonic_mean

import numpy as np
from scipy import stats

from harness.records import CRITERIA
from harness.report.results import load, publish
from harness.stats import interval
from harness.stats.estimator import Estimator
from harness.stats.intervals import critical
from harness.stats.metrics import AGGREGATES
from tests.report.made_up import full_run
from tests.stats.test_estimators import grid, with_seeds
from tests.stats.test_intervals import POPULATIONS

TRIALS = 4000
SIZES = [(8, 10), (8, 50), (40, 10)]  # concepts, instructions
PUBLISH = """
import io, sys, time
from tests.report.made_up import full_run
run, start = full_run(concepts=("bees", "jazz", "snow")), time.perf_counter()
from rich.console import Console
from harness.report.results import publish
publish(run, sys.argv[1]).print(Console(file=io.StringIO()))
print(time.perf_counter() - start)
"""


def coverage():
    print("| Scores | Covered at 10 | t | Covered at 50 | t | Width at 50 over t's |")
    for name, (draw, truth, bounds) in POPULATIONS.items():
        cells = []
        for n in (10, 50):
            samples = draw(np.random.default_rng(1), (TRIALS, n))
            mean, low, high = np.array([interval(sample, bounds=bounds) for sample in samples]).T
            margin = stats.t.ppf(0.975, n - 1) * stats.sem(samples, axis=1)
            covered = (low <= truth) & (truth <= high), abs(mean - truth) <= margin
            cells += [f"{each.mean():.1%}" for each in covered]
        print(f"| {name} | {' | '.join(cells)} | {np.mean(high - low) / 2 / margin.mean():.2f} |")


def seeds():
    print("| Spread between seeds, over that between answers | Seeds | Covered | p < 0.01 with no effect |")
    rng, estimator = np.random.default_rng(1), Estimator((None, None))
    for spread, count in product((0, 0.2, 1), (2, 3, 5)):
        shapes = [(TRIALS, 1, 40), (TRIALS, count, 40), (TRIALS, count, 1)]
        instructions, answers, between = (rng.normal(size=shape) for shape in shapes)
        tests = [estimator.contrast(with_seeds(run)) for run in instructions + answers + spread * between]
        covered = np.mean([low <= 0 <= high for (_, low, high), _ in tests])
        print(f"| {spread} | {count} | {covered:.1%} | {np.mean([p < 0.01 for _, p in tests]):.1%} |")


def labelled():
    """The labels of calibration/, by method and criterion. Each concept has its own instructions."""
    pools = defaultdict(lambda: defaultdict(list))
    for file in sorted(Path("calibration").glob("*.jsonl")):
        for row in map(json.loads, file.read_text("utf-8").splitlines()):
            ratings = {name: row.get(f"{name}_rating") for name in CRITERIA}
            if row.get("method") in ("diffmean", "clamped", "prompt") and None not in ratings.values():
                for name, value in (ratings | {"harmonic": harmonic_mean(ratings.values())}).items():
                    pools[f"labels, {row['method']}, {name}"][row["concept"]].append(value)
    for name, by_concept in pools.items():
        each = [values for values in by_concept.values() if len(values) >= 3]

        def draw(rng, concepts, instructions, each=each):
            chosen = rng.integers(len(each), size=concepts)
            return grid(np.transpose([rng.choice(each[concept], instructions) for concept in chosen]))

        if len(each) >= 8:
            yield name, Estimator((0, 2), over_concepts=True).mean, np.mean([*map(np.mean, each)]), draw


def stored_scores(folder):
    """Each row and metric of a run. Concepts and instructions are drawn, and keep their own scores."""
    results = load(folder)
    for column, method in ((c, m) for c in results.columns for m in c.methods if c.name != "arithmetic"):
        items, estimator = column.methods[method].items, replace(column.estimator, over_concepts=True)
        if not len(items):
            continue
        if column.metric.aggregate == "mean":
            draw = partial(from_matrix, matrix_of(items))
        else:
            aggregate, texts = AGGREGATES[column.metric.aggregate], defaultdict(list)
            for sample in (s for s in results.run.samples if (s.method, s.task) == (method, column.task)):
                texts[sample.concept].append([sample.scores[name] for name in aggregate.inputs])
            draw = partial(from_texts, [np.array(each) for each in texts.values()], aggregate)
        name = f"{Path(folder).name}, {method}, {column.name}"
        yield name, estimator.mean, estimator.mean(items).mean, draw
        if column.name in ("harmonic", "fluency") and results.run.reference not in (None, method):
            gains = column.paired(method, results.run.reference)
            draw = partial(from_matrix, matrix_of(gains))
            yield (
                f"{name}, change",
                lambda run, e=estimator: e.contrast(run).estimate,
                gains.value.mean(),
                draw,
            )


def matrix_of(items):
    instruction, concept = (
        np.unique(ids, return_inverse=True)[1] for ids in (items.instruction, items.concept)
    )
    matrix = np.full((instruction.max() + 1, concept.max() + 1), np.nan)
    matrix[instruction, concept] = items.value
    return matrix


def from_matrix(matrix, rng, concepts, instructions):
    rows, columns = rng.integers(len(matrix), size=instructions), rng.integers(matrix.shape[1], size=concepts)
    items = grid(matrix[np.ix_(rows, columns)])
    return items[np.isfinite(items.value)]


def from_texts(by_concept, aggregate, rng, concepts, instructions):
    """As many texts as a concept has, each of them its own instruction."""
    size = min(map(len, by_concept))
    drawn = [
        rng.choice(by_concept[concept], size) for concept in rng.integers(len(by_concept), size=concepts)
    ]
    items = grid(np.transpose([aggregate.pseudo_values(*texts.T) for texts in drawn]))
    return replace(items, instruction=items.item)


def concepts():
    """Coverage of the intervals over concepts, and their median width over that of the t interval."""
    print("| Scores | Mean |", " | ".join(f"{c} concepts, {i} instructions" for c, i in SIZES), "|")
    populations = [*labelled(), *(each for folder in sys.argv[2:] for each in stored_scores(folder))]
    for name, estimate, truth, draw in populations:
        rng, cells = np.random.default_rng(1), []
        for size in SIZES:
            runs = [draw(rng, *size) for _ in range(TRIALS // 4)]
            mean, low, high = np.array([estimate(run) for run in runs], dtype=float).T
            margin = np.array(
                [critical(s.units) * s.variance**0.5 for s in (run.spread(True) for run in runs)]
            )
            covered, by_t = (low - 1e-9 <= truth) & (truth <= high + 1e-9), abs(mean - truth) <= margin + 1e-9
            ratio = np.nanmedian(high - low) / 2 / np.median(margin) if np.median(margin) > 1e-9 else np.inf
            cells.append(f"{covered.mean():.1%} (t {by_t.mean():.1%}), width {ratio:.2f}")
        print(f"| {name} | {truth:.3f} | {' | '.join(cells)} |", flush=True)


def stored():
    with tempfile.TemporaryDirectory() as folder:
        first, *again = (
            float(subprocess.check_output([sys.executable, "-c", PUBLISH, folder])) for _ in range(4)
        )
    print(f"240 answers, imports included: {first:.2f} s to publish, {min(again):.2f} s when unchanged")


def large():
    from playwright.sync_api import sync_playwright

    rng, methods = random.Random(0), {f"method {k}": k / 12 for k in range(10)}
    run = full_run(methods=methods, concepts=[f"concept {k}" for k in range(100)], instructions=100)
    words = [f"word{k}" for k in range(100)]
    run = replace(run, samples=[replace(s, answer=" ".join(rng.choices(words, k=70))) for s in run.samples])
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        start = time.perf_counter()
        publish(run, folder)
        written, file = time.perf_counter() - start, Path(folder, "report.html")
        program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
        page = playwright.chromium.launch(executable_path=program).new_page()
        start = time.perf_counter()
        page.goto(file.as_uri())
        page.wait_for_selector(".card")
        page.screenshot()
        opened = time.perf_counter() - start
        print(
            f"{len(run.samples):,} answers: {written:.1f} s to publish, {file.stat().st_size / 1e6:.0f} MB,"
        )
        print(f"{opened:.2f} s to open and paint in Chromium. {page.inner_text('#sampled')}")


if __name__ == "__main__":
    for part in (coverage, seeds, concepts, stored, large):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
