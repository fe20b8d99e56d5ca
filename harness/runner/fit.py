"""From recipes to variants, fitting only what the store lacks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from harness.errors import NOT_YET, Failure, SteerboardError, attempt, or_raise
from harness.methods.base import Method
from harness.progress import track
from harness.records import Concept
from harness.runner import keys
from harness.runner.models import LazyModel
from harness.runner.rows import Recipe
from harness.runner.variants import Variant

if TYPE_CHECKING:
    from harness.model.model import Weights

Fits = dict[str, tuple[Method, Concept]]  # by their keys


@dataclass(frozen=True)
class Summary:
    """What a stored run needs of a steering, without torch."""

    effect: str  # equal for steerings that do the same
    settings: dict[str, Any]


class Fitter:
    """Each method takes many recipes, so that their fits share batches, and gives a result for each."""

    def __init__(self, model: LazyModel) -> None:
        self.model, self.store = model, model.store
        self._failed: dict[str, Failure] = {}  # fits that are not worth trying again in this run
        self._variants: dict[str, Variant | Failure] = {}

    def summaries(self, recipes: Iterable[Recipe]) -> dict[Recipe, Summary | Failure]:
        wanted = {recipe: self.key(recipe) for recipe in recipes}
        missing = [recipe for recipe, key in wanted.items() if self.store.get(key) is None]
        failures: dict[Recipe, Summary | Failure] = {}
        for recipe, variant in self.variants(missing).items():
            if isinstance(variant, Failure):
                failures[recipe] = variant
            else:
                effect = keys.effect(variant.steering, wanted[recipe])
                self.store.put(wanted[recipe], [effect, variant.steering.settings])
        return {
            recipe: failures.get(recipe) or Summary(*self.store.get(key)) for recipe, key in wanted.items()
        }

    def variants(self, recipes: Iterable[Recipe]) -> dict[Recipe, Variant | Failure]:
        """Recipes with equal options share a variant, whatever their rows."""
        wanted = {recipe: self.key(recipe) for recipe in recipes}
        if not self.store.computes:
            return dict.fromkeys(wanted, NOT_YET)
        missing = {key: recipe for recipe, key in wanted.items() if key not in self._variants}
        for key, fits in zip(missing, self.weights(missing.values()).values(), strict=True):
            self._variants[key] = fits if isinstance(fits, Failure) else self._variant(missing[key], fits)
        return {recipe: self._variants[key] for recipe, key in wanted.items()}

    def variant(self, recipe: Recipe) -> Variant:
        """For a row that is used on its own, where a failure is an error."""
        if not recipe.can("steer"):
            raise SteerboardError(f"the row '{recipe.row}' only detects")
        return or_raise(self._variant(recipe, or_raise(self.weights([recipe])[recipe])))

    def weights(self, recipes: Iterable[Recipe]) -> dict[Recipe, list[Weights] | Failure]:
        """What each of a recipe's methods fitted. A row's concepts are fitted together."""
        wanted = {recipe: [self.fit_key(part, recipe) for part in recipe.methods] for recipe in recipes}
        groups: dict[tuple[str, int, type[Method]], Fits] = defaultdict(dict)
        for recipe, own in wanted.items():
            for part, key in zip(recipe.methods, own, strict=True):
                if _is_fitted(part):
                    groups[recipe.row, recipe.seed, type(part)][key] = (part, recipe.concept)
        for (row, seed, _), fits in groups.items():
            self._fit(row, seed, fits)
        return {recipe: self._stored(recipe, own) for recipe, own in wanted.items()}

    def forget(self, keep: Iterable[Concept]) -> None:
        """Frees the variants, and the activations of all other concepts."""
        self._variants.clear()
        if self.model.is_loaded:
            self.model.loaded.forget(keep={example for concept in keep for example in concept.examples})

    def key(self, recipe: Recipe) -> str:
        fits = [self.fit_key(part, recipe) for part in recipe.methods]
        return keys.steering(fits, recipe.methods, self.model.layer, self.store)

    def fit_key(self, part: Method, recipe: Recipe) -> str:
        return keys.fit(self.model.key, part, recipe.concept, recipe.seed, self.model.layer, self.store)

    def _variant(self, recipe: Recipe, fits: list[Weights]) -> Variant | Failure:
        model = self.model
        decoding = model.config.generation.updated(recipe.generation)
        return attempt(Variant, model.loaded, lambda: model.backend, recipe, fits, decoding)

    def _stored(self, recipe: Recipe, fit_keys: list[str]) -> list[Weights] | Failure:
        for key in fit_keys:
            if key in self._failed:
                return self._failed[key]
        parts = zip(recipe.methods, fit_keys, strict=True)
        return [self.store.get_weights(key) if _is_fitted(part) else {} for part, key in parts]

    def _fit(self, row: str, seed: int, fits: Fits) -> None:
        """After a fault, what is left is fitted one by one, so that it fails only its own concept."""
        missing = [key for key in fits if key not in self._failed and not self.store.has_weights(key)]
        if not missing:
            return
        model = self.model.loaded
        model.seed = seed

        def fit_all() -> None:
            jobs = [fits[key] for key in missing]
            made = track(type(jobs[0][0]).fit_many(model, jobs), len(jobs), f"Fitting {row}")
            for key, weights in zip(missing, made, strict=True):
                self.store.put_weights(key, weights)

        failure = attempt(fit_all)
        if failure and len(missing) == 1:
            self._failed[missing[0]] = failure
        elif failure:
            for key in missing:
                self._fit(row, seed, {key: fits[key]})


def _is_fitted(part: Method) -> bool:
    return part.can("fit") or type(part).fit_many.__func__ is not Method.fit_many.__func__  # type: ignore[attr-defined]
