"""Prints what `steerboard judge check` found."""

import json
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from harness.escaping import one_line
from harness.judges.checking import Comparison, Disagreement, summarise


def show(judge: str, reference: str, file: str, comparisons: Sequence[Comparison], worst: int) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    judge, reference, file = map(_line, (judge, reference, file))
    console.print(f"{judge} against {reference}, on {file}")
    table = Table("criterion", "kappa", "95% interval", "n", "unscored", box=box.SIMPLE_HEAD)
    for one in comparisons:
        kappa = "undefined" if one.kappa is None else f"{one.kappa:.2f}"
        interval = "{:.2f} to {:.2f}".format(*one.interval) if one.interval else "-"
        table.add_row(one.criterion, kappa, interval, str(one.n), str(one.unscored))
    console.print(table)
    for one in comparisons:
        table = Table(one.criterion, *(f"{judge} {rating}" for rating in range(3)), box=box.SIMPLE_HEAD)
        for rating, counts in enumerate(one.confusion):
            table.add_row(f"{reference} {rating}", *map(str, counts))
        console.print(table)
        for case in one.disagreements[:worst]:
            console.print(f"  {reference} {case.reference}, {judge} {case.rating}", style="bold")
            console.print(_describe(one.criterion, case), soft_wrap=True)
    agreement = summarise(comparisons, f"{file}, against {reference}").model_dump()
    console.print("\nKappa is quadratic weighted. To state it in reports, add this to the judge's YAML:")
    console.print(f"agreement: {json.dumps(agreement)}", soft_wrap=True)


def _describe(criterion: str, case: Disagreement) -> str:
    about = {"concept": case.answer.concept.name, "instruction": case.answer.instruction}
    parts = {criterion: about.get(criterion), "answer": case.answer.text or "(empty)", "judge": case.trace}
    return "\n".join(f"    {name}: {_line(text)}" for name, text in parts.items() if text)


def _line(text: str, limit: int = 300) -> str:
    """Shortened, with line breaks and terminal codes spelled out."""
    spelled = one_line(text[:limit].replace("\n", r"\n"))
    return spelled + ("..." if len(text) > limit else "")
