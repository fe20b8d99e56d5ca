import math
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, Self

from pydantic import PrivateAttr, ValidationInfo, model_validator

from harness.config.base import problem
from harness.judges import Judge, load_judge
from harness.methods.asking import checked
from harness.methods.base import Method, method
from harness.progress import say
from harness.records import Answer, Concept, Example


@method("judge_prompt")
class JudgePrompt(Method):
    """Only detects: a text's score is the judge's concept rating of it."""

    judge: Any = "local"
    """By default, the config's."""

    _judge: Judge = PrivateAttr()

    @model_validator(mode="after")
    def _find_judge(self, info: ValidationInfo) -> Self:
        if not (judge := checked(load_judge, "judge", self.judge, info)):
            raise problem("this row asks a judge, and `none` is not one. Give it its own `judge`.")
        self._judge = judge
        return self

    def keyed(self, layer: Callable[[int | None], int]) -> dict[str, Any]:
        return {"judge": self._judge.identity}

    def detect(self, model: Any, concept: Concept, weights: Any, examples: Sequence[Example]) -> list[float]:
        answers = [Answer(concept, example.instruction or "", example.text) for example in examples]
        with closing(self._judge.scorers[0]) as scorer:
            scorer.prepare()
            scores = dict(scorer.score(answers))
        ratings = [scores[index] for index in range(len(answers))]
        if reasons := [score.reason for score in ratings if score.value is None]:
            say(f"The judge left {len(reasons)} texts for '{concept.name}' unrated: {reasons[0]}")
        return [math.nan if score.value is None else score.value for score in ratings]
