from typing import Any, Literal

from pydantic import Field, PositiveInt

from harness.config.templates import TemplateSource
from harness.errors import SteerboardError
from harness.methods.base import method
from harness.methods.prompt import Prompt
from harness.records import Concept, Example
from harness.steering import Steering


@method("few_shot_prompt")
class FewShotPrompt(Prompt):
    """Asks for the concept in words, and shows a few of its examples."""

    template: TemplateSource = Field("direct", validate_default=True)
    """The request that follows the examples, as for the method `prompt`."""
    place: Literal["system", "instruction", "after"] = "system"
    """Where the examples and the request go: `system`, `instruction` or `after`, as in `prompt`."""
    shots: PositiveInt = 4
    """How many examples go before the template: the first positive ones, or negative ones to suppress."""

    def steer(self, model: Any, concept: Concept, weights: Any) -> Steering:
        label = int(concept.goal == "add")
        shown = [example for example in concept.examples if example.label == label][: self.shots]
        if not shown:
            raise SteerboardError(f"'{concept.name}' has no example with label {label} to show")
        parts = ["Here are examples of good answers.", *map(demonstration, shown), self.text(concept)]
        return self.placed("\n\n".join(parts))


def demonstration(example: Example) -> str:
    answer = f"Answer: {example.text.strip()}"
    return f"Question: {example.instruction}\n{answer}" if example.instruction else answer
