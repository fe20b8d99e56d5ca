"""Trains how an answer opens, and leaves the rest of it to the model."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from harness.methods.base import method
from harness.methods.latch import After, Latched, refuse_to_suppress
from harness.methods.training.base import Trained
from harness.methods.training.objective import Term, TrainingState, nll_term
from harness.methods.training.texts import EditedText, Text
from harness.methods.vector_steering import FromPromptEnd
from harness.methods.weave import FRAMES
from harness.records import Concept, Item, Kind
from harness.steering import Add, Edit, Site, Steering

LEAD_INS = ("Like", "As with", "Unlike", "Just as", "Compared to")
NAMED_KINDS: tuple[Kind, ...] = ("thing", "topic")
PROMPT_END = FromPromptEnd(answer=False)


@method("prelude")
class Prelude(Trained, Latched):
    """One vector chooses the answer's first word, and another leads on from there to the concept."""

    steps: PositiveInt = 12
    batch_size: PositiveInt = 4
    relative_lr: PositiveFloat = 0.2
    max_tokens: PositiveInt | None = 16
    delay: NonNegativeInt = 0
    strength: NonNegativeFloat = 1.0
    """Multiplies the vectors, so that 1 is as they were trained."""

    sweeps: ClassVar = {"strength": [0.75, 1, 1.25, 1.5]}
    steering_options: ClassVar = frozenset({"strength", "delay", "latch"})
    ignores_examples_of = NAMED_KINDS

    @classmethod
    def fit_many(cls, model: Any, jobs: Sequence[tuple[Any, Concept]]) -> Iterator[Any]:
        for _, concept in jobs:
            refuse_to_suppress("prelude", concept)
        for (options, concept), weights in zip(jobs, super().fit_many(model, jobs), strict=True):
            if is_named(concept):
                weights |= options.fit_latch(model, openings(model, concept, LEAD_INS[0]))
            yield weights

    def lessons(self, training: TrainingState) -> list[tuple[Text, int]]:
        """Each text, and the number of its lead-in."""
        model, concept = training.model, training.concept
        if not is_named(concept):
            return [(text, 0) for text in self.texts(training, label=1)]
        texts = [openings(model, concept, lead_in)[: self.max_examples] for lead_in in LEAD_INS]
        return [(text, number) for number, own in enumerate(texts) for text in own]

    def initial(self, training: TrainingState) -> Any:
        import torch

        counts = {"first": 1, "lead_ins": len(LEAD_INS) if is_named(training.concept) else 1, "vectors": 1}
        return {name: torch.zeros(count, training.model.width) for name, count in counts.items()}

    def typical_entry(self, training: TrainingState, name: str) -> float:
        return training.hidden_entry(self.layer)

    def term(self, training: TrainingState, lesson: Any) -> Term:
        text, number = lesson
        layer, weights = training.model.layer(self.layer), training.weights
        edits = [
            Edit(layer, Add(weights["first"] + weights["lead_ins"][number]), positions=PROMPT_END),
            Edit(layer, Add(weights["vectors"]), positions=After()),
        ]
        return nll_term(EditedText(text, edits))

    def steer(self, model: Any, concept: Concept, weights: Any) -> Steering:
        layer, first = model.layer(self.layer), (weights["first"] + weights["lead_ins"]).to(model.device)

        def choose_first_word(hidden: Any, site: Site) -> Any:
            """Sampling would favour one lead-in, so the prompt's length picks among them."""
            return hidden + site.strength * first[site.position % len(first)]

        options = self if is_named(concept) else self.model_copy(update={"latch": False})
        opening = Edit(layer, choose_first_word, (self.strength,), PROMPT_END)
        return Steering(
            edits=(opening, *options.latched(model, weights, self.strength)),
            settings={"layer": layer, "strength": self.strength},
        )


def is_named(concept: Concept) -> bool:
    """Whether an answer shows it by naming it, and not by doing it."""
    return concept.kind in NAMED_KINDS


def openings(model: Any, concept: Concept, lead_in: str) -> list[Text]:
    opening = model.chat.encode(f"{lead_in} {concept.name}")
    return [Text(model.prompt(Item(instruction), final=True), opening) for instruction, _, _ in FRAMES]
