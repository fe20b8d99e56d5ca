"""The one metric that needs the model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

from harness.engine.request import Continuation
from harness.judges.metrics import NEEDS_MODEL, FunctionScorer
from harness.judges.scorer import Scorer
from harness.records import Answer, Item, Score

if TYPE_CHECKING:
    from harness.runner.workbench import Workbench


class Surprise(Scorer):
    """The mean negative log-probability of an answer's tokens, unsteered and with the plain system prompt."""

    name = "surprise"

    def __init__(self, bench: Workbench | None) -> None:
        self.bench = bench

    def key(self, answer: Answer) -> Any:
        return [self.bench and self.bench.identity, answer.instruction, answer.tokens]

    def score(self, answers: Sequence[Answer]) -> Iterator[tuple[int, Score]]:
        if self.bench is None:
            yield from ((index, NEEDS_MODEL) for index in range(len(answers)))
            return
        model, texts = self.bench.model, {}
        items = [answer.item or Item(answer.instruction) for answer in answers]
        prompts = {item: model.prompt(item) for item in set(items)}
        for index, (item, answer) in enumerate(zip(items, answers, strict=True)):
            if not answer.tokens:
                yield index, Score(None, "the answer is empty")
            elif len(prompts[item]) + len(answer.tokens) > model.context:
                yield index, Score(None, "the answer does not fit the model's context")
            else:
                texts[index] = Continuation(prompts[item], answer.tokens)
        order = list(texts)
        for found in self.bench.likelihoods(list(texts.values())):
            yield order[found.index], Score(-fmean(found.log_probabilities))


def cheap_scorer(name: str, bench: Workbench | None) -> Scorer:
    return Surprise(bench) if name == Surprise.name else FunctionScorer(name)
