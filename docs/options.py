"""Writes options.md from the docstrings of the options in the code. `make docs` runs it."""

import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from harness.catalog import BLOCKS, Option, entries, options_of
from harness.judges import JudgeSettings
from harness.methods.direction import Direction
from harness.methods.example_states import ReadsExamples
from harness.methods.latch import Latched
from harness.methods.training.objective import Objective
from harness.methods.vector_steering import VectorSteering
from harness.tasks.base import Task
from harness.tasks.side_effects import SideEffect

PAGE = Path(__file__).with_name("options.md")
OPENING = """\
<!-- `make docs` writes this page. To change it, edit the options' docstrings in harness/. -->
# Options

This page lists every key of a [config](configuration.md), with its default in brackets.
`steerboard list NAME` prints one entry with its types, for a plugin too.
"""


@dataclass(frozen=True)
class Chapter:
    title: str
    label: str  # goes before each entry's name, since a method and a task may share one
    opening: str
    shared: dict[type[BaseModel], str]  # the base classes whose options are given once, with their titles
    has_summaries: bool = True  # not where another page says the same of each entry


CHAPTERS = {
    "blocks": Chapter(
        title="Blocks",
        label="Block",
        opening="A block is a group of keys.",
        shared={},
    ),
    "methods": Chapter(
        title="Methods",
        label="Method",
        opening="[Methods](methods.md) explains them. A row also takes `method` and its own `generation`. "
        'An option that is "tuned from" some values is [tuned](tuning.md) unless the row gives it. '
        "A `layer` with no default is [the model's](#block-model).",
        shared={
            VectorSteering: "Vector options",
            ReadsExamples: "Example options",
            Direction: "Direction options",
            Objective: "Training options",
            Latched: "Latch options",
        },
    ),
    "tuners": Chapter(
        title="Tuners",
        label="Tuner",
        opening="[Tuning](tuning.md) explains them.",
        shared={},
        has_summaries=False,
    ),
    "kinds of task": Chapter(
        title="Tasks",
        label="Task",
        opening="[Tasks](tasks.md) and [behaviours](behaviours.md) explain them. "
        "A task that generates no answers refuses `judge`, `metrics` and `generation`.",
        shared={Task: "Task options", SideEffect: "Side effect options"},
        has_summaries=False,
    ),
    "kinds of judge": Chapter(
        title="Judges",
        label="Judge",
        opening="[Judges](judges.md) and [language models as judges](judge-servers.md) explain them.",
        shared={JudgeSettings: "Judge options"},
    ),
    "analyses": Chapter(
        title="Analyses",
        label="Analysis",
        opening="[Analyses](analyses.md) explains them.",
        shared={},
        has_summaries=False,
    ),
}


def page() -> str:
    built_in = [entry for entry in entries(Path()) if entry.has_built_in_options]
    parts = [OPENING + "\n" + " · ".join(link(chapter.title) for chapter in CHAPTERS.values())]
    for kind, chapter in CHAPTERS.items():
        listed = [entry for entry in built_in if entry.kind == kind]
        if kind != "blocks":  # the others register in whichever order they are imported
            listed.sort(key=lambda entry: entry.name)
        titles = chapter.shared | {entry.settings: f"{chapter.label} `{entry.name}`" for entry in listed}
        summaries = {entry.settings: entry.summary for entry in listed if chapter.has_summaries}
        parts += [f"## {chapter.title}", chapter.opening]
        for settings, title in titles.items():
            if paragraphs := section(settings, summaries.get(settings, ""), titles):
                parts += [f"### {title}", *paragraphs]
    return "\n\n".join(parts) + "\n"


def section(settings: type[BaseModel], summary: str, titles: dict[type[BaseModel], str]) -> list[str]:
    """Links to the options that it inherits, and gives only those in which it differs."""
    bases = [base for base in settings.__mro__[1:] if base in titles and differing(base, titles)]
    nearest = [base for base in bases if not any(base in other.__mro__[1:] for other in bases)]
    options, before = options_of(settings), inherited(settings, titles)
    names = {option.name for option in options}
    lines, other_defaults = [], []
    for option in differing(settings, titles):
        if option.name in explained(settings, titles):
            lines.append(line(option, meaning(option, settings, titles)))
        else:
            other_defaults.append(f"`{option.name}` {default(option) or 'none'}")
    sentences = [summary]
    if nearest:
        sentences.append(f"It inherits {' and '.join(link(titles[base]) for base in nearest)}.")
    if refused := [f"`{one}`" for one in before if one not in names]:
        sentences.append(f"It does not take {', '.join(refused)}.")
    if other_defaults:
        sentences.append(f"Its own defaults: {'; '.join(other_defaults)}.")
    return [text for text in (" ".join(sentences).strip(), "\n".join(lines)) if text]


def inherited(settings: type[BaseModel], titles: dict[type[BaseModel], str]) -> dict[str, Option]:
    """Each option as the nearest base class with a section of its own gives it."""
    bases = [base for base in reversed(settings.__mro__[1:]) if base in titles]
    return {option.name: option for base in bases for option in options_of(base)}


def differing(settings: type[BaseModel], titles: dict[type[BaseModel], str]) -> list[Option]:
    before = inherited(settings, titles)
    return [option for option in options_of(settings) if option != before.get(option.name)]


def explained(settings: type[BaseModel], titles: dict[type[BaseModel], str]) -> dict[str, str]:
    """The meanings that it does not inherit, by option."""
    before = {name: option.meaning for name, option in inherited(settings, titles).items()}
    return {one.name: one.meaning for one in options_of(settings) if one.meaning != before.get(one.name)}


def meaning(option: Option, settings: type[BaseModel], titles: dict[type[BaseModel], str]) -> str:
    """An option that several entries of a chapter share is explained only in the first."""
    first = next(entry for entry in titles if explained(entry, titles).get(option.name) == option.meaning)
    return option.meaning if first is settings else f"As for {link(titles[first])}."


def line(option: Option, text: str) -> str:
    shown = f" ({default(option)})" if default(option) else ""
    return f"- {name(option)}{shown}: {text}"


def name(option: Option) -> str:
    """An option that holds a block links to that block's keys."""
    for key, block in BLOCKS.items():
        if block.__name__ in re.findall(r"\w+", option.annotation):
            return f"[`{option.name}`](#block-{key})"
    return f"`{option.name}`"


def default(option: Option) -> str:
    if option.is_required:
        return "required"
    if option.tuned_from:
        return f"tuned from `{option.tuned_from}`"
    return f"`{option.default}`" if option.default else ""


def link(title: str) -> str:
    anchor = title.lower().replace("`", "").replace(" ", "-")
    return f"[{title[0].lower()}{title[1:]}](#{anchor})"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
