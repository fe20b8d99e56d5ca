"""Cheap metrics: the registry, and those that need no model."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from harness.data.tables import folded
from harness.digests import code_digest
from harness.judges.scorer import Scorer
from harness.records import Answer, Metric, Score
from harness.registry import Registry

Measure = Callable[[Answer], float | Score | None]
NEEDS_MODEL = Score(None, "token metrics need --model")

measures: Registry[Measure] = Registry("metric")
scales: dict[str, Metric] = {"surprise": Metric((0, None), higher_is_better=False)}


def metric(
    name: str,
    bounds: tuple[float | None, float | None] = (None, None),
    higher_is_better: bool = True,
    follows_goal: bool = False,
) -> Callable[[Measure], Measure]:
    """Registers a function from an answer to a number, or to None where it has none."""
    scales[name] = Metric(bounds, higher_is_better, follows_goal=follows_goal)
    return measures(name)


class FunctionScorer(Scorer):
    def __init__(self, name: str) -> None:
        self.name, self._measure = name, measures.find(name)

    def key(self, answer: Answer) -> Any:
        about = [answer.concept.name, answer.concept.keywords, answer.instruction]
        return [code_digest(self._measure), *about, answer.text, answer.tokens]

    def score(self, answers: Sequence[Answer]) -> Iterator[tuple[int, Score]]:
        for index, answer in enumerate(answers):
            value = self._measure(answer)
            if value is None:
                value = Score(None, "the metric gave no value")
            yield index, value if isinstance(value, Score) else Score(float(value))


def repeated(items: Sequence[object], n: int) -> float:
    """The share of n-grams that have been seen before."""
    grams = list(zip(*(items[start:] for start in range(n)), strict=False))
    return 1 - len(set(grams)) / len(grams) if grams else 0.0


@metric("rep3", bounds=(0, 1), higher_is_better=False)
def rep3(answer: Answer) -> float | Score:
    return NEEDS_MODEL if answer.tokens is None else repeated(answer.tokens, 3)


@metric("keyword", bounds=(0, 1), follows_goal=True)
def keyword(answer: Answer) -> float | Score:
    if not answer.concept.keywords:
        return Score(None, "the concept has no keywords")
    text, *words = (" ".join(folded(one).split()) for one in (answer.text, *answer.concept.keywords))
    return any(word in text for word in words)
