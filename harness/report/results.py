"""What a run returns, and the two doors to it: `publish` and `load`."""

import json
from collections.abc import Sequence
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from harness.errors import SteerboardError
from harness.report import exports, storage
from harness.report.board import Board
from harness.report.caption import caption, notes
from harness.report.merge import merge
from harness.report.selection import check_names, select
from harness.report.storage import LEADERBOARD, RUN, SAMPLES
from harness.report.tables import leaderboard_tables
from harness.report.terminal import print_tables
from harness.stats.leaderboard import Row
from harness.stats.run import Run

if TYPE_CHECKING:
    import pandas

STAMP = ".published"  # a digest of the other outputs and of the code that made them
REPORTS = (LEADERBOARD, "leaderboard.md", "leaderboard.tex", "leaderboard.csv", "report.html")
OUTPUTS = (SAMPLES, RUN, *REPORTS, STAMP)


class Results(Board):
    """`run` holds every answer, and `rows` the leaderboard."""

    def __init__(
        self, run: Run, metrics: Sequence[str] = (), order: Sequence[str] = (), folders: Sequence[Path] = ()
    ):
        super().__init__(run, metrics, order)
        self.folders = list(folders)  # where the results were loaded from, or published to

    def to_frame(self) -> "pandas.DataFrame":
        """The leaderboard, with a row for each model, task, metric and method."""
        import pandas

        return pandas.DataFrame(map(vars, self.rows))

    def samples_frame(self) -> "pandas.DataFrame":
        """A row for each answer, with columns such as `scores.harmonic`."""
        return exports.samples_frame(self.run)

    def differences(self) -> "pandas.DataFrame":
        """The paired difference, interval and p-values for every pair of ranked methods."""
        import pandas

        return pandas.DataFrame(vars(each) for column in self.columns for each in self.paired(column))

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
        run = select(self.run, reference, method=methods, model=models, task=tasks, concept=concepts)
        if metrics:
            check_names("metric", metrics, (column.name for column in Board(run).columns))
        return Results(run, list(dict.fromkeys(metrics)) or self.metrics, methods or self.order, self.folders)

    def print(self, console: Console | None = None) -> None:
        tables = leaderboard_tables(self, per_model=False)
        print_tables(console or Console(), tables, [caption(self.run), *notes(self)])

    def save(self, folder: str | PathLike[str], parquet: bool = False, alpaca_eval: bool = False) -> None:
        """Writes the leaderboard, the page, and every figure and table as a file of its own."""
        from harness.report.files import figure_files, leaderboard_files, table_files

        folder = Path(folder)
        storage.refuse_newer(folder)
        if (folder / RUN).exists() and (self.metrics or storage.read_run(folder) != self.run):
            raise SteerboardError(f"{folder} holds the reports of a whole run. Choose another folder.")
        files: dict[str, str | bytes] = {**leaderboard_files(self), **table_files(self), **figure_files(self)}
        files.update(exports.parquet_file(self.run) if parquet else {})
        files.update(exports.alpaca_eval_files(self.run) if alpaca_eval else {})
        storage.write_files(folder, files)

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
    files = storage.run_files(run)
    if _up_to_date(folder, files):
        stored = json.loads((folder / LEADERBOARD).read_bytes())
        results.rows, results.averages = ([Row(**row) for row in stored[key]] for key in ("rows", "averages"))
        return results

    from harness.report.files import leaderboard_files

    storage.refuse_newer(folder)
    files |= leaderboard_files(results)
    stamp = _digest([files[name].encode() for name in (SAMPLES, RUN, *REPORTS)])
    storage.write_files(folder, files | {STAMP: stamp})
    return results


def load(*folders: str | PathLike[str], force: bool = False) -> Results:
    """Reads one results folder, or merges several. `force` merges runs that were not measured alike."""
    paths = list({Path(folder).resolve(): Path(folder) for folder in folders}.items())
    if not paths:
        raise SteerboardError("Name at least one results folder.")
    names = [resolved.name for resolved, _ in paths]
    labels = [name if names.count(name) == 1 else f"{name} {place}" for place, name in enumerate(names, 1)]
    runs = [storage.read_run(path) for _, path in paths]
    run = runs[0] if len(runs) == 1 else merge(dict(zip(labels, runs, strict=True)), force)
    return Results(run, folders=[resolved for resolved, _ in paths])


def _up_to_date(folder: Path, files: dict[str, str]) -> bool:
    try:
        *contents, stamp = ((folder / name).read_bytes() for name in OUTPUTS)
    except OSError:
        return False
    return (
        contents[:2] == [files[SAMPLES].encode(), files[RUN].encode()] and stamp == _digest(contents).encode()
    )


def _digest(contents: list[bytes]) -> str:
    package = Path(__file__).parents[1]
    code = sorted(
        path for pattern in ("stats/*.py", "report/*.py", "report/assets/*") for path in package.glob(pattern)
    )
    return sha256(b"\0".join([*contents, *(path.read_bytes() for path in code)])).hexdigest()
