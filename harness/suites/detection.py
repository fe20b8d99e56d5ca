"""Concept detection: each row scores a concept's held-out texts, and the report gives AUROC and F1."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from pydantic import PositiveInt

from harness.data.examples import first_of_each_label
from harness.errors import SteerboardError
from harness.progress import track
from harness.records import Concept, Example
from harness.runner.extensions import Suite, suite
from harness.stats.run import Sample
from harness.store import key_of

if TYPE_CHECKING:
    from harness.runner.plan import Plan
    from harness.runner.rows import Recipe
    from harness.runner.workbench import Workbench

Scores = dict[Example, float | None]
NO_SCORE = "the method gave this text no score"


@suite("detection")
class Detection(Suite):
    """AUROC and F1 on each concept's held-out texts, for every row that can detect."""

    action = "detect"

    hard_negatives: bool = False
    """Whether the hard negatives are scored too. AxBench's AUROC leaves them out."""
    threshold_examples: PositiveInt | None = None
    """Chooses the threshold of F1 on only so many training examples of each label."""

    def check(self, plan: Plan) -> None:
        for concept in (concept for subject in plan.subjects for concept in subject.concepts):
            if concept.held_out and {example.label for example in self.texts(concept)} != {0, 1}:
                raise SteerboardError(
                    f"the held-out texts of '{concept.name}' need both labels, and hard negatives "
                    "count only with `hard_negatives: true`"
                )
            is_written = concept.templated and plan.config.writer and plan.config.pairs.held_out
            if not (concept.held_out or is_written):
                raise SteerboardError(
                    f"'{concept.name}' has no held-out texts to detect it in. Give it `examples` in which "
                    "some rows have the `split` test, or leave those out and name a `writer`."
                )

    def texts(self, concept: Concept) -> list[Example]:
        return [example for example in concept.held_out if self.hard_negatives or not example.hard]

    def samples(self, name: str, bench: Workbench, recipes: Sequence[Recipe]) -> list[Sample]:
        bench.fitter.fit(recipes)
        samples: list[Sample] = []
        for recipe in track(recipes, len(recipes), "Detecting"):
            if recipe.row not in bench.failed:
                with bench.guard(recipe.row):
                    samples += self._samples(name, bench, recipe)
        return samples

    def _samples(self, name: str, bench: Workbench, recipe: Recipe) -> list[Sample]:
        training = first_of_each_label(recipe.concept.examples, self.threshold_examples)
        texts = self.texts(recipe.concept)
        scores = _scores(bench, recipe, [*training, *texts])
        known = [(score, one.label) for one in training if (score := scores[one]) is not None]
        if not known:
            raise SteerboardError(f"it gave no score to any training example of '{recipe.concept.name}'")
        threshold, samples, repeats = best_threshold(known), [], Counter[str]()
        for example in texts:
            score = scores[example]
            found = {
                "detection_score": score,
                "detection_label": float(example.label),
                "detection_predicted": None if score is None else float(score > threshold),
            }
            where = (bench.spec.title, recipe.row, name, recipe.concept.name, example.text)
            unscored = {key: NO_SCORE for key, value in found.items() if value is None}
            samples.append(Sample(*where, repeats[example.text], "", None, None, found, unscored))
            repeats[example.text] += 1
        return samples


def best_threshold(scored: Sequence[tuple[float, int]]) -> float:
    """The cut, midway between two scores, above which calling a text positive gives the highest F1."""
    scores = sorted(score for score, _ in scored)
    positives = sorted(score for score, label in scored if label)

    def f1(cut: float) -> float:
        hits, called = (len(group) - bisect_right(group, cut) for group in (positives, scores))
        return 2 * hits / (called + len(positives))

    cuts = [(low + high) / 2 for low, high in pairwise(scores) if low < (low + high) / 2 < high]
    return max([*cuts, -math.inf], key=f1)


def _scores(bench: Workbench, recipe: Recipe, examples: Sequence[Example]) -> Scores:
    """From the store where it has them. A text that got no score is tried again by the next run."""
    [part], concept = recipe.methods, recipe.concept
    key = key_of("detection", bench.fitter.fit_key(part, concept))
    everything = (*concept.examples, *concept.held_out)  # the key holds these, so places can stand for them
    scores = dict(zip(everything, bench.store.get(key) or [None] * len(everything), strict=True))
    if missing := [example for example in dict.fromkeys(examples) if scores[example] is None]:
        found = part.detect(bench.model, concept, bench.fitter.weights(part, concept), missing)
        if len(found) != len(missing):
            raise SteerboardError(f"`detect` gave {len(found)} scores for {len(missing)} texts")
        for example, score in zip(missing, found, strict=True):
            scores[example] = float(score) if math.isfinite(score) else None
        bench.store.put(key, [scores[example] for example in everything])
    return scores
