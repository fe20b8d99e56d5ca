"""Concept detection: each row scores a concept's held-out texts, and the report gives AUROC and F1."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

from pydantic import Field, PositiveInt

from harness.config.schema import Config
from harness.data.examples import first_of_each_label
from harness.errors import SteerboardError
from harness.records import Concept, Example, Score
from harness.stats.metrics import BUILT_IN
from harness.tasks.base import Case, Scored, Split, Task, task
from harness.tasks.requests import DetectRequest


class _Text(NamedTuple):
    label: int
    split: str


@task("detection")
class Detection(Task):
    """AUROC and F1 on each concept's held-out texts, for every row that can detect."""

    hard_negatives: bool = False
    """Whether the hard negatives are scored too. AxBench's AUROC leaves them out."""
    threshold_examples: PositiveInt | None = None
    """Chooses the threshold of F1 on only this many training examples of each label."""
    tune_fraction: float = Field(0, ge=0, lt=1)
    """The share of the held-out texts that is kept for tuning an option such as `layer`."""

    scales: ClassVar = {name: BUILT_IN[name] for name in ("auroc", "f1")}
    action = "detect"
    generates = False

    def check(self, concepts: Sequence[Concept], config: Config) -> None:
        for concept in concepts:
            if concept.held_out and {example.label for example in self.texts(concept, "eval")} != {0, 1}:
                raise SteerboardError(
                    f"the held-out texts of '{concept.name}' need both labels, and hard negatives "
                    "count only with `hard_negatives: true`"
                )
            is_written = concept.templated and config.writer and config.pairs.held_out
            if not (concept.held_out or is_written):
                raise SteerboardError(
                    f"'{concept.name}' has no held-out texts to detect it in. Give it `examples` in which "
                    "some rows have the `split` test, or leave those out and name a `writer`."
                )

    def texts(self, concept: Concept, split: Split) -> list[Example]:
        texts = [example for example in concept.held_out if self.hard_negatives or not example.hard]
        fewest = min(sum(example.label == label for example in texts) for label in (0, 1))
        tuning = set(first_of_each_label(texts, int(self.tune_fraction * fewest)))
        return [example for example in texts if (example in tuning) == (split == "tune")]

    def cases(self, concept: Concept, split: Split) -> list[Case]:
        """The eval split comes with the training examples, on which the threshold is chosen."""
        cases, repeats = [], Counter[str]()
        for example in self.texts(concept, split):
            request = DetectRequest(example)
            cases.append(Case(example.text, [request], _Text(example.label, split), repeats[example.text]))
            repeats[example.text] += 1
        if split == "tune":
            return [case for pair in _alternating(cases) for case in pair]
        training = first_of_each_label(concept.examples, self.threshold_examples)
        return cases + [Case(one.text, [DetectRequest(one)], _Text(one.label, "train")) for one in training]

    def score_all(self, cases: Sequence[Case], replies: Sequence[Sequence[Any]]) -> list[Scored]:
        scores: list[Score] = [score for [score] in replies]
        known = [
            (score.value, case.data.label)
            for case, score in zip(cases, scores, strict=True)
            if case.data.split != "eval" and score.value is not None
        ]
        if not known:
            raise SteerboardError(f"it gave no score to any training example: {scores[-1].reason}")
        threshold = best_threshold(known)
        scored = []
        for case, score in zip(cases, scores, strict=True):
            predicted = Score(None, score.reason) if score.value is None else float(score.value > threshold)
            values = {
                "detection_score": score,
                "detection_label": case.data.label,
                "detection_predicted": predicted,
            }
            if case.data.split != "train":
                scored.append(Scored(case, values))
        return scored

    def size(self, concept: Concept) -> int:
        return 0  # nothing is generated


def best_threshold(scored: Sequence[tuple[float, int]]) -> float:
    """The cut, midway between two scores, above which calling a text positive gives the highest F1."""
    scores = sorted(score for score, _ in scored)
    positives = sorted(score for score, label in scored if label)

    def f1(cut: float) -> float:
        hits, called = (len(group) - bisect_right(group, cut) for group in (positives, scores))
        return 2 * hits / (called + len(positives))

    cuts = [(low + high) / 2 for low, high in pairwise(scores) if low < (low + high) / 2 < high]
    return max([*cuts, -math.inf], key=f1)


def _alternating(cases: list[Case]) -> list[tuple[Case, Case]]:
    """Pairs of a positive and a negative, so that a limit on tuning keeps both labels."""
    positives, negatives = ([case for case in cases if case.data.label == label] for label in (1, 0))
    return list(zip(positives, negatives, strict=False))
