"""The commands that correct a finished run with labels. They load no model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harness.cli.report import By, Folders, Force, Methods, Models, Tasks
from harness.errors import SteerboardError


def sheet(
    folders: Folders,
    share: Annotated[float, Option(help="The share of the items to label. 1 takes all.")] = 0.2,
    out: Annotated[Path, Option(help="The sheet, as .csv or .jsonl.")] = Path("sheet.csv"),
    method: Methods = None,
    model: Models = None,
    task: Tasks = None,
    force: Force = False,
) -> None:
    """Write a blind sheet of answers to label, and its rubric."""
    import shlex

    from harness.escaping import one_line
    from harness.phrases import counted
    from harness.progress import say
    from harness.report.results import load
    from harness.report.sheet import draw, write_sheet

    if not 0 < share <= 1:
        raise SteerboardError(f"--share must be above 0 and at most 1, such as 0.2, and not {share:g}")
    results = load(*folders, force=force, audit=False).select(method or (), model or (), task or ())
    answers = draw(results.run, share)
    rubric = write_sheet(answers, out)
    items = counted(len({answer.item for answer in answers}), "item")
    say(one_line(f"Wrote {out}, with {counted(len(answers), 'answer')} to {items}, and {rubric}."))
    command = shlex.join(["steerboard", "report", *map(str, folders), "--labels", str(out)])
    say(one_line(f"When it is filled in: {command} --by WHO"))


def audit(
    folder: Annotated[Path, Argument(metavar="DIR", help="A results folder.")],
    labels: Annotated[Path, Option(help="A filled sheet.")],
    out: Annotated[Path, Option(help="The results folder to write. It may be DIR itself.")],
    by: By = None,
) -> None:
    """Join a run and its labels in one results folder."""
    from harness.escaping import one_line
    from harness.progress import say
    from harness.report.files import RUN
    from harness.report.results import load, publish, refuse_taken

    results = load(folder, audit=False)
    if not (out / RUN).exists():
        refuse_taken(out)
    elif load(out, audit=False).run != results.run:
        raise SteerboardError(f"{out} holds another run, which would be replaced. Choose another folder.")
    run = results.with_labels(labels, by).run
    publish(run, out).print()
    for note in run.audit.labels.notes if run.audit and run.audit.labels else ():
        say(one_line(note))
