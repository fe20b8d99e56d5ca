from functools import partial
from typing import Any, ClassVar

from pydantic import NonNegativeFloat, PositiveInt

from harness.methods.base import method
from harness.methods.example_states import OneState, ReadsExamples, by_label
from harness.methods.layers import Layers, layer_numbers, layer_places
from harness.records import Concept
from harness.steering import Edit, Positions, Site, Steering


@method("linear_act")
class LinearAcT(ReadsExamples):
    """Linear activation transport: an affine map for each neuron, fitted layer after layer."""

    layer: Layers = "all"
    """The blocks whose outputs are mapped: one, a list, or `all`."""
    module: str = ""
    """A part of each block, such as `mlp`, whose output is mapped instead."""
    strength: NonNegativeFloat = 1.0
    """0 changes nothing, 1 applies the maps in full, and more goes beyond."""
    tokens: OneState = "mean"
    """Which state of each example is read: the `mean` over its answer, or its `last` token's."""
    max_examples: PositiveInt | None = 64
    """How many examples of each label are used, from the start. They all run in one batch."""

    sweeps: ClassVar = {"strength": [0.5, 1, 1.25, 1.5, 1.75, 2]}
    steering_options: ClassVar = frozenset({"strength"})

    def places(self) -> list[tuple[int | None, str]]:
        return layer_places(self.layer, self.module)

    def fit(self, model: Any, concept: Concept) -> Any:
        """In one pass: a layer's map is fitted, and moves the source texts before the next layer runs."""
        import torch

        from harness.model.blocks import hooked
        from harness.model.capture import padded

        examples = self.limited(concept).examples
        encoded = [model.encode(example) for example in examples]
        source = int(concept.goal == "suppress")
        rows = [row for row, example in enumerate(examples) if example.label == source]
        maps: list[Any] = []

        def fit_and_apply(hidden: Any) -> Any:
            answers = [
                self.read(model, example, states[len(prompt) : len(prompt + answer)].float())
                for example, states, (prompt, answer) in zip(examples, hidden, encoded, strict=True)
            ]
            positive, negative = by_label(concept, examples, answers)
            slope, offset = affine_map(positive, negative) if source else affine_map(negative, positive)
            maps.append(torch.stack([slope, offset]).cpu())
            moved = hidden.clone()
            moved[rows, 1:] = (hidden[rows, 1:] * slope + offset).to(hidden)
            return moved

        tokens = padded([prompt + answer for prompt, answer in encoded], model.device)
        places = [(layer, self.module) for layer in self.layers(model)]
        with torch.no_grad(), hooked(model.blocks, dict.fromkeys(places, fit_and_apply)):
            decoder = model.module.get_decoder()  # without the head, whose logits would fill the memory
            decoder(input_ids=tokens, attention_mask=torch.ones_like(tokens), use_cache=False)
        return {"maps": torch.stack(maps)}

    def steer(self, model: Any, concept: Concept, weights: Any) -> Steering:
        edits = (
            Edit(
                layer,
                partial(transported, slope, offset),
                (self.strength,),
                Positions(first=False),
                self.module,
            )
            for layer, (slope, offset) in zip(
                self.layers(model), weights["maps"].to(model.device), strict=True
            )
        )
        return Steering(edits=tuple(edits), settings={"strength": self.strength})

    def layers(self, model: Any) -> list[int]:
        return sorted(layer_numbers(model, self.layer))


def affine_map(source: Any, target: Any) -> tuple[Any, Any]:
    """For each neuron, the least-squares line from its sorted source values to its sorted target values."""
    count = min(len(source), len(target))
    x, y = (states[:count].sort(dim=0).values for states in (source, target))
    spread = x - x.mean(dim=0)
    variance = spread.square().sum(dim=0)
    # A neuron that never varies is only shifted.
    slope = ((spread * (y - y.mean(dim=0))).sum(dim=0) / variance).where(variance > 0, 1)
    return slope, y.mean(dim=0) - slope * x.mean(dim=0)


def transported(slope: Any, offset: Any, hidden: Any, site: Site) -> Any:
    return hidden + site.strength * (hidden * slope + offset - hidden)
