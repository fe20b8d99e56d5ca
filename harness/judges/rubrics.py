"""What a language model is asked as a judge."""

from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any

from pydantic import AfterValidator

from harness.config.base import Strict, problem
from harness.config.templates import TemplateSource, render
from harness.errors import SteerboardError
from harness.judges.judge import digest
from harness.judges.scales import (
    HOW_TO_DECLARE,
    Scale,
    asks_for_other_scale,
    named_numbers,
    split_front_matter,
)
from harness.records import CRITERIA, Answer, Concept


@dataclass(frozen=True)
class Rubric:
    template: str
    scale: Scale
    names_scale: bool  # in its front matter or its words

    def prompt(self, answer: Answer) -> str:
        return render(
            self.template,
            concept=answer.concept.name,
            instruction=answer.instruction,
            answer=answer.text,
            kind=answer.concept.kind,
        )

    def key(self, answer: Answer) -> list[Any]:
        """What a rating depends on. The default scale adds nothing, so declaring it costs no rating."""
        prompt = self.prompt(answer)
        return [prompt] if self.scale.is_default else [prompt, self.scale.model_dump(mode="json")]


@cache
def read_rubric(source: str) -> Rubric:
    """Raises if its ratings could not be trusted."""
    declared, template = split_front_matter(source)
    names_scale = declared is not None and "scale" in declared.model_fields_set
    if not names_scale and asks_for_other_scale(template):
        raise SteerboardError(f"the rubric seems to ask for another scale than 0, 1 or 2. {HOW_TO_DECLARE}")
    rubric = Rubric(template, declared or Scale(), names_scale=names_scale or bool(named_numbers(template)))
    if len({rubric.prompt(Answer(Concept("c"), "i", text)) for text in ("one", "two")}) == 1:
        raise SteerboardError("a rubric must show the judge {{ answer }}")
    return rubric


def _checked(source: str) -> str:
    try:
        read_rubric(source)
    except SteerboardError as error:
        raise problem(str(error)) from None
    return source


RubricSource = Annotated[TemplateSource, AfterValidator(_checked)]


class Rubrics(Strict):
    """Jinja templates, which may use `concept`, `instruction`, `answer` and the concept's `kind`."""

    concept: RubricSource
    instruction: RubricSource
    fluency: RubricSource

    def find(self, criterion: str, concept: Concept) -> Rubric:
        if criterion != "concept" or not concept.rubric:
            return read_rubric(getattr(self, criterion))
        try:
            return read_rubric(concept.rubric)
        except SteerboardError as error:
            raise SteerboardError(f"the concept '{concept.name}': {error}") from None

    def digests(self) -> dict[str, str]:
        return {criterion: digest(getattr(self, criterion)) for criterion in CRITERIA}
