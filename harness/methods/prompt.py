from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from harness.config.templates import TemplateSource, check_variables, render
from harness.methods.base import Method, method
from harness.records import KINDS, Concept
from harness.steering import Steering

AFTER_INSTRUCTION = ("lead", "direct")  # the built-in templates that are worded to follow an instruction


@method("prompt")
class Prompt(Method):
    """Asks for the concept in words."""

    template: TemplateSource = Field("lead", validate_default=True)
    """A name in prompts/, a file or the text itself. It may use `concept`, `kind`, `keywords` and `goal`."""
    place: Literal["system", "instruction", "after"] | None = None
    """`system` follows the system prompt, `instruction` precedes the instruction, and `after` follows it.
    By default it is `after` for the templates `lead` and `direct`, and `system` for any other."""

    ignores_examples_of = KINDS

    @model_validator(mode="before")
    @classmethod
    def _fill_place(cls, options: Any) -> Any:
        """While the template still has its name, so that the row's key holds the place."""
        if options.get("place") is not None or cls.model_fields["place"].default is not None:
            return options
        template = options.get("template", cls.model_fields["template"].default)
        return options | {"place": "after" if template in AFTER_INSTRUCTION else "system"}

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
        if self.place == "after":
            return Steering(suffix=text)
        return Steering(system=text) if self.place == "system" else Steering(prefix=text)
