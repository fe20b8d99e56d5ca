"""From recipes to steerings, fitting only what the store lacks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from harness.errors import SteerboardError
from harness.methods.base import Method
from harness.progress import track
from harness.records import Concept
from harness.registry import code_digest
from harness.runner.rows import Recipe
from harness.steering import Add, Steering, combined
from harness.store import key_of

if TYPE_CHECKING:
    from harness.model.model import Weights
    from harness.runner.workbench import Workbench


@dataclass(frozen=True)
class Summary:
    """What a stored run needs of a steering, without torch."""

    effect: str  # equal for steerings that do the same, whatever their rows, so these share answers
    settings: dict[str, Any]


class Fitter:
    def __init__(self, bench: Workbench) -> None:
        self.bench, self.store = bench, bench.store
        self._concept_keys: dict[str, str] = {}
        self._steerings: dict[str, Steering] = {}

    def summaries(self, recipes: Iterable[Recipe]) -> dict[Recipe, Summary]:
        """Leaves out the recipes of rows that fail."""
        keys = {recipe: self.key(recipe) for recipe in recipes}
        missing = [recipe for recipe, key in keys.items() if self.store.get(key) is None]
        for recipe, steering in self.steerings(missing).items():
            self.store.put(keys[recipe], [_effect(steering, keys[recipe]), steering.settings])
        return {r: Summary(*self.store.get(key)) for r, key in keys.items() if r.row not in self.bench.failed}

    def steerings(self, recipes: Sequence[Recipe]) -> dict[Recipe, Steering]:
        """Leaves out the recipes of rows that fail."""
        keys = {recipe: self.key(recipe) for recipe in recipes if recipe.row not in self.bench.failed}
        self.fit([recipe for recipe, key in keys.items() if key not in self._steerings])
        for recipe, key in keys.items():
            if key not in self._steerings and recipe.row not in self.bench.failed:
                model, concept = self.bench.model, recipe.concept
                with self.bench.guard(recipe.row):
                    parts = [
                        part.steer(model, concept, self.weights(part, concept)) for part in recipe.methods
                    ]
                    self._steerings[key] = combined(parts)
        return {r: self._steerings[key] for r, key in keys.items() if r.row not in self.bench.failed}

    def steering(self, recipe: Recipe) -> Steering:
        """For a row that is used on its own, where a failure is an error."""
        if not recipe.can("steer"):
            raise SteerboardError(f"the row '{recipe.row}' only detects")
        found = self.steerings([recipe])
        if recipe not in found:
            raise SteerboardError(self.bench.failed.pop(recipe.row))
        return found[recipe]

    def fit(self, recipes: Sequence[Recipe]) -> None:
        """Stores the weights of every part. A row's concepts are fitted together."""
        groups: dict[tuple[str, type[Method]], dict[str, tuple[Method, Concept]]] = defaultdict(dict)
        for recipe in recipes:
            for part in filter(_is_fitted, recipe.methods):
                groups[recipe.row, type(part)][self.fit_key(part, recipe.concept)] = (part, recipe.concept)
        for (row, kind), jobs in groups.items():
            keys = [key for key in jobs if not self.store.has_weights(key)]
            if keys and row not in self.bench.failed:
                model = self.bench.model
                with self.bench.guard(row):
                    fits = track(
                        kind.fit_many(model, [jobs[key] for key in keys]), len(keys), f"Fitting {row}"
                    )
                    for key, weights in zip(keys, fits, strict=True):
                        self.store.put_weights(key, weights)

    def weights(self, part: Method, concept: Concept) -> Weights:
        return self.store.get_weights(self.fit_key(part, concept)) if _is_fitted(part) else {}

    def forget(self) -> None:
        self._steerings.clear()

    def key(self, recipe: Recipe) -> str:
        return key_of("steering", [self._key(part, recipe.concept, set()) for part in recipe.methods])

    def fit_key(self, part: Method, concept: Concept) -> str:
        return self._key(part, concept, set(part.steering_options))

    def _key(self, part: Method, concept: Concept, ignored: set[str]) -> str:
        if concept.name not in self._concept_keys:
            self._concept_keys[concept.name] = key_of(to_jsonable_python(concept))
        options = self._by_content(
            {k: v for k, v in part.keyed(self.bench.layer).items() if k not in ignored}
        )
        context = (self.bench.identity, self.bench.spec.layer, self.bench.config.seed)
        return key_of(code_digest(type(part)), options, self._concept_keys[concept.name], *context)

    def _by_content(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._by_content(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._by_content(item) for item in value]
        return self.store.fingerprint(value) if isinstance(value, Path) else to_jsonable_python(value)


def _is_fitted(part: Method) -> bool:
    return part.can("fit") or type(part).fit_many.__func__ is not Method.fit_many.__func__  # type: ignore[attr-defined]


def _effect(steering: Steering, recipe_key: str) -> str:
    edits = [edit for edit in steering.edits if type(edit.change) is not Add or any(edit.strength)]
    # A plugin's change may inherit a digest that says nothing of its own code.
    known = [
        getattr(e.change, "digest", None) if type(e.change).__module__ == Add.__module__ else None
        for e in edits
    ]
    if steering.adapter or steering.program or not all(known):
        return recipe_key
    described = [
        (e.layer, e.module, d, e.strength, astuple(e.positions)) for e, d in zip(edits, known, strict=True)
    ]
    return key_of(steering.system, steering.prefix, described)
