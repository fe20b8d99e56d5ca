from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from harness.config.directions import StrengthGrid
from harness.config.templates import TemplateSource, render
from harness.methods.base import method
from harness.methods.training.base import Trained
from harness.methods.training.objective import Term, TrainingState
from harness.methods.training.texts import EditedText, Text
from harness.records import Concept, Example, Item
from harness.steering import Edit, Positions, Site, Steering


@method("psr")
class PSR(Trained):
    """h + a·relu(h·u + b)·z on the answer, trained so that its states match the prompted model's."""

    epochs: PositiveInt = 15
    lr: PositiveFloat = 0.02
    layer: int | Literal["all"] | None = None
    """By default, the one at 45% of the depth."""
    strength: float = 1.0
    """1 is the edit as it was trained. By default it is swept."""
    template: TemplateSource = Field("steer", validate_default=True)
    """The prompt to imitate, as for the method `prompt`."""
    answers: Literal["own", "examples"] = "own"
    """`own` takes the prompted model's answer, unless the concept has keywords and it holds none."""

    steering_options: ClassVar = frozenset({"strength"})
    together = 4  # each holds its answers' states at every later layer

    @classmethod
    def with_defaults(cls, options: dict[str, Any], grid: StrengthGrid | None) -> dict[str, Any]:
        return {"strength": {"sweep": list(grid.values) if grid else [1, 1.5, 2, 3, 4, 6]}, **options}

    def places(self) -> list[tuple[int | None, str]]:
        return [(None if self.layer == "all" else self.layer, "")]

    def layers(self, model: Any) -> list[int]:
        return list(range(model.depth)) if self.layer == "all" else [model.layer(self.layer)]

    def last_frozen(self, model: Any) -> int:
        return self.layers(model)[0]

    def reads(self, model: Any) -> Sequence[int]:
        return range(self.layers(model)[0], model.depth)

    def lessons(self, training: TrainingState) -> list[Any]:
        """Each answer after its plain prompt, and its states [layers, tokens, width] when prompted."""
        import torch

        from harness.model.capture import capture

        model, (plain, prompted) = training.model, self.demonstrations(training)
        sequences = [text.prompt + text.answer for text in prompted]
        targets = {
            n: torch.stack([hidden[len(prompted[n].prompt) :] for hidden in states.values()])
            for n, states in capture(model.module, sequences, [(layer, "") for layer in self.reads(model)])
        }
        return [(Text(plain[n], text.answer), targets[n]) for n, text in enumerate(prompted)]

    def demonstrations(self, training: TrainingState) -> tuple[list[tuple[int, ...]], list[Text]]:
        from harness.methods.training.answers import own_answers

        model, concept = training.model, training.concept
        asked = Steering(render(self.template, concept=concept.name, keywords=concept.keywords, goal="add"))
        items = [Item(e.instruction or "") for e in concept.examples if e.label and e.text][
            : self.max_examples
        ]
        given = zip(items, self.texts(training, label=1), strict=False)
        texts = [
            Text(model.prompt(item, asked, len(text.answer), final=True), text.answer) for item, text in given
        ]
        for n, own in enumerate(own_answers(model, texts) if self.answers == "own" else ()):
            said = model.tokenizer.decode(own.answer).casefold()
            if not concept.keywords or any(word.casefold() in said for word in concept.keywords):
                texts[n] = own
        return [model.prompt(item, final=True) for item in items], texts

    def initial(self, training: TrainingState) -> Any:
        import torch

        shape = len(self.layers(training.model)), training.model.width
        return {"vectors": torch.zeros(shape), "probes": torch.zeros(shape), "biases": torch.ones(shape[0])}

    def gates(self, model: Any, weights: Any) -> list[tuple[Any, Any, Any]]:
        """Each layer's u, b and z. Stored relative to the layer's norm, so that one `lr` suits any model."""
        parts = (weights[name].to(model.device) for name in ("probes", "biases", "vectors"))
        norms = [model.norms[layer] for layer in self.layers(model)]
        return [(u / n, b, z * n / model.width**0.5) for u, b, z, n in zip(*parts, norms, strict=True)]

    def term(self, training: TrainingState, lesson: Any) -> Term:
        (text, target), model = lesson, training.model
        opened: list[Any] = []

        def watched(probe: Any, bias: Any, vector: Any, hidden: Any, site: Site) -> Any:
            opened.append((hidden @ probe + bias).relu().sum())
            return gated(probe, bias, vector, hidden, site)

        def loss(states: Any) -> Any:
            shut = sum((1 - total).relu() for total in opened)  # a gate that never opens learns nothing
            return (states - target.to(states)).square().mean() + shut

        return Term(
            [EditedText(text, self._edits(model, training.weights, watched, 1.0))], loss, len(text.answer)
        )

    def steer(self, model: Any, concept: Concept, weights: Any) -> Steering:
        strength = -self.strength if concept.goal == "suppress" else self.strength
        settings = {
            "layer": "all" if self.layer == "all" else self.layers(model)[0],
            "strength": self.strength,
        }
        return Steering(edits=self._edits(model, weights, gated, strength), settings=settings)

    def detect(self, model: Any, concept: Concept, weights: Any, examples: Sequence[Example]) -> list[float]:
        layer = model.layer(self.places()[0][0])
        vector = weights["vectors"][self.layers(model).index(layer)]
        return [(hidden @ vector).max().item() for hidden in model.activations(examples, layer)]

    def _edits(self, model: Any, weights: Any, change: Any, strength: float) -> tuple[Edit, ...]:
        return tuple(
            Edit(layer, partial(change, *gate), (strength,), Positions(prompt=False))
            for layer, gate in zip(self.layers(model), self.gates(model, weights), strict=True)
        )


def gated(probe: Any, bias: Any, vector: Any, hidden: Any, site: Site) -> Any:
    return hidden + site.strength * (hidden @ probe + bias).relu()[:, None] * vector
