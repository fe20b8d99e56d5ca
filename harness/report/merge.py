"""Several runs as one, if they were measured alike."""

from collections import defaultdict
from dataclasses import replace
from itertools import combinations
from math import isclose
from typing import Any

from harness.errors import SteerboardError
from harness.stats.leaderboard import judge_label
from harness.stats.run import Run, Sample


def merge(runs: dict[str, Run], force: bool = False) -> Run:
    """`runs` are keyed by a short label. With `force`, differences other than the judge become notes."""
    notes = _compare(runs, force)
    samples: dict[tuple, Sample] = {}
    settings: dict[str, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    trials = []
    for label, run in runs.items():
        names = {method: f"{method} ({label})" for method in _clashes(run, samples, settings)}
        notes += [
            f"{new} is another run's {old}, with other answers or settings." for old, new in names.items()
        ]
        known = {(s.model, s.method, s.concept) for s in samples.values()}
        for sample in run.samples:
            sample = replace(sample, method=names.get(sample.method, sample.method))
            samples.setdefault(_key(sample), sample)
        renamed = [replace(trial, method=names.get(trial.method, trial.method)) for trial in run.trials]
        trials += [trial for trial in renamed if (trial.model, trial.method, trial.concept) not in known]
        for model, methods in run.settings.items():
            for method, concepts in methods.items():
                settings[model][names.get(method, method)].update(concepts)

    each = list(runs.values())
    return replace(
        each[0],
        samples=list(samples.values()),
        trials=trials,
        settings={model: dict(methods) for model, methods in settings.items()},
        notes=list(dict.fromkeys([*notes, *(note for run in each for note in run.notes)])),
        failures=[f"{label}: {failure}" for label, run in runs.items() for failure in run.failures],
        conditions={key: value for run in reversed(each) for key, value in run.conditions.items()},
        provenance={label: run.provenance for label, run in runs.items()},
        metrics={name: metric for run in each for name, metric in run.metrics.items()},
        reference=next((run.reference for run in each if run.reference), None),
        sections=[
            replace(section, name=f"{section.name}-{label}", title=f"{section.title} ({label})")
            for label, run in runs.items()
            for section in run.sections
        ],
    )


def _compare(runs: dict[str, Run], force: bool) -> list[str]:
    differences, unknown = [], []
    for (label, run), (other_label, other) in combinations(runs.items(), 2):
        mine, theirs = _conditions(run), _conditions(other)
        if _same_judge(run, other):
            theirs["judge name"] = mine["judge name"]
        for key in mine:
            if key in theirs and mine[key] != theirs[key]:
                path, a, b = _first_difference(key, mine[key], theirs[key])
                sentence = (
                    f"The runs differ in {path}: {label} has {a!r:.80}, and {other_label} has {b!r:.80}."
                )
                if key in ("judge", "judge name"):
                    raise SteerboardError(
                        f"{sentence} One table never mixes judges: rate both with the same."
                    )
                differences.append(sentence)
        unknown += [*_unrecorded(label, run, other), *_unrecorded(other_label, other, run)]
    if differences and not force:
        raise SteerboardError("\n".join([*differences, "To rank them together regardless, pass --force."]))
    return [*differences, *unknown]


def _same_judge(run: Run, other: Run) -> bool:
    """One judge has two names when one run writes it inline and the other in a file."""
    identity = run.conditions.get("judge")
    return identity is not None and identity == other.conditions.get("judge") and run.audit == other.audit


def _unrecorded(label: str, run: Run, other: Run) -> list[str]:
    """A condition that ends in the name of a task matters only to runs of that task."""
    foreign = tuple(f" {task}" for task in {s.task for s in other.samples} - {s.task for s in run.samples})
    keys = [key for key in _conditions(other) if key not in _conditions(run) and not key.endswith(foreign)]
    return [f"{label} does not record its {', '.join(keys)}, which may differ."] if keys else []


def _conditions(run: Run) -> dict[str, Any]:
    recorded = {key: value for key, value in run.conditions.items() if value is not None}
    return {"judge name": judge_label(run), "generalize": run.generalize, **recorded}


def _first_difference(path: str, a: Any, b: Any) -> tuple[str, Any, Any]:
    if isinstance(a, dict) and isinstance(b, dict):
        for key in a | b:
            if a.get(key) != b.get(key):
                return _first_difference(f"{path}.{key}", a.get(key), b.get(key))
    return path, a, b


def _key(sample: Sample) -> tuple:
    return sample.model, sample.method, sample.task, sample.concept, sample.instruction, sample.sample


def _clashes(run: Run, samples: dict[tuple, Sample], settings: dict[str, Any]) -> list[str]:
    """The methods whose name an earlier run used for something else."""
    clashing = [s.method for s in run.samples if not _same(s, samples.get(_key(s), s))]
    for model, methods in run.settings.items():
        for method, concepts in methods.items():
            earlier = settings.get(model, {}).get(method, {})
            if any(not _close(used, earlier.get(concept, used)) for concept, used in concepts.items()):
                clashing.append(method)
    return list(dict.fromkeys(clashing))


def _same(a: Sample, b: Sample) -> bool:
    """A judge may rate one answer in two ways. Where there is no answer, only the scores can tell."""
    return a.answer == b.answer and (bool(a.answer) or _close(a.scores, b.scores))


def _close(a: dict[str, Any], b: dict[str, Any]) -> bool:
    return all(
        isclose(a[key], b[key], rel_tol=1e-4, abs_tol=1e-6)
        if isinstance(a[key], float) and isinstance(b[key], float)
        else a[key] == b[key]
        for key in a.keys() & b.keys()
    )
