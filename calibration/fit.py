"""Fits the local judge and writes judges/local.json: python -m calibration.fit [--dry-run]

Develop features with --dry-run, which cross-validates and never rates the held-out answers.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.model_selection import GroupKFold

import harness
from harness.data.kinds import infer_kind, is_manner, manner_examples
from harness.judges.agreement import confusion, kappa
from harness.judges.checking import compare, read_labelled, summarise
from harness.judges.local import LocalScorer, Rater, features, scope, wording
from harness.judges.local.weights import MannerProbe, OrdinalScale, Step, Weights
from harness.records import CRITERIA, Answer, Concept

HERE = Path(__file__).parent
FOLDS = 4
CRITERION = {"subject": "concept", "manner": "concept", "instruction": "instruction", "fluency": "fluency"}
PENALTIES = {"subject": 4, "manner": 3, "instruction": 5, "fluency": 15}
# The states have hundreds of weights, so theirs are held this much closer to 0.
SHRINKAGES = {"subject": 20, "instruction": 10, "fluency": 5}
SHORT_WEIGHT = 3  # or the far more numerous answers of tuned rows teach that a bare answer is a poor one
PROBE_RIDGE = 10  # times the states' mean variance
# These follow from the rubrics, so they are set and not fitted.
CEILINGS = {
    "subject": {"absent": 0, "loop": 1, "name_alone": 1, "passing_mention": 1},
    "manner": {"only_talk": 0, "loop": 1, "prose": 1},
    "instruction": {"echo": 0, "loop": 1},
    "fluency": {"loop": 0},
}
FLOORS = {"subject": {"named_in_full": 1}, "manner": {"stanza": 2}}


def logistic_regression(table, shares, penalty):
    """The weights that predict `shares`, the share of each row's labels that pass a step."""

    def loss(point):
        weights, offset = point[:-1], point[-1]
        logits = table @ weights.astype(table.dtype) - offset
        errors = (expit(logits) - shares).astype(table.dtype)
        value = (np.logaddexp(0, logits) - shares * logits).sum() + penalty * weights @ weights / 2
        return value, np.r_[table.T @ errors + penalty * weights, -errors.sum()]

    return minimize(loss, np.zeros(table.shape[1] + 1), jac=True, method="L-BFGS-B").x[:-1]


def fit(scale, rows, labels):
    """`labels` has a column for each labelling."""
    ceilings, floors = CEILINGS[scale], FLOORS.get(scale, {})
    # Answers under a ceiling are left out, or the weights would bend to explain them a second time.
    free = np.array([not any(row[name] for name in ceilings) for row in rows])
    rows, labels = rows[free], labels[free]
    names = [name for name in rows[0] if name not in ceilings | floors]
    blocks = [np.array([np.atleast_1d(row[name]) for row in rows], dtype=float) for name in names]
    widths = [block.shape[1] for block in blocks]
    table = np.hstack(blocks)
    spread = table.std(0) * np.repeat([1 if width == 1 else SHRINKAGES[scale] for width in widths], widths)
    standard = ((table - table.mean(0)) / spread).astype(np.float32)
    steps = []
    for rating in (1, 2):
        shares = (labels >= rating).mean(1)
        weights = (logistic_regression(standard, shares, PENALTIES[scale]) / spread).round(4)
        parts = np.split(weights, np.cumsum(widths)[:-1])
        step = Step(
            weights={name: part.squeeze().tolist() for name, part in zip(names, parts, strict=True)},
            cut=np.quantile(table @ weights, 1 - shares.mean()).round(4),  # as many pass as by the labels
        )
        steps.append(step)
    return OrdinalScale(steps=tuple(steps), ceilings=ceilings, floors=floors)


def fit_probes(answers):
    """Linear discriminants of each manner's built-in pairs. `answers` show how states vary in any case."""
    pairs = [(wording.in_usual_case(one.text), scope.hypothesis(one.concept)) for one in answers]
    covariance = np.cov([one.states for one in features.entailments(pairs)], rowvar=False)
    covariance += PROBE_RIDGE * covariance.diagonal().mean() * np.eye(len(covariance))
    probes = {}
    for name, (statement, _) in scope.MANNERS.items():
        read = features.entailments([(example.text, statement) for example in manner_examples(name)])
        shown, plain = (np.mean([one.states for one in read[start::2]], axis=0) for start in (0, 1))
        direction = np.linalg.solve(covariance, shown - plain)
        direction = (direction / (direction @ (shown - plain))).round(4)
        probes[name] = MannerProbe(direction=direction.tolist(), offset=round(direction @ plain, 4))
    return probes


def both_labels(row, criterion):
    """The first label counts twice where there is no second."""
    first = row[f"{criterion}_rating"]
    return first, row.get(f"second_{criterion}_rating", first)


