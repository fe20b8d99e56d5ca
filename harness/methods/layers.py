"""The `layer` option of a method that can act on several layers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator

from harness.config.base import problem

if TYPE_CHECKING:
    from harness.model.model import Model


def _checked(value: Any) -> Any:
    numbers = value if isinstance(value, list | tuple) else [value]
    are_whole = all(str(number).removeprefix("-").removesuffix(".0").isdecimal() for number in numbers)
    if value not in (None, "all") and not (numbers and are_whole):
        raise problem(f"expected a whole number, a list of them or `all`, not {value!r:.60}")
    return value


Layers = Annotated[int | tuple[int, ...] | Literal["all"] | None, BeforeValidator(_checked)]


def layer_numbers(model: Model, layer: Layers) -> list[int]:
    if layer == "all":
        return list(range(model.depth))
    return list(dict.fromkeys(model.layer(index) for index, _ in layer_places(layer)))


def layer_places(layer: Layers, module: str = "") -> list[tuple[int | None, str]]:
    """What is known before a model is loaded. `all` always holds the default layer."""
    if isinstance(layer, tuple):
        return [(index, module) for index in layer]
    return [(None if layer == "all" else layer, module)]
