"""`optimize` against random search at an equal budget, on noisy test functions, over 10 seeds.

A score is the true value at the final pick minus the function's minimum, so lower is better.

    python bench/optimizer.py [--seeds 10]
"""

import argparse
from statistics import fmean

import numpy as np
import torch
from botorch.test_functions import Branin, Cosine8, Levy

from harness.stats import interval
from harness.stats.run import Trial
from harness.tuning.base import Problem
from harness.tuning.optimize import Optimize

# Name, function, the deviation of the noise, and the budget. The usual 8-D boxes have their minimum near
# the middle, which a Gaussian process favours anyway, so these are off centre.
CASES = (
    ("Branin, 2-D", Branin(), 10.0, Optimize(steps=50, batch=10)),
    ("Cosine, 8-D", Cosine8(negate=True, bounds=[(-0.4, 1.0)] * 8), 0.4, Optimize(steps=100, batch=20)),
    ("Levy, 8-D", Levy(dim=8, bounds=[(-2.0, 10.0)] * 8), 10.0, Optimize(steps=100, batch=20)),
)


def truth(function, point):
    low, high = function.bounds
    where = low + torch.tensor(point, dtype=low.dtype) * (high - low)
    return function(where.clamp(low, high)).item() - function.optimal_value


def optimised(function, noise, choice, seed):
    random = np.random.default_rng(seed)
    tuner = Optimize.tune({"strength": choice}, Problem("cost", -1, 1, function.dim, seed))
    trials = None
    while True:
        try:
            attempts = tuner.send(trials)
        except StopIteration as stop:
            return truth(function, stop.value.values["strength"])
        costs = [truth(function, a.values["strength"]) + random.normal(0, noise) for a in attempts]
        trials = [Trial("", "", "", {}, [], {"cost": [cost]}) for cost in costs]


def searched(function, noise, steps, seed):
    """Random search's pick, the best value that it saw; and the truly best point that it tried."""
    random = np.random.default_rng(seed)
    values = np.array([truth(function, point) for point in random.random((steps, function.dim))])
    return values[np.argmin(values + random.normal(0, noise, steps))], values.min()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=10)
    seeds = range(parser.parse_args().seeds)
    print(
        "| Function | Noise | Steps | `optimize` | Random search | Its best point, if known | Gain | Wins |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for name, function, noise, choice in CASES:
        ours = np.array([optimised(function, noise, choice, seed) for seed in seeds])
        theirs, oracle = np.array([searched(function, noise, choice.steps, seed) for seed in seeds]).T
        gain = interval(theirs - ours)
        cells = [name, f"{noise:g}", str(choice.steps), *(f"{fmean(s):.2f}" for s in (ours, theirs, oracle))]
        cells += [
            f"{gain.mean:.2f} ({gain.low:.2f} to {gain.high:.2f})",
            f"{sum(ours < theirs)} of {len(ours)}",
        ]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
