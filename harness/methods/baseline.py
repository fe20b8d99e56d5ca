from typing import Any

from harness.methods.base import Method, method
from harness.records import KINDS, Concept
from harness.steering import Steering


@method("baseline")
class Baseline(Method):
    """The model as it is."""

    is_reference = True
    ignores_examples_of = KINDS

    def steer(self, model: Any, concept: Concept, weights: Any) -> Steering:
        return Steering()
