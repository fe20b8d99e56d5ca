"""`Results`, which a run returns, with `publish` to write them and `load` to read them."""

import json
import re
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from harness.errors import SteerboardError, did_you_mean
from harness.progress import with_stand_ins
from harness.records import MIN_CONCEPTS
from harness.report import files
from harness.report.files import LEADERBOARD, RUN, SAMPLES
from harness.report.merge import merge
from harness.report.terminal import print_brief, print_everything
from harness.report.trade_off import TradeOff, trade_off_of
from harness.stats.leaderboard import Leaderboard, LeaderboardRow
from harness.stats.run import Run

if TYPE_CHECKING:
    import pandas

    from harness.runner.variants import Variant

STAMP = ".published"  # a digest of the other outputs and of the code that made them
REPORTS = (LEADERBOARD, "leaderboard.md", "leaderboard.tex", "leaderboard.csv", "report.html")
OUTPUTS = (SAMPLES, RUN, *REPORTS, STAMP)


class Results(Leaderboard):
    """`run` holds every answer, and `rows` the leaderboard."""

    def __init__(
        self, run: Run, metrics: Sequence[str] = (), order: Sequence[str] = (), folders: Sequence[Path] = ()
    ):
        super().__init__(run, metrics, order)
        self.folders = list(folders)  # where the results were loaded from, or published to
        self.lent: tuple[Any, Any] | None = None  # the model and tokenizer that `run` was given
        self._trade_off: TradeOff | None = None

    def variant(self, row: str, concept: str | None = None, model: str | None = None) -> "Variant":
        """A row at its tuned values. `concept` and `model` are needed where the run has several."""
        from harness.runner.reopen import open_variant

        if len(self.folders) != 1:
            raise SteerboardError("a variant belongs to one run, so load that run's folder alone")
        return open_variant(self.folders[0], row, concept, model, self.lent)

    def to_frame(self) -> "pandas.DataFrame":
        """The leaderboard, with a row for each model, task, metric and method."""
        import pandas

        return pandas.DataFrame(map(vars, self.rows))

    def samples_frame(self) -> "pandas.DataFrame":
        """A row for each answer, with columns such as `scores.harmonic`."""
        return files.samples_frame(self.run)

    def differences(self) -> "pandas.DataFrame":
        """The paired difference, interval and p-values for every pair of ranked methods."""
        import pandas

        return pandas.DataFrame(vars(each) for column in self.columns for each in column.differences)

    def select(
        self,
        methods: Sequence[str] = (),
        models: Sequence[str] = (),
        tasks: Sequence[str] = (),
        concepts: Sequence[str] = (),
        metrics: Sequence[str] = (),
        reference: str | None = None,
    ) -> "Results":
        """A part of the results, ranked afresh. Methods and metrics keep the order given."""
        if methods and reference and reference not in methods:
            methods = [*methods, reference]
        run = selected(self.run, reference, method=methods, model=models, task=tasks, concept=concepts)
        if metrics:
            _check_names("metric", metrics, (column.name for column in Leaderboard(run).columns))
        part = Results(run, list(dict.fromkeys(metrics)) or self.metrics, methods or self.order, self.folders)
        part.lent = self.lent
        return part

    def with_labels(self, file: str | PathLike[str], by: str | None = None) -> "Results":
        """The results as a filled sheet corrects them. `by` says who made its labels."""
        from harness.runner.audit import with_labels

        labelled = Results(with_labels(self.run, Path(file), by), self.metrics, self.order, self.folders)
        labelled.lent = self.lent
        return labelled

    def trade_off(
        self, effect: str | None = None, cost: str | None = None, tolerance: float | None = None
    ) -> "Results":
        """The same results, whose reports weigh this effect against this cost.

        Each is a metric, or "task:metric". `tolerance` is how much worse than the reference row's
        the cost may be in the table of methods at an equal cost.
        """
        results = copy(self)
        results._trade_off = trade_off_of(results, effect, cost, tolerance)
        return results

    def print(self, console: Console | None = None, everything: bool = False) -> None:
        """Prints the result in brief, or every table and note."""
        console = console or Console()
        with with_stand_ins(console.file):
            if everything:
                print_everything(console, self, self._trade_off or trade_off_of(self))
            else:
                print_brief(console, self, self.folders)

    def save(self, folder: str | PathLike[str], parquet: bool = False, alpaca_eval: bool = False) -> None:
        """Writes the leaderboard, the page, and every figure and table as a file of its own."""
        folder, trade_off = Path(folder), self._trade_off or trade_off_of(self)
        files.refuse_newer(folder)
        if (folder / RUN).exists() and (self.metrics or files.read_run(folder) != self.run):
            raise SteerboardError(f"{folder} holds the reports of a whole run. Choose another folder.")
        contents = files.table_and_figure_files(self, trade_off)
        contents.update(files.leaderboard_files(self, trade_off))
        if parquet:
            contents["answers.parquet"] = self.samples_frame().to_parquet(index=False)
        if alpaca_eval:
            contents.update(files.alpaca_eval_files(self.run))
        files.write_files(folder, contents)

    def __repr__(self) -> str:
        console = Console(width=100, color_system=None, force_jupyter=False)
        with console.capture() as captured:
            self.print(console)
        return captured.get()

    def _repr_html_(self) -> str:
        from harness.report.page import fragment

        return fragment(self)


