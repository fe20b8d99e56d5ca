"""A scorer maps answers to numbers, or to "unscored" with a reason."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, as_completed
from typing import Any

from harness.records import Answer, Concept, Score


class Scorer(ABC):
    """Making one is cheap: models and clients load on first use, since a stored run needs none."""

    name: str  # the score that it gives

    @abstractmethod
    def key(self, answer: Answer) -> Any:
        """Everything that the score depends on, and nothing else, as JSON values. It addresses the store."""

    @abstractmethod
    def score(self, answers: Sequence[Answer]) -> Iterator[tuple[int, Score]]:
        """Yields each answer's index and score, in any order, as soon as it is known."""

    def check(self, concept: Concept) -> None:  # noqa: B027
        """Called when a config is read, so it loads no model. Raises if it cannot rate this concept."""

    def prepare(self) -> None:  # noqa: B027
        """Called before long work whose answers this will score. Raises if it cannot."""

    def close(self) -> None:  # noqa: B027
        """Ends its work. Once it returns, no further future completes and no callback runs.

        Replies that are in flight after a fatal fault still arrive first, since they are paid for.
        """


class RemoteScorer(Scorer):
    """A scorer that works elsewhere, so that it can run while answers are still being generated."""

    @abstractmethod
    def submit(self, answer: Answer) -> Future[Score]:
        """Returns at once. The future raises SteerboardError where no later request could succeed.

        A missing rating has `retry` set where a rerun could mend it, and its reason then says how.
        """

    def score(self, answers: Sequence[Answer]) -> Iterator[tuple[int, Score]]:
        futures = {self.submit(answer): index for index, answer in enumerate(answers)}
        failure = None
        for future in as_completed(futures):
            if error := future.exception():
                failure = failure or error  # raised last, so that the caller keeps the replies in flight
            else:
                yield futures[future], future.result()
        if failure:
            raise failure
