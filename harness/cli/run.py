"""steerboard run, and steerboard score."""

from pathlib import Path
from typing import Annotated

import typer

Config = Annotated[Path, typer.Argument(help="The matrix, as YAML.")]
DEFAULT_CONFIG = Path("benchmarks.yaml")


def run(
    config: Config = DEFAULT_CONFIG,
    out: Annotated[Path | None, typer.Option(help="By default, results/NAME beside the config.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the config, and estimate the work that is left.")
    ] = False,
    workers: Annotated[int | None, typer.Option(help="Generate on so many Ray workers.")] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="The Ray cluster to put them on.")
    ] = None,
) -> None:
    """Run or resume a matrix. It prints the leaderboard, and writes the reports."""
    from harness import api
    from harness.config.resources import missing
    from harness.errors import SteerboardError
    from harness.progress import say

    if config == DEFAULT_CONFIG and not config.exists():
        raise SteerboardError(f"{missing(config)} Name a config, or write one with `steerboard init`.")
    if dry_run:
        return _print_matrix(config, out, has_workers=bool(workers or ray))
    results = api.run(config, out, workers=workers, ray=ray)
    results.print()
    say(f"Tables, answers and report.html are in {api.folder_for(api.read_source(config), out)}")
    raise typer.Exit(1 if results.run.failures else 0)


def score(
    answers: Annotated[Path, typer.Argument(help="A table of method, concept, instruction and answer.")],
    out: Annotated[Path, typer.Option(help="The folder for the results.")],
    judge: Annotated[str, typer.Option(help="A name in judges/, a YAML file, or none.")] = "local",
    model: Annotated[str | None, typer.Option(help="The model to measure token metrics with.")] = None,
) -> None:
    """Make a leaderboard from answers that were generated elsewhere."""
    from harness import api

    results = api.score(answers, out, judge, model)
    results.print()
    raise typer.Exit(1 if results.run.failures else 0)


def _print_matrix(config: Path, out: Path | None, has_workers: bool) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    from harness.analyses.base import read_analyses
    from harness.api import folder_for, plan_for, read_source
    from harness.extends.join import dry_run_sentence
    from harness.runner.demand import demand_of
    from harness.runner.estimate import estimates
    from harness.runner.preview import check_layers, missing_work, unwritten_prompts

    source = read_source(config)
    folder = folder_for(source, out)
    plan, published = plan_for(source, folder)
    work = missing_work(plan, folder)
    check_layers(plan, work)
    console = Console(markup=False, highlight=False, emoji=False)
    read_analyses(plan)
    for subject in plan.subjects:
        counts = (Column(name, justify="right") for name in ("tuning answers", "eval answers", "judge calls"))
        title = f"{subject.spec.title}; concepts: {len(subject.concepts)}; tasks: {', '.join(plan.tasks)}"
        table = Table("method", "tuned", *counts, title=title, box=None)
        for one in (one for one in work if one.model == subject.spec.title):
            numbers = (one.tune_answers, one.eval_answers, one.judge_calls)
            table.add_row(one.row.name, ", ".join(sorted(one.tuned)), *(f"{n:,}" for n in numbers))
        console.print(table)
        shown = [f"{concept.name} ({concept.kind})" for concept in subject.concepts]
        console.print(f"Concepts: {', '.join(shown[:12])}{' and more' if shown[12:] else ''}.")
    answers = sum(one.tune_answers + one.eval_answers for one in work)
    calls = sum(one.judge_calls for one in work)
    named = ", ".join(dict.fromkeys(judge.name for judge in plan.judges.values() if judge)) or "none"
    console.print(f"At most {answers:,} generations and {calls:,} judge calls (judge: {named}).")
    if published:
        console.print(dry_run_sentence(plan, published))
    console.print("What the results folder holds already is not counted. Identical answers are made once.")
    for sentence in estimates(demand_of(plan, work, unwritten_prompts(plan, folder)), has_workers):
        console.print(sentence)
