"""Contrastive decoding against the unprompted model (Shi et al., arXiv 2305.14739)."""

from dataclasses import replace
from typing import Any, ClassVar

from pydantic import NonNegativeFloat

from harness.config.directions import StrengthGrid
from harness.methods.base import method
from harness.methods.prompt import Prompt
from harness.records import KINDS, Concept
from harness.steering import Steering


@method("contrastive")
class Contrastive(Prompt):
    """Asks for the concept in words, and amplifies what those words do to each token's logits."""

    strength: NonNegativeFloat = 1.0
    """The logits are (1 + strength)·prompted - strength·unprompted."""

    steering_options: ClassVar = frozenset({"strength"})
    ignores_examples_of = KINDS

    @classmethod
    def with_defaults(cls, options: dict[str, Any], grid: StrengthGrid | None) -> dict[str, Any]:
        return {"strength": {"sweep": [0.5, 1, 1.5, 2, 3]}, **options}

    def steer(self, model: Any, concept: Concept, weights: Any) -> Steering:
        prompted = super().steer(model, concept, weights)
        return replace(prompted, contrast=self.strength, settings={"strength": self.strength})
