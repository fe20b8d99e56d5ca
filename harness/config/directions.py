"""Options of directions that tasks and vector files state too."""

from typing import Literal

from pydantic import Field

from harness.config.base import Strict


class Periodic(Strict):
    every: int = Field(ge=1)


Where = Literal["all", "prompt", "answer"] | Periodic


class StrengthGrid(Strict):
    """Replaces the default sweep of every method that steers along a direction."""

    unit: str
    values: tuple[float, ...] = Field(min_length=1)
    measured_on: Literal["examples", "held_out"] = "examples"
    """The concept's texts on which the unit `max_activation` is measured."""
