"""Steers along features of a sparse autoencoder."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from harness.config.base import Strict, problem
from harness.config.directions import StrengthGrid
from harness.errors import SteerboardError
from harness.methods.base import method
from harness.methods.sae.source import SaeSource
from harness.methods.vector_steering import VectorSteering, unit_vectors
from harness.records import Concept, Example
from harness.steering import Add, Change, Steering

if TYPE_CHECKING:
    from harness.methods.sae.autoencoder import Autoencoder
    from harness.methods.sae.ranking import Ranked
    from harness.model.model import Model, Weights


def _feature(value: Any) -> Any:
    if not (str(value).isdecimal() or value in ("auto", "concept")):
        raise problem(f"a feature is a whole number from 0, `auto` or `concept`, not {value!r:.60}")
    return value


Feature = Annotated[int | Literal["auto", "concept"], BeforeValidator(_feature)]


class FeatureEdit(Strict):
    """An entry of the method `sae`'s `edits`."""

    layer: int | None = None
    """The feature's layer. By default, the row's."""
    feature: Feature = "auto"
    """An index, `auto` or `concept`, as for the row."""
    strength: float = 1.0
    """Multiplies the row's strength. If the edits give strengths, the row's own defaults to 1."""


@method("sae")
class Sae(VectorSteering):
    """A feature's decoder vector steers, and its encoder activation detects."""

    sae: SaeSource = Field(default_factory=SaeSource)
    """A checkpoint's path, or the long form. By default, a small SAE is trained on the spot."""
    feature: Feature = "auto"
    """An index, `auto` for the best on the concept's examples, or `concept` for the one that an AxBench
    concept came from. With several concepts, give indices as `{by_concept: {...}}`."""
    edits: tuple[FeatureEdit, ...] = ()
    """Several features, on one layer or on several."""
    mode: Literal["add", "clamp", "clamp_activation"] = "add"  # type: ignore[assignment]
    """`add` moves along the feature, `clamp` sets the projection on it, and `clamp_activation` sets its
    activation."""

    @model_validator(mode="after")
    def _check_edits(self) -> Self:
        if self.edits and self.feature != "auto":
            raise problem("give either `feature` or `edits`", "feature")
        if len({"strength" in edit.model_fields_set for edit in self.edits}) > 1:
            raise problem("give a strength to every edit, or to none", "edits")
        if isinstance(self.strength, tuple) and len(self.strength) != len(self.parts):
            raise problem(
                f"there are {len(self.strength)} strengths for {len(self.parts)} features", "strength"
            )
        return self

    @classmethod
    def with_defaults(cls, options: dict[str, Any], grid: StrengthGrid | None) -> dict[str, Any]:
        def has_strength(value: Any) -> bool:  # `edits` may lie within a sweep or a `by_concept`
            inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
            return (isinstance(value, dict) and "strength" in value) or any(map(has_strength, inner))

        return options if has_strength(options.get("edits")) else super().with_defaults(options, grid)

    @property
    def parts(self) -> tuple[FeatureEdit, ...]:
        return self.edits or (FeatureEdit(feature=self.feature),)

    def places(self) -> list[tuple[int | None, str]]:
        return [(self.layer if part.layer is None else part.layer, self.module) for part in self.parts]

    def pinned_to(self) -> Any:
        given = [(part.layer, part.feature) for part in self.parts if isinstance(part.feature, int)]
        return (self.sae.path, self.layer, given) if given else None

    def note(self) -> str | None:
        return self.sae.note()

    def keyed(self, layer: Callable[[int | None], int]) -> dict[str, Any]:
        layers = [layer(index) for index, _ in self.places()]
        return super().keyed(layer) | {
            "sae": self.sae.keyed(layers),
            "edits": [layers, [part.feature for part in self.parts]],
            "strength": [self.strength, [part.strength for part in self.parts]],
        }

    def fit(self, model: Model, concept: Concept) -> Weights:
        import torch

        layers, features = self.layers(model, {}), [self._named(part.feature, concept) for part in self.parts]
        saes = {layer: self._load(model, concept, layer) for layer in dict.fromkeys(layers)}
        for layer, sae in saes.items():
            rows = [row for row in range(len(layers)) if layers[row] == layer]
            taken = [features[row] for row in rows if features[row] != "auto"]
            if len(set(taken)) < len(taken):
                raise SteerboardError(f"a feature of layer {layer} is listed twice")
            if free := [row for row in rows if features[row] == "auto"]:
                best = [
                    one.feature for one in self.rank(sae, model, concept, layer) if one.feature not in taken
                ]
                if len(best) < len(free):
                    raise SteerboardError(f"only {len(best)} features of layer {layer} fit '{concept.name}'")
                for row, feature in zip(free, best, strict=False):
                    features[row] = feature
        vectors = torch.cat([saes[layer].vectors([f]) for layer, f in zip(layers, features, strict=True)])
        return {"vectors": unit_vectors(vectors, model), "features": torch.tensor(features)}

    def rank(self, sae: Autoencoder, model: Model, concept: Concept, layer: int) -> list[Ranked]:
        """The order in which `auto` takes features."""
        from harness.methods.sae.ranking import by_effect

        return by_effect(sae, model, concept, layer, self.module)

    def steer(self, model: Model, concept: Concept, weights: Weights) -> Steering:
        from harness.methods.sae.autoencoder import ClampActivation

        steering, features = super().steer(model, concept, weights), weights["features"].tolist()
        edits, layers = list(steering.edits), self.layers(model, weights)
        for number, edit in enumerate(edits if self.mode == "clamp_activation" else ()):
            rows = [row for row in range(len(layers)) if layers[row] == edit.layer]
            sae, vectors = self._load(model, concept, edit.layer), weights["vectors"][rows].to(model.device)
            change = ClampActivation(
                f"{self.sae} {concept.name}", tuple(features[r] for r in rows), sae, vectors
            )
            edits[number] = replace(edit, change=change)
        shown = {"feature": features if len(features) > 1 else features[0]}
        return replace(steering, edits=tuple(edits), settings=steering.settings | shown)

    def change(self, weights: Weights, rows: list[int]) -> Change:
        """`steer` swaps in the clamp of an activation, which needs the encoder."""
        return super().change(weights, rows) if self.mode == "clamp" else Add(weights["vectors"][rows])

    def scale(self, model: Model, concept: Concept, weights: Weights, row: int) -> float:
        return self.parts[row].strength * super().scale(model, concept, weights, row)

    def max_activation(
        self, model: Model, concept: Concept, weights: Weights, row: int, examples: Sequence[Example]
    ) -> float:
        import torch

        layer, feature = self.layers(model, weights)[row], int(weights["features"][row])
        hidden = torch.cat(model.activations(examples, layer, self.module)).to(model.device)
        return self._load(model, concept, layer).lengths(hidden, [feature]).max().item()

    def detect(
        self, model: Model, concept: Concept, weights: Weights, examples: Sequence[Example]
    ) -> list[float]:
        import torch

        from harness.methods.sae.ranking import text_peaks

        peaks = []
        for layer, feature in zip(self.layers(model, weights), weights["features"].tolist(), strict=True):
            states = model.activations(examples, layer, self.module)
            active = self._load(model, concept, layer).encode(torch.cat(states).to(model.device), [feature])
            peaks.append(text_peaks(active, states))
        return torch.cat(peaks, dim=1).amax(dim=1).tolist()

    def _load(self, model: Model, concept: Concept, layer: int) -> Autoencoder:
        from harness.methods.sae.loading import load_sae

        return load_sae(self.sae, model, concept, layer, self.module)

    def _named(self, feature: Feature, concept: Concept) -> Any:
        if feature == "concept" and (concept.feature is None or not self.sae.path):
            raise SteerboardError(
                "`feature: concept` needs one of AxBench's concepts, and the path of the SAE it came from"
            )
        return concept.feature if feature == "concept" else feature