def publish(run: Run, folder: str | PathLike[str]) -> Results:
    """Writes OUTPUTS to the folder, unless they are up to date."""
    folder, results = Path(folder), Results(run, folders=[Path(folder).resolve()])
    if not run.samples:
        raise SteerboardError(" ".join(["There is no answer to report.", *run.failures]))
    contents = files.run_files(run)
    if _up_to_date(folder, contents):
        stored = json.loads((folder / LEADERBOARD).read_bytes())
        results.rows = [LeaderboardRow(**row) for row in stored["rows"]]
        results.averages = [LeaderboardRow(**row) for row in stored["averages"]]
        return results
    files.refuse_newer(folder)
    contents |= files.leaderboard_files(results, trade_off_of(results))
    stamp = _digest([contents[name].encode() for name in (SAMPLES, RUN, *REPORTS)])
    files.write_files(folder, contents | {STAMP: stamp})
    return results


def refuse_taken(folder: Path) -> None:
    """For a folder that holds no run: `publish` must not replace someone else's files."""
    if taken := [name for name in OUTPUTS if (folder / name).exists()]:
        raise SteerboardError(
            f"{folder} holds a '{taken[0]}' that this run did not write. Choose another folder."
        )


def load(*folders: str | PathLike[str], force: bool = False, audit: bool = True) -> Results:
    """Reads one results folder, or merges several. `force` merges runs that were not measured alike.

    With `audit=False` the scores are the judge's own, whatever audit the runs have.
    """
    found = [files.results_folder(Path(folder)) for folder in folders]
    paths = list({folder.resolve(): folder for folder in found}.items())
    if not paths:
        raise SteerboardError("Name at least one results folder.")
    names = [resolved.name for resolved, _ in paths]
    labels = [name if names.count(name) == 1 else f"{name} {place}" for place, name in enumerate(names, 1)]
    runs = [files.read_run(path) for _, path in paths]
    if not audit:
        runs = [run.without_audit() for run in runs]
    run = runs[0] if len(runs) == 1 else merge(dict(zip(labels, runs, strict=True)), force)
    return Results(run, folders=[resolved for resolved, _ in paths])


def _check_names(kind: str, chosen: Iterable[str], known: Iterable[str]) -> None:
    known = set(known)
    for name in chosen:
        if name not in known:
            raise SteerboardError(f"These results have no {kind} '{name}'. {did_you_mean(name, known)}")


def selected(run: Run, reference: str | None, **chosen: Sequence[str]) -> Run:
    """`chosen` maps fields of a Sample to the values to keep. An empty list keeps all."""
    samples, trials = run.samples, run.trials
    for field, names in chosen.items():
        _check_names(field, names, run.names(field))
        if names:
            samples = [sample for sample in samples if getattr(sample, field) in names]
            trials = [trial for trial in trials if getattr(trial, field, names[0]) in names]
    if not samples:
        raise SteerboardError("No answer matches all of these choices together.")
    if reference is not None:
        _check_names("method", [reference], (sample.method for sample in samples))
    concepts = {sample.concept for sample in samples}
    settings = {
        model: {method: {c: used[c] for c in used if c in concepts} for method, used in methods.items()}
        for model, methods in run.settings.items()
    }
    if chosen.get("concept") and len(concepts) < MIN_CONCEPTS:
        run = replace(run, generalize="instructions")  # the caption says so
    notes = _notes_on(run, rows={sample.method for sample in samples})
    return replace(
        run,
        samples=samples,
        trials=trials,
        settings=settings,
        notes=notes,
        reference=reference or run.reference,
    )


def _notes_on(run: Run, rows: set[str]) -> list[str]:
    """Without those that concern only other rows. Such a note starts as "model, row, row: " does."""
    others = [name for name in run.names("method") if name not in rows]
    if not others:
        return run.notes
    model, row = ("|".join(map(re.escape, names)) for names in (run.names("model"), others))
    return [note for note in run.notes if not re.match(f"(({model}|{row}), )*({row}): ", note)]


def _up_to_date(folder: Path, run_files: dict[str, str]) -> bool:
    try:
        *contents, stamp = ((folder / name).read_bytes() for name in OUTPUTS)
    except OSError:
        return False
    is_same_run = contents[:2] == [run_files[SAMPLES].encode(), run_files[RUN].encode()]
    return is_same_run and stamp == _digest(contents).encode()


def _digest(contents: list[bytes]) -> str:
    package = Path(__file__).parents[1]
    patterns = ("phrases.py", "stats/*.py", "report/*.py", "report/assets/*")
    code = sorted(path for pattern in patterns for path in package.glob(pattern))
    return sha256(b"\0".join([*contents, *(path.read_bytes() for path in code)])).hexdigest()
