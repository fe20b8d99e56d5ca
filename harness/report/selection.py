"""The part of a run that a user asks to see."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from harness.errors import SteerboardError, did_you_mean
from harness.records import MIN_CONCEPTS
from harness.stats.run import Run


def check_names(kind: str, chosen: Iterable[str], known: Iterable[str]) -> None:
    known = set(known)
    for name in chosen:
        if name not in known:
            raise SteerboardError(f"These results have no {kind} '{name}'. {did_you_mean(name, known)}")


def select(run: Run, reference: str | None, **chosen: Sequence[str]) -> Run:
    """`chosen` maps fields of a Sample to the values to keep. An empty list keeps all."""
    samples, trials = run.samples, run.trials
    for field, names in chosen.items():
        check_names(field, names, (getattr(sample, field) for sample in run.samples))
        if names:
            samples = [sample for sample in samples if getattr(sample, field) in names]
            trials = [trial for trial in trials if getattr(trial, field, names[0]) in names]
    if not samples:
        raise SteerboardError("No answer matches all of these choices together.")
    if reference is not None:
        check_names("method", [reference], (sample.method for sample in samples))
    concepts = {sample.concept for sample in samples}
    settings = {
        model: {method: {c: used[c] for c in used if c in concepts} for method, used in methods.items()}
        for model, methods in run.settings.items()
    }
    if chosen.get("concept") and len(concepts) < MIN_CONCEPTS:
        run = replace(run, generalize="instructions")  # the caption says so
    return replace(
        run, samples=samples, trials=trials, settings=settings, reference=reference or run.reference
    )
