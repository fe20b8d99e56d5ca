"""The commands that read stored results. They load no model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Folders = Annotated[list[Path], Argument(metavar="DIR...", help="Results folders. Several are merged.")]
Methods = Annotated[list[str] | None, Option(help="A row to keep, in this order. Repeat for more.")]
Models = Annotated[list[str] | None, Option(help="A model to keep. Repeat for more.")]
Tasks = Annotated[list[str] | None, Option(help="A task to keep. Repeat for more.")]
Force = Annotated[bool, Option("--force", help="Merge runs that differ in rubric, split or decoding.")]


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
    parquet: Annotated[bool, Option("--parquet", help="Also export the answers to Parquet.")] = False,
    alpaca_eval: Annotated[
        bool, Option("--alpaca-eval", help="Also export model_outputs.json files.")
    ] = False,
    force: Force = False,
) -> None:
    """Write tables, figures and a page from stored results."""
    from rich.console import Console

    from harness.report.results import load
    from harness.report.text import one_line

    results = load(*folders, force=force)
    results = results.select(method or (), model or (), task or (), concept or (), metric or (), reference)
    results.print()
    out = out or folders[0] / "report"
    results.save(out, parquet=parquet, alpaca_eval=alpaca_eval)
    Console().out(one_line(f"Wrote the tables, the figures and report.html to {out}"), highlight=False)


def plan(
    folders: Folders,
    method: Methods = None,
    model: Models = None,
    task: Tasks = None,
    metric: Annotated[
        str | None, Option(help="The metric to separate on.", show_default="each task's first")
    ] = None,
    force: Force = False,
) -> None:
    """Say how many more instructions or concepts would separate tied methods."""
    from rich.console import Console

    from harness.report.planning import EXPLANATION, plan_tables
    from harness.report.results import load
    from harness.report.terminal import print_tables

    results = load(*folders, force=force)
    results = results.select(method or (), model or (), task or (), metrics=[metric] if metric else ())
    tables = plan_tables(results)
    print_tables(Console(), tables, [EXPLANATION if tables else "No two ranked methods are tied."])
