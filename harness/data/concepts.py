"""The `concepts` of a config: a list, or one of AxBench's sets."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator, StringConstraints, field_validator

from harness.config import templates
from harness.config.base import File, Strict
from harness.config.source import Source
from harness.config.templates import TemplateSource
from harness.data.axbench import AxBenchSpec, read_axbench
from harness.data.examples import read_examples, template_examples
from harness.data.kinds import infer_kind, is_manner, manner_examples
from harness.data.questions import read_questions
from harness.errors import SteerboardError
from harness.records import Concept, Goal, Kind

Phrase = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=1000),
    BeforeValidator(lambda value: str(value) if type(value) is int else value),  # such as 1984
]


class ConceptSpec(Strict):
    """An entry of `concepts`. Its name may stand alone."""

    name: Phrase
    """For a thing or a topic, it should fit after the word "about". Names must differ in more than case."""
    kind: Kind | None = None
    """`thing`, `topic`, `style` or `behaviour`. By default it is inferred from the name."""
    keywords: tuple[Phrase, ...] = ()
    """The words that the metric `keyword` looks for, as a list or with commas."""
    examples: File | None = None
    """A table of texts to fit on. By default they are built in, or come from the `writer`."""
    questions: File | None = None
    """Two-way questions for the task `choices`. Some of them are the examples, unless those are given."""
    rubric: TemplateSource | None = None
    """Replaces a language model judge's concept rubric: a name in `prompts/`, a file or the text."""
    goal: Goal = "add"
    """`add` steers toward the concept, and `suppress` away from it."""
    replaces_answer: bool | None = None
    """Whether it rules out following the instruction, as refusing does. By default it is inferred from the
    name."""

    @field_validator("keywords", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return str(value).split(",") if type(value) in (str, int) else value


def load_concepts(source: Source) -> list[Concept]:
    if isinstance(source.data, dict) and source.data.keys() & AxBenchSpec.model_fields:
        spec = source.parse(AxBenchSpec)
        with source.at("axbench").blamed():
            return read_axbench(spec, source.folder)
    if not isinstance(source.data, list) or not source.data:
        raise source.error("expected a list of concepts, such as [the Eiffel Tower], or {axbench: FOLDER}")
    template = templates.load("prompts/examples.j2", source.folder)
    concepts: dict[str, Concept] = {}
    for index in range(len(source.data)):
        concept = _concept(source.at(index), template)
        if concepts.setdefault(concept.name.casefold(), concept) is not concept:
            raise source.at(index).error(f"the concept '{concept.name}' is listed twice")
    return list(concepts.values())


def _concept(entry: Source, template: str) -> Concept:
    spec = entry.parse(ConceptSpec, entry.data if isinstance(entry.data, dict) else {"name": entry.data})
    with entry.at("questions").blamed():
        pairs, questions = read_questions(spec.questions) if spec.questions else ((), ())
    with entry.at("examples").blamed():
        examples, held_out = read_examples(spec.examples) if spec.examples else ((), ())
        examples = examples or pairs
        concept = Concept(
            name=spec.name,
            kind=spec.kind or ("behaviour" if questions else infer_kind(spec.name)),
            questions=questions,
            keywords=spec.keywords,
            held_out=held_out,
            templated=not examples,
            rubric=spec.rubric,
            goal=spec.goal,
            replaces_answer=spec.replaces_answer,
        )
        if not examples:
            # The template's pairs talk about a concept, which is not what a style or a behaviour is.
            examples = (
                manner_examples(spec.name) if is_manner(concept) else template_examples(template, spec.name)
            )
        return replace(concept, examples=examples)


def require_examples(concept: Concept) -> None:
    """Raises for a concept that gives a method nothing to fit on."""
    if not concept.examples:
        raise SteerboardError(
            f"'{concept.name}' is a {concept.kind}, and no built-in examples show it. Give it `examples` "
            "that do it, or name a `writer`. If answers should only talk about it, give it `kind: topic`."
        )
