from collections import defaultdict
from functools import partial
from statistics import fmean
from typing import Any

from pydantic import Field, PositiveFloat, PositiveInt

from harness.methods.base import method
from harness.methods.training.objective import Term, TrainingState
from harness.methods.training.texts import EditedText, Text
from harness.methods.training.vector import Start, TrainedVector
from harness.steering import Add, Site

START_STRENGTH = 0.25  # of the layer's norm, at the mean factor


@method("reps")
class RePS(TrainedVector):
    """A vector whose addition prefers the answer with the concept, and whose removal the plain one."""

    steps: PositiveInt = 16
    batch_size: PositiveInt = 1
    relative_lr: PositiveFloat = 0.03
    start: Start = "diffmean"
    """Training starts from `diffmean`, or from a `random` direction, which needs far more training."""
    factors: tuple[PositiveFloat, ...] = Field((2, 4, 6, 8, 10, 12, 14, 16, 18, 20), min_length=1)
    """Training adds the vector at one of these, drawn for each pair."""

    def lessons(self, training: TrainingState) -> list[Any]:
        import torch

        pairs = self.pairs(training)
        with torch.no_grad():
            read = [training.passes.log_probs([EditedText(text) for text in pair]) for pair in pairs]
        return [(*pair, (b.sum() - a.sum()).item()) for pair, (a, b) in zip(pairs, read, strict=True)]

    def typical_entry(self, training: TrainingState, name: str) -> float:
        return training.hidden_entry(self.layer) / fmean(self.factors)

    def initial(self, training: TrainingState) -> Any:
        norm = training.model.norms[training.model.layer(self.layer)]
        length = START_STRENGTH * norm / fmean(self.factors)
        return {"vectors": length * self.unit_start(training, self.start)}

    def pairs(self, training: TrainingState) -> list[tuple[Text, Text]]:
        """Each answer with the concept, and a plain one to its instruction: given, or the model's own."""
        from harness.methods.training.answers import own_answers

        given = defaultdict(list)
        for text in self.texts(training, label=0):
            given[text.prompt].append(text)
        positives = self.texts(training, label=1)
        plain = [given[text.prompt].pop(0) if given[text.prompt] else None for text in positives]
        lone = [text for text, other in zip(positives, plain, strict=True) if not other]
        made = iter(own_answers(training.model, lone))
        return [(text, other or next(made)) for text, other in zip(positives, plain, strict=True)]

    def term(self, training: TrainingState, lesson: Any) -> Term:
        import torch

        positive, plain, gap = lesson
        vectors, model = training.weights["vectors"], training.model
        factor = self.factors[torch.randint(len(self.factors), (), generator=training.stream)]
        added, removed = (
            self.applied(model, Add(vectors), factor),
            self.applied(model, partial(remove, vectors)),
        )
        rows = [
            EditedText(positive, added, owner=id(added)),
            EditedText(plain, added, owner=id(added)),
            EditedText(plain, removed, owner=id(removed)),
            EditedText(positive, removed, owner=id(removed)),
        ]
        return Term(rows, lambda *read: (preference(read[:2], gap) + preference(read[2:], -gap)) / 2)


def remove(vectors: Any, hidden: Any, site: Site) -> Any:
    """Takes out a positive projection on the vector."""
    return hidden - (hidden @ vectors.T).relu() @ vectors / vectors.square().sum()


def preference(pair: Any, gap: float) -> Any:
    """`gap` is how much the unsteered model prefers the loser, in log-probability."""
    from torch.nn.functional import logsigmoid

    winner, loser = pair
    return -logsigmoid(max(1.0, gap) * winner.mean() - loser.mean())
