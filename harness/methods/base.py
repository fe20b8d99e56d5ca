"""A method turns a model, a concept and its own options into a steering."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from harness.config.base import Strict
from harness.config.directions import StrengthGrid
from harness.config.source import Source
from harness.records import Concept, Example, Kind
from harness.registry import Registry
from harness.steering import Steering

if TYPE_CHECKING:
    from harness.judges.scorer import Scorer
    from harness.model.model import Model, Weights


class Method(Strict):
    """Its fields are its options. An instance holds one value for each: tuning makes several."""

    # The options that `fit` does not read, so that one fit serves all their values.
    steering_options: ClassVar[frozenset[str]] = frozenset()
    fits_on_examples: ClassVar[bool] = True  # whether `fit` reads the concept's examples
    # The kinds of concept whose examples no part of it reads, so that a writer is not asked for them.
    ignores_examples_of: ClassVar[tuple[Kind, ...]] = ()
    is_reference: ClassVar[bool] = False  # reports compare the other rows with this one

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if names := vars(cls).get("steering_options"):  # a plugin may give any collection, or one name
            cls.steering_options = frozenset([names] if isinstance(names, str) else names)
        cls.ignores_examples_of = vars(cls).get("ignores_examples_of", ())  # a subclass may read them

    @classmethod
    def with_defaults(cls, options: dict[str, Any], grid: StrengthGrid | None) -> dict[str, Any]:
        """Adds default sweeps to the options as typed. `grid` holds the tuning task's own strengths."""
        return options

    @classmethod
    def with_file_defaults(cls, options: dict[str, Any], source: Source) -> dict[str, Any]:
        """Before `with_defaults`, adds what its files state. `source` is its row in the config."""
        return options

    def fit(self, model: Model, concept: Concept) -> Weights:
        """The slow part. What it returns is stored."""
        return {}

    @classmethod
    def fit_many(cls, model: Model, jobs: Sequence[tuple[Self, Concept]]) -> Iterator[Weights]:
        """Yields the fits in order. Override it to fit many concepts in one batch."""
        import torch

        for options, concept in jobs:
            torch.manual_seed(model.seed)
            yield options.fit(model, concept)

    def steer(self, model: Model, concept: Concept, weights: Weights) -> Steering:
        raise NotImplementedError

    def detect(
        self, model: Model, concept: Concept, weights: Weights, examples: Sequence[Example]
    ) -> list[float]:
        """A score for each text: the higher, the more of the concept it holds."""
        raise NotImplementedError

    def rater(self) -> Scorer | None:
        """A judge's scorer that detects in place of `detect`, so that its ratings are stored as any are."""
        return None

    @classmethod
    def can(cls, action: str) -> bool:
        """Whether it defines 'fit', 'steer' or 'detect'."""
        if action == "detect" and cls.rater is not Method.rater:
            return True
        return getattr(cls, action) is not getattr(Method, action)

    def changed(self, source: Source, options: dict[str, Any] | None = None) -> Self:
        """A copy with those of the given options that it has."""
        given = source.data if options is None else options
        own = {key: value for key, value in given.items() if key in type(self).model_fields}
        return source.parse(type(self), self.model_dump(exclude_unset=True) | own) if own else self

    def places(self) -> list[tuple[int | None, str]]:
        """The layer and module of each activation that it changes. They are checked before long work."""
        return []

    def keyed(self, layer: Callable[[int | None], int]) -> dict[str, Any]:
        """Its options as the store knows them, a Path by its content. `layer` gives a layer's number."""
        return self.model_dump()

    def pinned_to(self) -> Any:
        """What ties these options to a single concept, such as a vector's file; None if nothing does."""
        return None

    def note(self) -> str | None:
        """What a reader of the leaderboard should know about this row."""
        return None


method: Registry[type[Method]] = Registry("method", "harness.methods")
