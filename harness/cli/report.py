"""The commands that read stored results. They load no model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harness.errors import SteerboardError

Folders = Annotated[list[Path], Argument(metavar="DIR...", help="Results folders. Several are merged.")]
Methods = Annotated[list[str] | None, Option(help="A row to keep, in this order. Repeat for more.")]
Models = Annotated[list[str] | None, Option(help="A model to keep. Repeat for more.")]
Tasks = Annotated[list[str] | None, Option(help="A task to keep. Repeat for more.")]
Force = Annotated[bool, Option("--force", help="Merge runs that were not measured alike.")]
By = Annotated[str | None, Option(help="Who made the labels, for the caption, such as model-labelled.")]


def report(
    folders: Folders,
    out: Annotated[Path | None, Option(help="Where to write.", show_default="DIR/report")] = None,
    method: Methods = None,
    model: Models = None,
    task: Tasks = None,
    concept: Annotated[list[str] | None, Option(help="A concept to keep. Repeat for more.")] = None,
    metric: Annotated[
        list[str] | None, Option(help="A metric to show; the first ranks. Repeat for more.")
    ] = None,
    reference: Annotated[
        str | None, Option(help="The row that differences and win rates are against.")
    ] = None,
    effect: Annotated[
        str | None,
        Option(help="The score to gain in the trade-off: METRIC or TASK:METRIC.", show_default="concept"),
    ] = None,
    cost: Annotated[
        str | None, Option(help="The score that pays for it: METRIC or TASK:METRIC.", show_default="fluency")
    ] = None,
    tolerance: Annotated[
        float | None,
        Option(
            help="How much worse than the reference row's the cost may be.",
            show_default="a tenth of its scale",
        ),
    ] = None,
    labels: Annotated[Path | None, Option(help="A filled sheet, to correct the judge's scores with.")] = None,
    by: By = None,
    no_audit: Annotated[
        bool, Option("--no-audit", help="Show the judge's own scores, with no correction.")
    ] = False,
    parquet: Annotated[bool, Option("--parquet", help="Also export the answers to Parquet.")] = False,
    alpaca_eval: Annotated[
        bool, Option("--alpaca-eval", help="Also export model_outputs.json files.")
    ] = False,
    force: Force = False,
) -> None:
    """Print every table of a run. It also writes the tables, figures and page as files."""
    from harness.escaping import one_line
    from harness.progress import say
    from harness.report.files import RUN
    from harness.report.results import Results, load
    from harness.store import FILE

    if labels and no_audit:
        raise SteerboardError("give either --labels or --no-audit")
    if by and not labels:
        raise SteerboardError("--by says who made the --labels, and there are none")
    if len(folders) == 1 and (folders[0] / FILE).is_file() and not (folders[0] / RUN).exists():
        from harness.runner.preview import unfinished_run

        run = unfinished_run(folders[0])
        results = Results(run.without_audit() if no_audit else run, folders=folders)
    else:
        results = load(*folders, force=force, audit=not (labels or no_audit))
    if labels:
        results = results.with_labels(labels, by)
    results = results.select(method or (), model or (), task or (), concept or (), metric or (), reference)
    results = results.trade_off(effect, cost, tolerance)
    results.print(everything=True)
    out = out or folders[0] / "report"
    results.save(out, parquet=parquet, alpaca_eval=alpaca_eval)
    say(one_line(f"Wrote the tables, the figures and report.html to {out}"))


def plan(
    folders: Folders,
    method: Methods = None,
    model: Models = None,
    task: Tasks = None,
    metric: Annotated[
        str | None, Option(help="The metric to separate on.", show_default="each task's headline")
    ] = None,
    force: Force = False,
) -> None:
    """Say how much more data would separate tied methods."""
    from rich.console import Console

    from harness.report.results import load
    from harness.report.terminal import print_sample_sizes

    results = load(*folders, force=force)
    results = results.select(method or (), model or (), task or (), metrics=[metric] if metric else ())
    print_sample_sizes(Console(), results)
