"""What every method that steers along unit vectors shares: layer, strength, unit, mode and positions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from harness.config.directions import Periodic, StrengthGrid, Where
from harness.errors import SteerboardError
from harness.methods.swept import Swept
from harness.phrases import counted
from harness.records import Concept, Example
from harness.steering import Add, Change, Clamp, Edit, Positions, Steering

if TYPE_CHECKING:
    from torch import Tensor

    from harness.model.model import Model, Weights

Unit = Literal["norm", "raw", "absolute", "layer_index", "max_activation"]
Steered = Where | Literal["from_prompt_end"]

STRENGTH_SWEEPS = {
    "norm": [0.2, 0.3, 0.4, 0.5, 0.65, 0.8],
    "raw": [0.5, 1, 2, 3, 4, 6, 8],
    "layer_index": [0.2, 0.3, 0.4, 0.5, 0.65, 0.8],
    "max_activation": [0.4, 0.8, 1.2, 1.6, 2.0, 3.0],
}
ALL_LAYERS_DIVISOR = 10  # of the default strengths, for `layer: all`


@dataclass(frozen=True)
class FromPromptEnd(Positions):
    """The prompt's last token, which gives the answer's first, and every token after it."""

    def select(self, position: Any, prompt_length: Any) -> Any:
        return super().select(position, prompt_length) & (position >= prompt_length - 1)


class VectorSteering(Swept):
    """Its `fit` gives unit `vectors` [k, width]: one for each place, unless it gives `layers` [k] too."""

    layer: int | None = None
    """The zero-based block whose output is steered. Negative numbers count from the end."""
    module: str = ""
    """A part of the block, such as `mlp`, to steer instead."""
    strength: float | tuple[float, ...] = 1.0
    """One number, or one for each vector. For `goal: suppress` it changes sign."""
    unit: Unit = "norm"
    """What a strength of 1 is: `norm`, `raw`, `absolute`, `layer_index` or `max_activation`."""
    measure_on: Literal["examples", "held_out"] = "examples"
    """Where `max_activation` is measured: on the concept's `examples`, or on its `held_out` texts."""
    mode: Literal["add", "clamp"] = "add"
    """`add` adds the vector, and `clamp` sets the state's projection on it to the strength."""
    positions: Steered = "all"
    """The tokens that are steered: `all`, `prompt`, `answer`, `from_prompt_end` for the prompt's last token
    and the answer, or `{every: 4}` for every fourth token from the prompt's first."""
    first_token: bool | None = None
    """Whether the first token, the attention sink, is steered. By default, only plain addition does so."""

    steering_options: ClassVar = frozenset(
        {"strength", "unit", "measure_on", "mode", "positions", "first_token"}
    )
    # A subclass whose `sweeps` leave out the strength has none: its change is given 1, or -1 to suppress.
    sweeps: ClassVar = {"strength": STRENGTH_SWEEPS["norm"]}

    @classmethod
    def with_defaults(cls, options: dict[str, Any], grid: StrengthGrid | None) -> dict[str, Any]:
        if "strength" not in cls.sweeps:
            for name in sorted(options.keys() & {"strength", "unit", "measure_on"}):
                raise SteerboardError(f"this method has no strength, so `{name}` would change nothing")
        elif "strength" not in options:
            options = cls._strength_sweep(options, grid) | options
        return super().with_defaults(options, grid)

    @classmethod
    def _strength_sweep(cls, options: dict[str, Any], grid: StrengthGrid | None) -> dict[str, Any]:
        unit, scale = str(options.get("unit", cls.model_fields["unit"].default)), {}
        if grid and options.get("unit", grid.unit) == grid.unit:
            values, scale = list(grid.values), {"unit": grid.unit, "measure_on": grid.measured_on}
        elif "unit" not in options and cls.sweeps["strength"] != STRENGTH_SWEEPS["norm"]:
            values = list(cls.sweeps["strength"])
        elif unit == "absolute":
            raise SteerboardError("`unit: absolute` has no default sweep; give a strength")
        else:
            values = list(STRENGTH_SWEEPS.get(unit, STRENGTH_SWEEPS["norm"]))
        # What is added at several layers accumulates.
        layer = options.get("layer")
        if options.get("mode") != "clamp" and (layer == "all" or isinstance(layer, list)):
            divisor = ALL_LAYERS_DIVISOR if layer == "all" else max(1, len(layer))
            values = [round(value / divisor, 4) for value in values]
        return {"strength": {"sweep": values}, **scale}

    def places(self) -> list[tuple[int | None, str]]:
        return [(self.layer, self.module)]

    def steer(self, model: Model, concept: Concept, weights: Weights) -> Steering:
        layers = self.layers(model, weights)
        given = self.strengths(len(layers))
        sign = -1 if concept.goal == "suppress" else 1
        has_strength = "strength" in self.sweeps
        scales = [
            self.scale(model, concept, weights, row) if has_strength else 1.0 for row in range(len(given))
        ]
        absolute = [sign * strength * scale for strength, scale in zip(given, scales, strict=True)]
        on_device = {name: tensor.to(model.device) for name, tensor in weights.items()}
        edits = []
        for layer in dict.fromkeys(layers):
            rows = [row for row in range(len(layers)) if layers[row] == layer]
            change = self.change(on_device, rows)
            strengths = tuple(absolute[row] for row in rows)
            edits.append(Edit(layer, change, strengths, self.where(change), self.module))
        shown: dict[str, list[Any]] = {"layer": layers}
        if has_strength:
            shown |= {"strength": list(given), "absolute_strength": absolute, "unit": [self.unit]}
        settings = {name: values[0] if len(values) == 1 else values for name, values in shown.items()}
        return Steering(edits=tuple(edits), settings=settings)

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
            raise SteerboardError(
                f"there are {len(given)} strengths for {counted(count, 'vector')}. "
                f"To try each of them, write {{sweep: {list(given)}}}."
            )
        return given

    def layers(self, model: Model, weights: Weights) -> list[int]:
        given = weights["layers"].tolist() if "layers" in weights else [layer for layer, _ in self.places()]
        return [model.layer(layer) for layer in given]

    def peaks(self, model: Model, weights: Weights, row: int, examples: Sequence[Example]) -> list[float]:
        states = model.activations(examples, self.layers(model, weights)[row], self.module)
        return [self.activation(hidden, weights, row).max().item() for hidden in states]

    def max_activation(
        self, model: Model, concept: Concept, weights: Weights, row: int, examples: Sequence[Example]
    ) -> float:
        """The highest activation of one vector on any token of the examples."""
        return max(self.peaks(model, weights, row, examples))

    def scale(self, model: Model, concept: Concept, weights: Weights, row: int) -> float:
        """What a strength of 1 is in absolute terms."""
        layer = self.layers(model, weights)[row]
        if self.unit == "max_activation":
            texts = (self.measure_on == "held_out" and concept.held_out) or concept.examples
            peak = self.max_activation(model, concept, weights, row, texts)
            # A direction that never fires has no scale of its own.
            return peak if peak > 0 else model.norms[layer] / 4
        if self.unit == "raw":
            if "lengths" not in weights:
                raise SteerboardError(
                    "`unit: raw` needs a fitted vector's own length, and this method has none"
                )
            return weights["lengths"][row].item()
        if self.unit == "layer_index" and layer == 0:
            raise SteerboardError("`unit: layer_index` makes every strength 0 at layer 0")
        return model.norms[layer] if self.unit == "norm" else layer if self.unit == "layer_index" else 1.0

    def where(self, change: Change) -> Positions:
        """The tokens that the options choose for this change."""
        adds = type(change) is Add and self.mode == "add"
        kind = FromPromptEnd if self.positions == "from_prompt_end" else Positions
        return kind(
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


def with_lengths(vectors: Tensor, model: Model) -> Weights:
    """Vectors [k, width] as they are stored."""
    return {"vectors": unit_vectors(vectors, model), "lengths": vectors.detach().cpu().float().norm(dim=-1)}
