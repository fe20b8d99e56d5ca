"""The default judge: features from two small models, and an ordinal regression for each criterion."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from pydantic import Field, ValidationError

from harness.config import resources
from harness.config.base import File, Strict
from harness.errors import SteerboardError
from harness.judges.judge import Agreement, Criterion, JudgeSettings, digest, judge_kind
from harness.judges.scorer import Scorer
from harness.records import Answer, Score

MAX_CHARACTERS = 50_000


class Scale(Strict):
    """A rating is the number of cuts that the weighted sum of the features reaches."""

    weights: dict[str, float | list[float]]
    cuts: tuple[float, float]
    ceilings: dict[str, int] = Field(default_factory=dict)
    """The highest rating that a text with this feature can get, whatever the sum."""
    floors: dict[str, int] = Field(default_factory=dict)
    """The lowest."""

    def rate(self, features: dict[str, Any]) -> int:
        import numpy as np

        total = sum(float(np.dot(weight, features[name])) for name, weight in self.weights.items())
        floors = [floor for name, floor in self.floors.items() if features[name]]
        ceilings = [ceiling for name, ceiling in self.ceilings.items() if features[name]]
        return min([max([sum(total >= cut for cut in self.cuts), *floors]), *ceilings])


class Weights(Strict):
    scales: dict[Criterion, Scale]
    agreement: Agreement | None = None


def inputs(criterion: str, answer: Answer) -> tuple[str, ...]:
    """All that one rating sees."""
    about = {"concept": (answer.concept.name,), "instruction": (answer.instruction,), "fluency": ()}
    return tuple(text.encode(errors="replace").decode().strip() for text in (*about[criterion], answer.text))


def measure(criterion: str, texts: tuple[str, ...]) -> dict[str, Any] | None:
    """The features of one rating's inputs. None for an answer without a word, which is rated 0."""
    from harness.judges.local import features

    return getattr(features, criterion)(*texts) if any(map(str.isalnum, texts[-1])) else None


@judge_kind("local")
class Local(JudgeSettings):
    weights: File = resources.BUILTIN / "judges" / "local.json"
    """As written by calibration/fit.py."""

    @cached_property
    def fitted(self) -> Weights:
        try:
            return Weights.model_validate_json(self.weights.read_bytes())
        except ValidationError as error:
            raise SteerboardError(
                f"{self.weights}: not a judge's weights: {error.errors()[0]['msg']}"
            ) from None

    def identity(self) -> dict[str, Any]:
        return {
            "weights": {name: digest(scale.model_dump_json()) for name, scale in self.fitted.scales.items()}
        }

    def measured_agreement(self) -> Agreement | None:
        return self.agreement or self.fitted.agreement

    def scorers(self) -> tuple[Scorer, ...]:
        rater = Rater(self.fitted.scales)
        return tuple(LocalScorer(name, rater) for name in rater.scales)


class Rater:
    """Reading a text is the slow part, so all its ratings are made at once, and kept until asked for."""

    def __init__(self, scales: Mapping[Any, Scale]) -> None:
        self.scales = scales
        self._ahead: dict[tuple[str, ...], Score] = {}

    def rate(self, criterion: str, answer: Answer) -> Score:
        key = (criterion, *inputs(criterion, answer))
        if key not in self._ahead:
            for name in self.scales:
                texts = inputs(name, answer)
                self._ahead[name, *texts] = self._rate(name, texts)
        return self._ahead.pop(key)

    def _rate(self, criterion: str, texts: tuple[str, ...]) -> Score:
        if max(map(len, texts)) > MAX_CHARACTERS:
            return Score(None, f"the local judge reads at most {MAX_CHARACTERS:,} characters")
        features = measure(criterion, texts)
        return Score(float(self.scales[criterion].rate(features)) if features else 0.0)


class LocalScorer(Scorer):
    def __init__(self, name: str, rater: Rater) -> None:
        self.name, self.rater = name, rater
        self.digest = digest(rater.scales[name].model_dump_json())

    def key(self, answer: Answer) -> Any:
        self._refuse_own_rubric(answer)
        return ["local", self.name, self.digest, *inputs(self.name, answer)]

    def prepare(self) -> None:
        from harness.judges.local import readers

        readers.encoder()
        readers.language_model()

    def score(self, answers: Sequence[Answer]) -> Iterator[tuple[int, Score]]:
        for index, answer in enumerate(answers):
            self._refuse_own_rubric(answer)
            yield index, self.rater.rate(self.name, answer)

    def _refuse_own_rubric(self, answer: Answer) -> None:
        if self.name == "concept" and answer.concept.rubric:
            raise SteerboardError(
                f"the concept '{answer.concept.name}' has its own rubric, which the local judge cannot read. "
                "Choose a language model as the judge, such as `judge: gpt-oss`, or remove the rubric."
            )
