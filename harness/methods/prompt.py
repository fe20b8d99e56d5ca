from typing import Any, Literal

from pydantic import Field, field_validator

from harness.config.templates import TemplateSource, check_variables, render
from harness.methods.base import Method, method
from harness.records import KINDS, Concept
from harness.steering import Steering


@method("prompt")
class Prompt(Method):
    """Asks for the concept in words."""

    template: TemplateSource = Field("lead", validate_default=True)
    """A name in prompts/, a file or the text itself. It may use `concept`, `kind`, `keywords` and `goal`."""
    place: Literal["system", "instruction", "after"] | None = None
    """`system` follows the system prompt, `instruction` precedes the instruction, and `after` follows it.
    By default it is `after`, or `system` in a row that gives a `template`."""

    ignores_examples_of = KINDS

    @field_validator("template")
    @classmethod
    def _known_variables(cls, source: str) -> str:
        return check_variables(source, ("concept", "kind", "keywords", "goal"))

    def steer(self, model: Any, concept: Concept, weights: Any) -> Steering:
        return self.placed(self.text(concept))

    def text(self, concept: Concept) -> str:
        return render(
            self.template,
            concept=concept.name,
            kind=concept.kind,
            keywords=concept.keywords,
            goal=concept.goal,
        )

    def placed(self, text: str) -> Steering:
        place = self.place or ("system" if "template" in self.model_fields_set else "after")
        if place == "after":
            return Steering(suffix=text)
        return Steering(system=text) if place == "system" else Steering(prefix=text)