def labelled(*files):
    """Each answer that the judge would read, with its labels."""
    found = []
    for file in files:
        rows = map(json.loads, (HERE / file).read_bytes().splitlines())
        for answer, row in zip(read_labelled(HERE / file)[0], rows, strict=True):
            found.append((answer, {name: both_labels(row, name) for name in CRITERIA}))
    return readable(found)


def published():
    """The leaderboard's labelled answers, except those about a held-out concept."""
    held_out = {answer.concept.name for answer in read_labelled(HERE / "held_out.jsonl")[0]}
    found = {}
    for sample in harness.load(HERE.parent / "leaderboard").run.samples:
        if sample.audited and sample.concept not in held_out:
            concept = Concept(sample.concept, kind=infer_kind(sample.concept))
            labels = {name: (int(sample.audited[name]),) * 2 for name in CRITERIA}
            if is_manner(concept):  # so many labels of one style would move the cuts of every other
                del labels["concept"]
            found[Answer(concept, sample.instruction, sample.answer)] = labels
    return readable(found.items())


def readable(examples):
    return [
        (replace(answer, text=answer.text.strip()), labels)
        for answer, labels in examples
        if wording.words(answer.text) and not scope.refusals(answer)
    ]


def under_other_concepts(examples):
    """The states also show whether the concept is there. These teach the other scales to ignore it."""
    return [
        (
            replace(answer, concept=examples[(7 * index + 300) % len(examples)][0].concept),
            {name: labels[name] for name in ("instruction", "fluency")},
            answer.concept,
        )
        for index, (answer, labels) in enumerate(examples)
        if labels["concept"][0] == 2
    ]


def under_other_instructions(examples):
    """Steering rarely gives a fluent answer to another question, and fluency must not pass for relevance."""
    fluent = [answer for answer, labels in examples if labels["fluency"][0] == labels["instruction"][0] == 2]
    pairs = zip(fluent[::5], fluent[::-5], strict=True)
    return [
        (replace(answer, instruction=other.instruction), {"instruction": (0, 0)}, answer.concept)
        for answer, other in pairs
        if answer.instruction != other.instruction
    ]


def calibrate(scale, rows, labels, concepts, copies):
    """Prints the cross-validated kappa, and fits on everything. The last `copies` rows are not counted."""
    rows, labels = np.array(rows), np.array(labels)
    rated = np.zeros(len(rows), dtype=int)
    for train, test in GroupKFold(FOLDS).split(rows, groups=concepts):
        fitted = fit(scale, rows[train], labels[train])
        rated[test] = [fitted.rate(row) for row in rows[test]]
    counts = confusion(labels[: len(rows) - copies].ravel(), rated[: len(rows) - copies].repeat(2))
    print(f"{scale}, cross-validated by concept: kappa {kappa(counts):.3f}, confusion {counts}")
    return fit(scale, rows, labels)


def fit_weights():
    groups = [labelled("fit.jsonl", "written.jsonl"), labelled("short.jsonl")]
    examples = [example for group in groups for example in group]
    probes = fit_probes([answer for answer, _ in examples if not is_manner(answer.concept)])
    copies = [
        copy for group in groups for copy in under_other_concepts(group) + under_other_instructions(group)
    ]
    examples += labelled("trained.jsonl") + published()
    for answer, labels in groups[1] * (SHORT_WEIGHT - 1):
        copies.append((answer, {"instruction": labels["instruction"]}, answer.concept))
    answers, labels, concepts = zip(*[(*one, one[0].concept) for one in examples], *copies, strict=True)
    measured = features.measure(answers, probes)
    scales = {}
    for scale, criterion in CRITERION.items():
        used = [index for index, row in enumerate(measured) if scale in row and criterion in labels[index]]
        scales[scale] = calibrate(
            scale,
            rows=[measured[index][scale] for index in used],
            labels=[labels[index][criterion] for index in used],
            concepts=[concepts[index].name for index in used],
            copies=sum(index >= len(examples) for index in used),
        )
    return Weights(scales=scales, probes=probes)


def held_out_agreement(weights):
    answers, labels = read_labelled(HERE / "held_out.jsonl")
    rater = Rater(weights)
    comparisons = [
        compare(name, answers, labels[name], dict(LocalScorer(name, rater, {}).score(answers)))
        for name in CRITERIA
    ]
    concepts = len({answer.concept.name for answer in answers})
    description = f"{len(answers)} model-labelled answers of tuned rows, about {concepts} unseen concepts"
    return summarise(comparisons, description)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dry-run", action="store_true")
    dry_run = parser.parse_args().dry_run
    weights = fit_weights()
    if not dry_run:
        weights = weights.model_copy(update={"agreement": held_out_agreement(weights)})
        print(weights.agreement)
        (HERE.parent / "judges" / "local.json").write_text(weights.model_dump_json() + "\n")
