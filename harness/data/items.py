"""Turns rows into items, and divides those into a tune and an eval split."""

import hashlib
import json
import random
from collections.abc import Iterable
from pathlib import Path

from harness.data import hub
from harness.data.tables import Columns, TableRow, folded, plain, read_table
from harness.records import Item

ROLES = ("system", "user", "assistant")


def read_items(
    data: str, column: str | None, subset: str | None, split: str, revision: str | None
) -> list[Item]:
    """The items of a file, a file on the hub (hf://...), or a dataset that `datasets` loads."""
    required = [column or ("instruction", "messages")]
    column = column or "instruction"
    optional = ["input"] if plain(column) == "instruction" else []  # Alpaca's layout
    if data.startswith("hf://"):
        rows = read_table(hub.download_file(data, revision), required, optional)
    elif Path(data).is_file():
        rows = read_table(Path(data), required, optional)
    else:
        rows = hub.read_dataset(data, Columns(required, optional), subset, split, revision)
    return [item_of(row, column) for row in rows]


def item_of(row: TableRow, column: str) -> Item:
    """A row's instruction or conversation. With both, the conversation comes before the instruction."""
    is_conversation = column == "messages" or isinstance(row.get(column), list)
    turns = _turns(row, column if is_conversation else "messages")
    instruction = "" if is_conversation else row.text(column, may_be_empty=bool(turns))
    if instruction.strip() and column != "input":
        instruction = _with_input(instruction, row.text("input", may_be_empty=True).strip())
    last = max((i for i, (role, _) in enumerate(turns) if role == "user"), default=None)
    if last is not None and instruction.strip() in ("", turns[last][1].strip()):
        instruction, turns = turns[last][1], turns[:last]  # a final assistant turn is a reference answer
    if not instruction.strip():
        raise row.error("the conversation's last user turn is missing or empty")
    return Item(instruction, turns)


def _with_input(instruction: str, given: str) -> str:
    """Alpaca's layout keeps the text to work on in a column of its own. Some copies hold it in both."""
    if not given or instruction.rstrip().endswith(f"\n{given}"):
        return instruction
    return f"{instruction.rstrip()}\n\n{given}"


def _turns(row: TableRow, column: str) -> tuple[tuple[str, str], ...]:
    messages = row.get(column) or []
    try:
        messages = json.loads(messages) if isinstance(messages, str) else messages  # a CSV cell
        turns = tuple((message["role"], message["content"]) for message in messages)
        for _, content in turns:
            str.encode(content)
    except (ValueError, TypeError, KeyError, RecursionError):
        shape = '[{"role": "user", "content": "text"}, ...]'
        raise row.error(f"'{column}' must be a conversation, {shape}, not {messages!r:.60}") from None
    for role, _ in turns:
        if role not in ROLES:
            raise row.error(f"unknown role {role!r:.40}. Choose from: {', '.join(ROLES)}.")
    return turns


def same_text(text: str) -> str:
    """A key that is equal for texts that differ only in case, spacing, curly quotes or Unicode form."""
    return "".join(folded(text).split())


def divide(
    items: Iterable[Item], tune_fraction: float, shuffle_seed: int | None
) -> tuple[tuple[Item, ...], tuple[Item, ...]]:
    """(tune, eval). Exact repeats count once, and near repeats stay together."""
    groups: dict[str, list[Item]] = {}
    for item in dict.fromkeys(items):
        groups.setdefault(same_text(item.instruction), []).append(item)
    keys = list(groups)
    if shuffle_seed is None:
        # By hash, so that reordering the file changes nothing and a new row moves at most one other.
        keys.sort(key=lambda key: hashlib.sha256(key.encode()).digest())
    else:
        random.Random(shuffle_seed).shuffle(keys)
    cut = min(int(len(keys) * tune_fraction + 1e-9), len(keys) - 1)

    def members(keys: list[str]) -> tuple[Item, ...]:
        return tuple(item for key in keys for item in sorted(groups[key], key=repr))

    return members(keys[:cut]), members(keys[cut:])
