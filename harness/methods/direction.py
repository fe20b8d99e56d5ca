"""What every method that steers along unit vectors shares: layer, strength, unit, mode and positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from harness.config.directions import Periodic, StrengthGrid, Where
from harness.errors import SteerboardError
from harness.methods.base import Method
from harness.records import Concept, Example
from harness.steering import Add, Change, Clamp, Edit, Positions, Steering

if TYPE_CHECKING:
    from torch import Tensor

    from harness.model.model import Model, Weights

DEFAULT_SWEEPS = {
    "norm": [0.2, 0.3, 0.4, 0.5, 0.65, 0.8],
    "layer_index": [0.2, 0.3, 0.4, 0.5, 0.65, 0.8],
    "max_activation": [0.4, 0.8, 1.2, 1.6, 2.0, 3.0],
}


class Direction(Method):
    """A subclass gives `direction`. One with several vectors gives `fit` and `places` instead."""

    layer: int | None = None
    """Steers the output of this zero-based block. By default, the one at 45% of the depth."""
    module: str = ""
    """A part of the block, such as `mlp`, to steer instead."""
    strength: float | tuple[float, ...] = 1.0
    """One number, or one for each vector. By default it is swept."""
    unit: Literal["norm", "absolute", "layer_index", "max_activation"] = "norm"
    measure_on: Literal["examples", "held_out"] = "examples"
    """The texts that `max_activation` is measured on."""
    mode: Literal["add", "clamp"] = "add"
    positions: Where = "all"
    first_token: bool | None = None
    """Whether the attention sink is steered too. By default, only plain addition steers it."""

    steering_options: ClassVar = frozenset(
        {"strength", "unit", "measure_on", "mode", "positions", "first_token"}
    )

    def direction(self, model: Model, concept: Concept) -> Tensor:
        """A vector [width] of any length that points toward the concept."""
        raise NotImplementedError

    def contrast(self, model: Model, concept: Concept) -> tuple[Tensor, Tensor]:
        """The states [tokens, width] of the texts with the concept, and of those without it."""
        import torch

        states = model.activations(concept.examples, self.layer, self.module)
        positive, negative = (
            torch.cat(
                [h for h, example in zip(states, concept.examples, strict=True) if example.label == label]
            )
            for label in (1, 0)
        )
        return positive, negative

    @classmethod
    def with_defaults(cls, options: dict[str, Any], grid: StrengthGrid | None) -> dict[str, Any]:
        if "strength" in options:
            return options
        if grid and options.get("unit", grid.unit) == grid.unit:
            scale = {"unit": grid.unit, "measure_on": grid.measured_on}
            return {"strength": {"sweep": list(grid.values)}, **scale, **options}
        if options.get("unit") == "absolute":
            raise SteerboardError("`unit: absolute` has no default sweep; give a strength")
        sweep = DEFAULT_SWEEPS.get(str(options.get("unit")), DEFAULT_SWEEPS["norm"])
        return {"strength": {"sweep": sweep}, **options}

    def places(self) -> list[tuple[int | None, str]]:
        return [(self.layer, self.module)]

    def fit(self, model: Model, concept: Concept) -> Weights:
        """`vectors` [k, width] has a row for each place, unless `layers` [k] gives places of its own."""
        return {"vectors": unit_vectors(self.direction(model, concept).reshape(1, -1), model)}

    def steer(self, model: Model, concept: Concept, weights: Weights) -> Steering:
        layers = self.layers(model, weights)
        given = self.strengths(len(layers))
        sign = -1 if concept.goal == "suppress" else 1
        absolute = [sign * a * self.scale(model, concept, weights, row) for row, a in enumerate(given)]
        edits = []
        for layer in dict.fromkeys(layers):
            rows = [row for row in range(len(layers)) if layers[row] == layer]
            change = self.change({name: tensor.to(model.device) for name, tensor in weights.items()}, rows)
            strengths = tuple(absolute[row] for row in rows)
            edits.append(Edit(layer, change, strengths, self._where(change), self.module))
        shown: dict[str, list[Any]] = {
            "layer": layers,
            "strength": list(given),
            "absolute_strength": absolute,
        }
        settings = {name: values[0] if len(values) == 1 else values for name, values in shown.items()}
        return Steering(edits=tuple(edits), settings={**settings, "unit": self.unit})

    def detect(
        self, model: Model, concept: Concept, weights: Weights, examples: Sequence[Example]
    ) -> list[float]:
        rows = range(len(weights["vectors"]))
        return [
            max(p) for p in zip(*(self.peaks(model, weights, row, examples) for row in rows), strict=True)
        ]

    def change(self, weights: Weights, rows: list[int]) -> Change:
        """The edit along those vectors that share a layer."""
        vectors = weights["vectors"][rows]
        return Add(vectors) if self.mode == "add" else Clamp(vectors)

    def activation(self, hidden: Tensor, weights: Weights, row: int) -> Tensor:
        """How strongly each token shows one vector's concept."""
        return hidden @ weights["vectors"][row]

    def strengths(self, count: int) -> tuple[float, ...]:
        given = self.strength if isinstance(self.strength, tuple) else (self.strength,) * count
        if len(given) != count:
            raise SteerboardError(f"there are {len(given)} strengths for {count} vectors")
        return given

    def layers(self, model: Model, weights: Weights) -> list[int]:
        given = weights["layers"].tolist() if "layers" in weights else [layer for layer, _ in self.places()]
        return [model.layer(layer) for layer in given]

    def peaks(self, model: Model, weights: Weights, row: int, examples: Sequence[Example]) -> list[float]:
        states = model.activations(examples, self.layers(model, weights)[row], self.module)
        return [self.activation(hidden, weights, row).max().item() for hidden in states]

    def scale(self, model: Model, concept: Concept, weights: Weights, row: int) -> float:
        """What a strength of 1 is in absolute terms."""
        layer = self.layers(model, weights)[row]
        if self.unit == "max_activation":
            texts = (self.measure_on == "held_out" and concept.held_out) or concept.examples
            peak = max(self.peaks(model, weights, row, texts))
            # A direction that never fires has no scale of its own.
            return peak if peak > 0 else model.norms[layer] / 4
        if self.unit == "layer_index" and layer == 0:
            raise SteerboardError("`unit: layer_index` makes every strength 0 at layer 0")
        return model.norms[layer] if self.unit == "norm" else layer if self.unit == "layer_index" else 1.0

    def _where(self, change: Change) -> Positions:
        adds = type(change) is Add and self.mode == "add"
        return Positions(
            prompt=self.positions != "answer",
            answer=self.positions != "prompt",
            first=adds if self.first_token is None else self.first_token,
            every=self.positions.every if isinstance(self.positions, Periodic) else 1,
        )


def unit_vectors(vectors: Tensor, model: Model) -> Tensor:
    """Checks vectors [k, width], and scales each to length 1."""
    if vectors.shape[-1] != model.width:
        raise SteerboardError(
            f"the vector has {vectors.shape[-1]} numbers; the model's width is {model.width}"
        )
    vectors = vectors.detach().cpu().double()
    if not vectors.isfinite().all() or not vectors.any(dim=-1).all():
        raise SteerboardError("the vector has no direction: it is all zeros, or holds NaN or infinity")
    return (vectors / vectors.norm(dim=-1, keepdim=True)).float()
