"""What is shown of one feature, wherever it was found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.config.templates import render
from harness.escaping import visible
from harness.judges import Writer

TEXTS, TOKENS, AROUND = 4, 8, 7


@dataclass
class Card:
    place: str  # a layer, or one of Neuronpedia's sources
    feature: int
    figures: dict[str, float | None]
    texts: list[tuple[float, str]] = field(default_factory=list)  # an activation, and where it was reached
    promoted: list[str] = field(default_factory=list)
    label: str = ""

    def __str__(self) -> str:
        figures = ", ".join(
            f"{name} {value:.2f}" for name, value in self.figures.items() if value is not None
        )
        lines = [f"{self.place}, feature {self.feature}: {figures}"]
        lines += [f"  label: {self.label}"] if self.label else []
        lines += [f"  promotes: {' '.join(map(repr, self.promoted))}"] if self.promoted else []
        lines += [f"  {value:8.2f}  {text}" for value, text in self.texts]
        return "\n".join(visible(" ".join(line.splitlines())) for line in lines)


def snippet(tokens: Sequence[Any], peak: int, decode: Callable[[Any], str]) -> str:
    """The words around a token, which is put in [[brackets]]."""
    before, after = tokens[max(0, peak - AROUND) : peak], tokens[peak + 1 : peak + 1 + AROUND]
    return f"{decode(before)}[[{decode(tokens[peak : peak + 1])}]]{decode(after)}".strip()


def write_labels(cards: Sequence[Card], writer: Writer, template: str) -> None:
    """The writer is not told the concept, so that its labels are a check on the ranking."""
    shown = [card for card in cards if card.texts or card.promoted]
    prompts = [render(template, texts=[t for _, t in card.texts], promoted=card.promoted) for card in shown]
    for card, reply in zip(shown, writer.write(prompts, temperature=0), strict=True):
        card.label = reply.strip().partition("\n")[0][:200] or card.label
