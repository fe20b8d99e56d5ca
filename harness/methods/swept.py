"""A method that names the options to tune by default."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from harness.config.directions import StrengthGrid
from harness.methods.base import Method


class Swept(Method):
    # The values that are tried for each option that a row leaves out.
    sweeps: ClassVar[Mapping[str, Sequence[Any]]] = {}

    @classmethod
    def with_defaults(cls, options: dict[str, Any], grid: StrengthGrid | None) -> dict[str, Any]:
        return {name: {"sweep": list(values)} for name, values in cls.sweeps.items()} | options
