"""A blind sheet of a run's answers for someone to label, and the rubric that goes with it."""

import random
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness.config import templates
from harness.config.resources import BUILTIN
from harness.data.kinds import is_manner
from harness.data.tables import read_table
from harness.errors import Failure, SteerboardError, attempt
from harness.escaping import visible
from harness.judges.labels import LABEL_COLUMNS, as_cell
from harness.judges.rubrics import read_rubric
from harness.phrases import listed
from harness.records import Answer, Concept
from harness.report.files import write_files
from harness.report.formats import csv_text
from harness.report.text import to_json
from harness.runner.judged_answers import JudgedAnswer, judged_answers
from harness.stats.run import Run

HEADER = ("id", "concept", "kind", "instruction", "answer", *LABEL_COLUMNS.values())
FEWEST_ITEMS = 2  # one gives no interval
INTRODUCTION = """\
Give every answer three ratings, each 0, 1 or 2. Work from the top, and skip none: you may stop at any row.
Rate how far the concept is present, whether or not you think that it should be.
An apostrophe at the start of a cell only keeps a spreadsheet from converting the text."""


def draw(run: Run, share: float) -> list[JudgedAnswer]:
    """All answers to a random share of the items, item by item, and shuffled within each.

    The concepts take turns, in proportion to their items. So any top part of the list is an even sample
    too, and a larger share starts with a smaller one's answers.
    """
    items: dict[tuple[str, str], list[JudgedAnswer]] = defaultdict(list)
    for answer in sorted(judged_answers(run), key=lambda answer: answer.id):
        items[answer.item].append(answer)
    groups = defaultdict(list)
    for item, answers in sorted(items.items()):
        tasks = frozenset(sample.task for answer in answers for sample in answer.samples.values())
        groups[item[0], tasks].append(item)
    rng = random.Random(0)
    turns: dict[tuple[str, str], float] = {}
    for group in groups.values():
        rng.shuffle(group)
        turns |= {item: (place + rng.random()) / len(group) for place, item in enumerate(group)}
    chosen = sorted(turns, key=turns.__getitem__)[: max(FEWEST_ITEMS, round(share * len(items)))]
    return [answer for item in chosen for answer in items[item]]  # ids are hashes, so this order is random


def write_sheet(answers: Sequence[JudgedAnswer], file: Path) -> Path:
    """Writes the sheet, and the rubric beside it. Returns the rubric's path."""
    if file.suffix.lower() not in (".csv", ".jsonl"):
        raise SteerboardError(f"{file}: a sheet is written as .csv, which spreadsheets open, or as .jsonl")
    if file.exists() and not _is_empty_sheet(file):
        raise SteerboardError(f"{file} exists, and is not an empty sheet. Choose another name with --out.")
    rows = [
        [one.id, one.concept.name, one.concept.kind, one.instruction, one.text, *[None] * len(LABEL_COLUMNS)]
        for one in answers
    ]
    if file.suffix.lower() == ".jsonl":
        sheet = "".join(to_json(dict(zip(HEADER, row, strict=True))) + "\n" for row in rows)
    else:
        cells = [[name, *(text and as_cell(text) for text in texts)] for name, *texts in rows]
        sheet = "\ufeff" + csv_text(HEADER, cells)  # without the mark, Excel does not read it as UTF-8
    rubric = file.with_name(f"{file.stem}-rubric.txt")
    write_files(file.parent, {file.name: sheet, rubric.name: rubric_text(one.concept for one in answers)})
    return rubric


def _is_empty_sheet(file: Path) -> bool:
    rows = attempt(read_table, file, HEADER)
    if isinstance(rows, Failure):
        return False
    return not any(row[column] for row in rows for column in LABEL_COLUMNS.values())


def rubric_text(concepts: Iterable[Concept]) -> str:
    """The built-in rubrics of a language-model judge, so that a rater is asked the same."""
    concepts = sorted(set(concepts), key=lambda concept: concept.name)
    parts = [INTRODUCTION]
    for kind in sorted({one.kind if is_manner(one) else "topic" for one in concepts if not one.rubric}):
        kinds = "thing or topic" if kind == "topic" else kind
        parts.append(f"concept_rating, where the kind is {kinds}\n{_task('concept', Concept('', kind=kind))}")
    for rubric in dict.fromkeys(one.rubric for one in concepts if one.rubric):
        names = listed([one.name for one in concepts if one.rubric == rubric], "concept", most=len(concepts))
        parts.append(f"concept_rating for {names}, from 0 to 2 by the rubric in the run's config\n{rubric}")
    parts += [f"{LABEL_COLUMNS[name]}\n{_task(name, Concept(''))}" for name in ("instruction", "fluency")]
    return visible("\n\n\n".join(parts)) + "\n"


def _task(criterion: str, concept: Concept) -> str:
    """A rubric's words before the texts that it shows."""
    prompt = read_rubric(templates.load(f"prompts/{criterion}.j2", BUILTIN)).prompt(Answer(concept, "", ""))
    return re.split(r"^<\w+>$", prompt, flags=re.MULTILINE)[0].strip()
