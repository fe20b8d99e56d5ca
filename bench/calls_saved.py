"""How many strong-judge calls an audit saves, at equal interval width.

python -m bench.calls_saved [simulated] [calibration]

Each trial draws a run from a population of paired ratings. The audit's mean width is then matched by the
number of answers that the strong judge would have to rate alone.
"""

import sys
from bisect import bisect_left
from pathlib import Path

import numpy as np

from harness.records import CRITERIA
from harness.stats import interval
from harness.stats.estimator import Estimator, ItemScores

ANSWERS, AUDITED, TRIALS = 2000, 200, 500
BOUNDS = (0, 2)


def width(estimates):
    return np.mean([high - low for _, low, high in estimates])


def compare(name, strong, cheap):
    draws, truth = np.random.default_rng(0).integers(len(strong), size=(TRIALS, ANSWERS)), strong.mean()
    ids, ones = np.arange(ANSWERS), np.ones(ANSWERS)
    runs = (
        ItemScores(ids, ids, 0 * ids, 0 * ids, cheap[d], ones, np.where(ids < AUDITED, strong[d], np.nan))
        for d in draws
    )
    audits = list(map(Estimator(BOUNDS, audited=True).mean, runs))

    def narrow_enough(calls):
        return width(interval(strong[draw[:calls]], bounds=BOUNDS) for draw in draws[:100]) <= width(audits)

    alone = bisect_left(range(ANSWERS), True, lo=2, key=narrow_enough)
    covered = np.mean([low <= truth <= high for _, low, high in audits])
    print(
        f"| {name} | {np.corrcoef(strong, cheap)[0, 1]:.2f} | {cheap.mean() - truth:+.2f} | {covered:.1%} "
        f"| {alone} | {1 - AUDITED / alone:.0%} |"
    )


def simulated():
    rng = np.random.default_rng(0)
    strong = rng.choice(3, 100_000, p=(0.5, 0.25, 0.25)).astype(float)
    for rate in (0.05, 0.2, 0.5):
        lenient = np.minimum(strong + (rng.random(len(strong)) < rate), 2)
        compare(f"One point too high on {rate:.0%} of answers", strong, lenient)
    compare("Guesses", strong, rng.permutation(strong))


def calibration():
    """The held-out labels stand in for the strong judge, and `local` is the cheap one."""
    from harness.config.source import Source
    from harness.judges import load_judge
    from harness.judges.checking import read_labelled

    answers, labels = read_labelled(Path(__file__).parents[1] / "calibration" / "held_out.jsonl")
    rated = {scorer.name: dict(scorer.score(answers)) for scorer in load_judge(Source("local")).scorers}
    cheap = np.array(
        [[rated[name][index].value for index in range(len(answers))] for name in CRITERIA], float
    )
    strong = np.array(
        [[labels[name][index].value for index in range(len(answers))] for name in CRITERIA], float
    )
    for name, theirs, ours in zip(CRITERIA, strong, cheap, strict=True):
        compare(f"`local`, {name}", theirs, ours)
    with np.errstate(divide="ignore"):
        compare("`local`, harmonic", *(3 / (1 / ratings).sum(axis=0) for ratings in (strong, cheap)))


if __name__ == "__main__":
    print(f"{AUDITED} of {ANSWERS} answers audited")
    print("| Cheap judge | Correlation | Bias | Covered | Calls alone for that width | Saved |")
    for part in (simulated, calibration):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
