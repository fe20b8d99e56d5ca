"""Reads the states of a concept's examples, for the methods that are fitted in closed form."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from pydantic import PositiveInt

from harness.data.examples import first_of_each_label
from harness.errors import SteerboardError
from harness.methods.swept import Swept
from harness.records import Concept, Example, Item

if TYPE_CHECKING:
    from torch import Tensor

    from harness.model.model import Model

Tokens = Literal["answer", "all", "last", "mean"]
OneState = Literal["last", "mean"]  # the choices that give one state for each text

_OPTION = re.compile(r"\s*\((\w)\)\s*")


class ReadsExamples(Swept):
    tokens: Tokens = "answer"
    """Which states of an example are read: each token of its `answer`, `all` tokens from its instruction on,
    the answer's `last` token, or the answer's `mean` state. In an answer such as `(A)`, `last` reads the
    letter."""
    max_examples: PositiveInt | None = None
    """How many examples of each label are used, from the start."""

    def limited(self, concept: Concept) -> Concept:
        if self.max_examples is None:
            return concept
        return replace(concept, examples=first_of_each_label(concept.examples, self.max_examples))

    def contrast_at(
        self, model: Model, concept: Concept, layer: int | None, module: str = ""
    ) -> tuple[Tensor, Tensor]:
        """The states [n, width] of the texts with the concept, and of those without it."""
        examples = self.limited(concept).examples
        if self.tokens == "all":
            return by_label(concept, examples, with_instructions(model, examples, layer, module))
        answers = zip(examples, model.activations(examples, layer, module), strict=True)
        return by_label(concept, examples, [self.read(model, *answer) for answer in answers])

    def read(self, model: Model, example: Example, answer: Tensor) -> Tensor:
        """The states [n, width] that count, out of an answer's."""
        if self.tokens == "answer" or not len(answer):
            return answer
        if self.tokens == "mean":
            return answer.mean(dim=0, keepdim=True)
        return answer[[last_token(model, example.text)]]


def by_label(
    concept: Concept, examples: Sequence[Example], states: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    import torch

    found: dict[int, list[Tensor]] = {1: [], 0: []}
    for example, hidden in zip(examples, states, strict=True):
        found[example.label].append(hidden)
    for label, parts in found.items():
        if not any(map(len, parts)):
            raise SteerboardError(f"'{concept.name}' has no example with label {label} to fit on")
    return torch.cat(found[1]), torch.cat(found[0])


def last_token(model: Model, text: str) -> int:
    """The index of a text's last token. An option such as "(A)" ends at its letter."""
    tokens, option = model.chat.encode(text), _OPTION.fullmatch(text)
    if not option:
        return len(tokens) - 1
    return next(n for n in range(len(tokens)) if option[1] in model.tokenizer.decode(tokens[: n + 1]))


def shared_prefix(model: Model) -> tuple[int, ...]:
    """The tokens that every prompt starts with, whatever its instruction."""
    one, other = (model.prompt(Item(instruction)) for instruction in "12")
    return one[: next(n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)]


def with_instructions(
    model: Model, examples: Sequence[Example], layer: int | None, module: str
) -> list[Tensor]:
    """Each example's states from its instruction on."""
    from harness.model.capture import capture

    place, prefix = (model.layer(layer), module), len(shared_prefix(model))
    encoded = [model.encode(example) for example in examples]
    states = dict(capture(model.module, [prompt + answer for prompt, answer in encoded], [place]))
    return [states[n][place][min(prefix, len(prompt)) :].float() for n, (prompt, _) in enumerate(encoded)]


@contextmanager
def read_together(model: Model, layers: Iterable[int], module: str = "") -> Iterator[None]:
    """Within it, one pass over a text keeps its states at all of these layers."""
    before = model.places
    model.places = before | {(layer, module) for layer in layers}
    try:
        yield
    finally:
        model.places = before
