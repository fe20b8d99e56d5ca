"""The fitted numbers that turn features into ratings, as calibration/fit.py writes them."""

from typing import Any, Literal

from pydantic import Field

from harness.config.base import Strict
from harness.judges.judge import Agreement

# The concept is rated on `subject` for things and topics, and on `manner` for styles and behaviours.
ScaleName = Literal["subject", "manner", "instruction", "fluency"]


class OrdinalScale(Strict):
    """A rating is the number of cuts that the weighted sum of the features reaches."""

    weights: dict[str, float | list[float]]
    cuts: tuple[float, float]
    ceilings: dict[str, int] = Field(default_factory=dict)
    """The highest rating that a text with this feature can get, whatever the sum."""
    floors: dict[str, int] = Field(default_factory=dict)
    """The lowest."""

    def total(self, features: dict[str, Any]) -> float:
        import numpy as np

        return sum(float(np.dot(weight, features[name])) for name, weight in self.weights.items())

    def rate(self, features: dict[str, Any]) -> int:
        total = self.total(features)
        floors = [floor for name, floor in self.floors.items() if features[name]]
        ceilings = [ceiling for name, ceiling in self.ceilings.items() if features[name]]
        return min([max([sum(total >= cut for cut in self.cuts), *floors]), *ceilings])


class MannerProbe(Strict):
    """A line through a text's states: 0 at the plain examples, and 1 at those with the manner."""

    direction: list[float]
    offset: float


class Weights(Strict):
    scales: dict[ScaleName, OrdinalScale]
    probes: dict[str, MannerProbe]
    agreement: Agreement | None = None
