from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from statistics import fmean
from typing import Any, ClassVar, Literal

from pydantic import Field, PositiveFloat

from harness.config.templates import TemplateSource
from harness.methods.base import method
from harness.methods.diffmean import DiffMean
from harness.methods.prompt import Prompt
from harness.methods.training.base import Trained
from harness.methods.training.objective import Term, TrainingState
from harness.methods.training.texts import EditedText, Text
from harness.records import Concept, Example, Item
from harness.steering import Edit, Positions, Site, Steering

START_STRENGTH = 0.3  # of the layer's norm


@method("psr")
class PSR(Trained, Prompt):
    """A gated vector on the answer's tokens, trained to imitate the prompted model."""

    relative_lr: PositiveFloat = 0.03
    layer: int | Literal["all"] | None = None
    """The block that is edited, or `all` for an edit at every block."""
    strength: float = 1.0
    """1 is the edit as it was trained."""
    template: TemplateSource = Field("direct", validate_default=True)
    """The prompt to imitate, as for the method `prompt`."""
    answers: Literal["own", "examples"] = "own"
    """The answers that are trained on: the prompted model's `own`, or those of the `examples`."""
    loss: Literal["likelihood", "states"] = "likelihood"
    """`likelihood` makes those answers likely. `states` matches the prompted model's states on them."""

    ignores_examples_of = ()
    sweeps: ClassVar = {"strength": [1, 1.25, 1.5, 2, 3, 4]}
    steering_options: ClassVar = frozenset({"strength"})
    together = 4  # each holds its answers' states at every later layer

    def places(self) -> list[tuple[int | None, str]]:
        return [(None if self.layer == "all" else self.layer, "")]

    def layers(self, model: Any) -> list[int]:
        return list(range(model.depth)) if self.layer == "all" else [model.layer(self.layer)]

    def last_frozen(self, model: Any) -> int:
        return self.layers(model)[0]

    def matched_layers(self, model: Any) -> tuple[int, ...]:
        return tuple(range(self.layers(model)[0], model.depth))

    def lessons(self, training: TrainingState) -> list[Any]:
        """Each answer after its plain prompt, with the states [layers, tokens, width] to match, if any.

        A model that ignores its prompt has nothing to teach, so the examples take its place.
        """
        import torch

        from harness.model.capture import capture

        model, taught = training.model, self.demonstrations(training)
        training.extras["prompted"] = torch.tensor(bool(taught))
        if not taught:
            return [(text, None) for text in self.texts(training, label=1)]
        if self.loss == "likelihood":
            return [(Text(plain, text.answer), None) for plain, text in taught]
        sequences = [text.prompt + text.answer for _, text in taught]
        states = dict(capture(model.module, sequences, [(layer, "") for layer in self.matched_layers(model)]))
        return [
            (Text(plain, text.answer), torch.stack([h[len(text.prompt) :] for h in states[n].values()]))
            for n, (plain, text) in enumerate(taught)
        ]

    def demonstrations(self, training: TrainingState) -> list[tuple[tuple[int, ...], Text]]:
        """Each plain prompt with the prompted model's text. None, if most of its answers lack the concept."""
        from harness.methods.training.answers import own_answers

        model, concept = training.model, training.concept
        asked = self.placed(self.text(replace(concept, goal="add")))
        examples = [e for e in concept.examples if e.label and e.text][: self.max_examples]
        items = [Item(example.instruction or "") for example in examples]
        plain = [model.prompt(item, final=True) for item in items]
        texts = [
            Text(model.prompt(item, asked, len(text.answer), final=True), text.answer)
            for item, text in zip(items, self.texts(training, label=1), strict=False)
        ]
        if self.answers == "examples":
            return list(zip(plain, texts, strict=True)) if self.loss == "states" else []
        own = own_answers(model, texts)
        said = [replace(e, text=model.tokenizer.decode(t.answer)) for e, t in zip(examples, own, strict=True)]
        is_good = shows_concept(model, concept, said)
        if 2 * sum(is_good) < len(own):
            return []
        if self.loss == "states":
            return list(compress(zip(plain, own, strict=True), is_good))
        # A handful of answers would be learned by heart, so an example stands in for each poor one.
        return [(plain[n], own[n] if good else texts[n]) for n, good in enumerate(is_good)]

    def typical_entry(self, training: TrainingState, name: str) -> float:
        """`gates` scales them to the layer. What is added at several layers accumulates."""
        if name == "vectors":
            return len(self.layers(training.model)) ** -0.5
        return training.model.width**-0.5

    def initial(self, training: TrainingState) -> Any:
        import torch

        model, layers = training.model, self.layers(training.model)
        vectors = torch.zeros(len(layers), model.width)
        if self.loss == "likelihood" or not training.extras["prompted"]:
            # A few examples teach their style sooner than their concept, so z starts at the concept.
            start = DiffMean(layer=tuple(layers), max_examples=self.max_examples).fit(model, training.concept)
            vectors = start["vectors"] * START_STRENGTH * model.width**0.5 / len(layers)
        return {"vectors": vectors, "probes": torch.zeros_like(vectors), "biases": torch.ones(len(layers))}

    def gates(self, model: Any, weights: Any) -> list[tuple[Any, Any, Any]]:
        """Each layer's u, b and z. Stored relative to the layer's norm, so that one `lr` suits any model."""
        parts = (weights[name].to(model.device) for name in ("probes", "biases", "vectors"))
        norms = [model.norms[layer] for layer in self.layers(model)]
        return [(u / n, b, z * n / model.width**0.5) for u, b, z, n in zip(*parts, norms, strict=True)]

    def term(self, training: TrainingState, lesson: Any) -> Term:
        (text, target), model = lesson, training.model
        opened: list[Any] = []

        def watched(probe: Any, bias: Any, vector: Any, hidden: Any, site: Site) -> Any:
            unpadded = hidden[: len(text.answer)]
            opened.append((unpadded @ probe + bias).relu().sum())
            return gated(probe, bias, vector, hidden, site)

        def loss(read: Any) -> Any:
            shut = sum((1 - total).relu() for total in opened)  # a gate that never opens learns nothing
            if target is None:
                return shut - read.mean()
            return shut + (read - target.to(read)).square().mean()

        row = EditedText(text, self._edits(model, training.weights, watched, 1.0))
        layers = () if target is None else self.matched_layers(model)
        return Term(rows=[row], loss=loss, size=len(text.answer), layers=layers)

    def steer(self, model: Any, concept: Concept, weights: Any) -> Steering:
        strength = -self.strength if concept.goal == "suppress" else self.strength
        settings = {
            "layer": "all" if self.layer == "all" else self.layers(model)[0],
            "strength": self.strength,
            "teacher": "prompt" if weights["prompted"] else "examples",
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


def shows_concept(model: Any, concept: Concept, answers: Sequence[Example]) -> list[bool]:
    """By a keyword; or without keywords, by a DiffMean score nearer to the examples with the concept."""
    if concept.keywords:
        return [any(word.casefold() in a.text.casefold() for word in concept.keywords) for a in answers]
    detector = DiffMean()
    detect = partial(detector.detect, model, concept, detector.fit(model, concept))
    middle = fmean(
        fmean(detect([e for e in concept.examples if e.label == label and e.text])) for label in (1, 0)
    )
    return [score > middle for score in detect(answers)]


def gated(probe: Any, bias: Any, vector: Any, hidden: Any, site: Site) -> Any:
    return hidden + site.strength * (hidden @ probe + bias).relu()[:, None] * vector
