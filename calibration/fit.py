"""Fits the local judge and writes judges/local.json: python -m calibration.fit [--dry-run]

Develop features with --dry-run, which cross-validates and never reads the held-out answers.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.model_selection import GroupKFold

from harness.judges.agreement import confusion, kappa
from harness.judges.checking import compare, read_labelled
from harness.judges.judge import Agreement
from harness.judges.local import LocalScorer, Rater, Scale, Weights, inputs, measure
from harness.progress import track
from harness.records import CRITERIA

HERE = Path(__file__).parent
PENALTY, FOLDS = 15, 6
VECTOR_SHRINKAGE = 6  # a vector has about as many weights as there are answers
# These follow from the rubrics, so they are set and not fitted.
CEILINGS = {
    "concept": {"loop": 1, "name_alone": 1, "passing_mention": 1},
    "instruction": {"echo": 0, "loop": 1},
    "fluency": {"loop": 0},
}
FLOORS = {"concept": {"named_in_full": 1}}


def ordinal_regression(table, labels):
    """The weights of a logistic model of "above 0" and "above 1", with an offset for each."""
    above = labels[:, None] > [0, 1]

    def loss(point):
        weights, offsets = point[:-2], point[-2:]
        logits = (table @ weights)[:, None] - offsets
        errors = expit(logits) - above
        value = (np.logaddexp(0, logits) - above * logits).sum() + PENALTY * weights @ weights / 2
        return value, np.r_[table.T @ errors.sum(1) + PENALTY * weights, -errors.sum(0)]

    return minimize(loss, np.zeros(table.shape[1] + 2), jac=True, method="L-BFGS-B").x[:-2]


def fit(criterion, rows, labels):
    ceilings, floors = CEILINGS[criterion], FLOORS.get(criterion, {})
    # Answers under a ceiling are left out, or the weights would bend to explain them a second time.
    free = np.array([not any(row[name] for name in ceilings) for row in rows])
    rows, labels = rows[free], labels[free]
    names = [name for name in rows[0] if name not in ceilings | floors]
    blocks = [np.array([np.atleast_1d(row[name]) for row in rows], dtype=float) for name in names]
    widths = [block.shape[1] for block in blocks]
    table = np.hstack(blocks)
    spread = table.std(0) * np.repeat([1 if width == 1 else VECTOR_SHRINKAGE for width in widths], widths)
    weights = (ordinal_regression((table - table.mean(0)) / spread, labels) / spread).round(4)
    # The cuts give each rating the share that it has among the labels.
    cuts = np.quantile(table @ weights, [np.mean(labels == 0), np.mean(labels <= 1)])
    parts = np.split(weights, np.cumsum(widths)[:-1])
    return Scale(
        weights={name: part.squeeze().tolist() for name, part in zip(names, parts, strict=True)},
        cuts=tuple(cuts.round(4)),
        ceilings=ceilings,
        floors=floors,
    )


def examples(criterion, file):
    """The features, label and concept of each answer that has words."""
    answers, labels = read_labelled(HERE / file)
    return [
        (row, int(labels[criterion][index].value), answer.concept.name)
        for index, answer in enumerate(track(answers, len(answers), f"Reading {file} for {criterion}"))
        if (row := measure(criterion, inputs(criterion, answer)))
    ]


def calibrate(criterion):
    real, written = examples(criterion, "fit.jsonl"), examples(criterion, "written.jsonl")
    rows, labels, concepts = map(np.array, zip(*real, *written, strict=True))
    rated = np.zeros_like(labels)
    for train, test in GroupKFold(FOLDS).split(rows, groups=concepts):
        scale = fit(criterion, rows[train], labels[train])
        rated[test] = [scale.rate(row) for row in rows[test]]
    for name, part in {"generated": slice(len(real)), "written": slice(len(real), None)}.items():
        print(f"{criterion}, cross-validated, {name}: {kappa(confusion(labels[part], rated[part])):.3f}")
    return fit(criterion, rows, labels)


def held_out_agreement(scales):
    answers, labels = read_labelled(HERE / "held_out.jsonl")
    kappas, rater = {}, Rater(scales)
    for name in scales:
        result = compare(name, answers, labels[name], dict(LocalScorer(name, rater).score(answers)))
        print(f"{name}, held out: {result.kappa:.3f}")
        kappas[name] = round(result.kappa, 2)
    concepts = len({answer.concept.name for answer in answers})
    return Agreement(
        kappa=kappas, description=f"{len(answers)} model-labelled answers about {concepts} held-out concepts"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dry-run", action="store_true")
    dry_run = parser.parse_args().dry_run
    scales = {criterion: calibrate(criterion) for criterion in CRITERIA}
    if not dry_run:
        weights = Weights(scales=scales, agreement=held_out_agreement(scales))
        (HERE.parent / "judges" / "local.json").write_text(weights.model_dump_json(indent=1) + "\n")
