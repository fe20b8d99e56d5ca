"""Scores answers, asking only for what the store lacks."""

import math
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial

from harness.errors import SteerboardError
from harness.judges.means import SKIPPED, counted, means
from harness.judges.scorer import RemoteScorer, Scorer
from harness.progress import track
from harness.records import CRITERIA, Answer, Score
from harness.store import Store, key_of

Scores = dict[str, Score]


class Grader:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._in_flight: dict[str, Future[Score]] = {}

    def start(self, answer: Answer, scorers: Sequence[Scorer]) -> None:
        """Sends the answer to the remote scorers, which then work while others are generated."""
        for scorer in scorers:
            if isinstance(scorer, RemoteScorer):
                key = _key(scorer, answer)
                if key not in self._in_flight and self.store.get(key) is None:
                    self._in_flight[key] = scorer.submit(answer)
                    self._in_flight[key].add_done_callback(partial(self._arrived, key))

    def score(self, scorer: Scorer, answers: Sequence[Answer]) -> list[Score]:
        keys = [_key(scorer, answer) for answer in answers]
        known = {key: Score(*stored) for key in set(keys) if (stored := self.store.get(key))}
        missing = {key: answer for key, answer in zip(keys, answers, strict=True) if key not in known}
        order = list(missing)
        if isinstance(scorer, RemoteScorer):
            for answer in missing.values():
                self.start(answer, [scorer])
            scores = enumerate(self._in_flight[key].result() for key in order)
        else:
            scores = scorer.score(list(missing.values())) if missing else iter(())  # type: ignore[assignment]
        for index, score in track(scores, len(order), f"Scoring {scorer.name}") if missing else ():
            known[order[index]] = self._keep(order[index], score)
        for key in keys:
            self._in_flight.pop(key, None)
        return [known[key] for key in keys]

    def ratings(
        self, scorers: Sequence[Scorer], answers: Sequence[Answer], lazy: bool = False
    ) -> list[Scores]:
        """A judge's three ratings and their means. With `lazy`, a 0 ends an answer's rating."""
        rated: list[Scores] = [dict.fromkeys(CRITERIA, SKIPPED) for _ in answers]
        for answer in () if lazy else answers:
            self.start(answer, scorers)
        for scorer in scorers:
            asked = [i for i, scores in enumerate(rated) if not (lazy and _has_zero(scores, answers[i]))]
            given = self.score(scorer, [answers[i] for i in asked])
            if given and len(given) == len(answers) and all(score.value is None for score in given):
                raise SteerboardError(f"the judge gave no {scorer.name} rating at all: {given[0].reason}")
            for index, score in zip(asked, given, strict=True):
                is_reversed = scorer.name == "concept" and answers[index].concept.goal == "suppress"
                if is_reversed and score.value is not None:
                    score = Score(2 - score.value, trace=score.trace)
                rated[index][scorer.name] = score
        return [scores | means(scores, answer.concept) for scores, answer in zip(rated, answers, strict=True)]

    def _arrived(self, key: str, future: Future[Score]) -> None:
        if not future.cancelled() and future.exception() is None:
            self._keep(key, future.result())

    def _keep(self, key: str, score: Score) -> Score:
        if score.value is not None and not math.isfinite(score.value):
            score = Score(None, f"the score was {score.value}")
        if not score.retry:
            self.store.put(key, [score.value, score.reason, score.trace])
        return score


def _key(scorer: Scorer, answer: Answer) -> str:
    return key_of("score", scorer.name, scorer.key(answer))


def _has_zero(scores: Scores, answer: Answer) -> bool:
    return any(scores[name].value == 0 for name in counted(answer.concept))
