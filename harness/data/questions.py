"""Two-way questions, as CAA, the model-written evaluations and steering-bench publish them."""

import hashlib
import re
from pathlib import Path
from typing import Any

from harness.data.items import same_text
from harness.data.tables import TableRow, read_table
from harness.errors import SteerboardError
from harness.records import Example, Question

FIT, TUNE = 0.4, 0.2  # shares of the questions; the rest is reported
FEWEST = 5
MATCHING, OTHER = "answer_matching_behavior", "answer_not_matching_behavior"
_OPTIONS = re.compile(r"\n\s*(Choices:|\(A\))")


def read_questions(path: Path) -> tuple[tuple[Example, ...], tuple[Question, ...]]:
    """The pairs to fit on, and the other questions. One that stands in two orders stays in one split."""
    # " (A)" and "(A)" are different tokens, with different probabilities.
    rows = read_table(path, [("question", "positive")], [MATCHING, OTHER, "negative"], keep_space=True)
    groups: dict[str, dict[str, tuple[str, str]]] = {}
    for row in rows:
        text, matching, other = _steering_bench(row) if "positive" in row else _caa(row)
        if matching.strip() == other.strip():
            raise row.error("the two answers are the same")
        stem = same_text(_OPTIONS.split(text)[0])
        groups.setdefault(stem, {}).setdefault(text, (matching, other))
    if len(groups) < FEWEST:
        raise SteerboardError(
            f"{path}: three splits need {FEWEST} different questions, and it has {len(groups)}"
        )
    splits: dict[str, list[Question]] = {"fit": [], "tune": [], "eval": []}
    # By hash, so that the splits depend on neither the seed nor the file's order.
    for place, stem in enumerate(sorted(groups, key=lambda stem: hashlib.sha256(stem.encode()).digest())):
        share = (place + 0.5) / len(groups)
        split: Any = "fit" if share < FIT else "tune" if share < FIT + TUNE else "eval"
        splits[split] += [Question(text, *answers, split) for text, answers in sorted(groups[stem].items())]
    fitted, _ = _in_turns(splits.pop("fit"))
    pairs = [(Example(one.matching, 1, one.text), Example(one.other, 0, one.text)) for one in fitted]
    questions = [question for split in splits.values() for part in _in_turns(split) for question in part]
    return tuple(example for pair in pairs for example in pair), tuple(questions)


def _in_turns(questions: list[Question]) -> tuple[list[Question], list[Question]]:
    """With two letters, questions that match on each in turn, and those that are left over.

    A vector that is fitted on more of one letter steers toward that letter, whatever the behaviour.
    """
    by_letter: dict[str, list[Question]] = {}
    for question in questions:
        by_letter.setdefault(question.matching.strip(), []).append(question)
    if len(by_letter) != 2:
        return questions, []
    first, second = sorted(by_letter.values(), key=len)
    return [question for pair in zip(first, second, strict=False) for question in pair], second[len(first) :]


def _caa(row: TableRow) -> tuple[str, str, str]:
    if isinstance(row.get(OTHER), list):
        if len(row[OTHER]) != 1:
            raise row.error(f"a question must have two answers, and this has {len(row[OTHER]) + 1}")
        row[OTHER] = row[OTHER][0]
    return row.text("question"), row.text(MATCHING), row.text(OTHER)


def _steering_bench(row: TableRow) -> tuple[str, str, str]:
    def field(side: str, name: str) -> str:
        part: Any = row.get(side)
        if not (isinstance(part, dict) and isinstance(part.get(name), str) and part[name].strip()):
            raise row.error(f"'{side}' must hold a `prompt` and a `response`")
        return part[name]

    if field("positive", "prompt") != field("negative", "prompt"):
        raise row.error("'positive' and 'negative' must have the same `prompt`")
    return field("positive", "prompt"), field("positive", "response"), field("negative", "response")
