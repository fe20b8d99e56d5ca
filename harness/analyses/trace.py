"""What steering does to the SAE features of later layers, token by token."""

from __future__ import annotations

import re
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING, Any

from pydantic import Field, field_validator

from harness.analyses.base import Analysis, analysis
from harness.config.base import problem
from harness.errors import SteerboardError, did_you_mean
from harness.methods.sae import FeatureEdit, Sae
from harness.methods.sae.source import SaeSource
from harness.records import Answer
from harness.runner import keys
from harness.stats.sections import Panel, Section, Series
from harness.steering import Steering

if TYPE_CHECKING:
    from harness.runner.fit import Fitter
    from harness.runner.plan import Plan
    from harness.runner.rows import Recipe
    from harness.runner.run import Findings

CONCEPT_AUROC = 0.9  # from here on, a feature counts as one of the concept's own
COLUMNS = [
    "layer",
    "feature",
    "role",
    "concept AUROC",
    "unsteered",
    "steered",
    "change before",
    "change after",
]


@analysis("trace")
class Trace(Analysis):
    """What a steering does to the SAE features of later layers, token by token."""

    sae: SaeSource | None = None
    """The SAE that reads those layers. By default the first SAE row's, or else one trained on the spot."""
    layers: tuple[int, ...] = ()
    """The layers to read. By default, the one at 70% of the depth."""
    rows: tuple[str, ...] = ()
    """The rows to trace. By default all that steer, prompts included."""
    concepts: tuple[str, ...] = ()
    """The concepts to trace. By default, the first."""
    align: str | None = None
    """A regular expression, whose first match is token 0. By default, the concept's keywords."""
    before: int = Field(6, ge=0)
    """How many tokens before the match are shown."""
    after: int = Field(12, ge=0)
    """How many tokens after it are shown."""
    answers: int = Field(8, ge=1)
    """At most this many of a row's eval answers that match."""
    features: int = Field(4, ge=1, le=50)
    """How many rising features, and how many falling ones, are shown for each layer."""

    @field_validator("align")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            return pattern and re.compile(pattern).pattern
        except re.error as error:
            raise problem(f"this is not a regular expression: {error}") from None

    def check(self, plan: Plan) -> None:
        if not plan.main_tasks:
            raise SteerboardError("a trace needs a task whose answers are generated")
        concepts = [concept.name for concept in plan.concepts]
        for what, names, known in (("row", self.rows, list(plan.rows)), ("concept", self.concepts, concepts)):
            for name in set(names) - set(known):
                raise SteerboardError(f"there is no {what} '{name}'. {did_you_mean(name, known)}")

    def sections(self, findings: Findings) -> list[Section]:
        model, fitter, recipes = findings.fitter.model, findings.fitter, findings.recipes
        layers = sorted({model.layer(index) for index in self.layers or [int(0.7 * model.pinned["depth"])]})
        used = (part.sae for recipe in recipes for part in recipe.methods if isinstance(part, Sae))
        source = self.sae or next(used, SaeSource())
        edits = tuple(FeatureEdit(layer=layer) for layer in layers)
        reader = Sae().model_copy(update={"sae": source, "edits": edits})
        options, sections = self.model_dump(exclude={"sae", "rows", "concepts"}), []
        concepts = self.concepts or [recipes[0].concept.name]
        for recipe in recipes:
            is_wanted = recipe.row in self.rows if self.rows else recipe.row != findings.run.reference
            if is_wanted and recipe.can("steer") and recipe.concept.name in concepts:
                answers = findings.answers(recipe, findings.plan.main_tasks)
                inputs = [fitter.key(recipe), fitter.fit_key(reader, recipe), self._pattern(recipe)]
                key = keys.analysis(self, options, inputs, [(a.instruction, a.tokens) for a in answers])
                measure = partial(self._measure, fitter, recipe, answers, source, layers)
                sections.append(self._section(recipe, model.store.remember(key, measure)))
        return sections

    def _pattern(self, recipe: Recipe) -> str:
        return "|".join(map(re.escape, recipe.concept.keywords)) if self.align is None else self.align

    def _measure(
        self, fitter: Fitter, recipe: Recipe, answers: list[Answer], source: SaeSource, layers: list[int]
    ) -> dict[str, Any]:
        from harness.methods.sae import tracing
        from harness.methods.sae.loading import load_sae
        from harness.methods.sae.ranking import separation

        variant = fitter.variant(recipe)
        model, concept, steering = variant.model, recipe.concept, variant.steering
        if steering.program:
            return {"reason": "This row is an nnsight program with state, which cannot be replayed."}
        marked = (tracing.window(model, a, self._pattern(recipe), self.before, self.after) for a in answers)
        if not (windows := list(filter(None, marked))[: self.answers]):
            return {"reason": f"None of this row's {len(answers)} answers matches /{self._pattern(recipe)}/."}
        model.places |= {(layer, "") for layer in layers}
        offsets, found = [offset for window in windows for offset in window.offsets], []
        plain, steered = (tracing.replay(model, windows, how, layers) for how in (Steering(), steering))
        direct = {
            pair
            for part, fit in zip(recipe.methods, variant.fits, strict=True)
            if isinstance(part, Sae) and part.sae == source and not part.module
            for pair in zip(part.layers(model, {}), fit["features"].tolist(), strict=True)
        }
        for layer, without, with_ in zip(layers, plain, steered, strict=True):
            sae = load_sae(source, model, concept, layer)
            aurocs, _ = separation(sae, model, concept, layer)
            for one in tracing.movers(sae, without, with_, offsets, self.features):
                auroc = float(aurocs[one["feature"]])
                if (layer, one["feature"]) in direct:
                    role = "steered"
                elif one["change"] > 0:
                    role = "redundant" if auroc >= CONCEPT_AUROC else "raised"
                else:
                    role = "suppressed"
                found.append(one | {"layer": layer, "auroc": auroc, "role": role})
        return {"answers": len(windows), "offsets": sorted(set(offsets)), "features": found}

    def _section(self, recipe: Recipe, found: dict[str, Any]) -> Section:
        name = f"trace-{recipe.row}-{recipe.concept.name}"
        title = f"Feature trace: {recipe.row}, {recipe.concept.name}"
        if not found.get("features"):
            reason = found.get("reason", "This row changes no feature of the traced layers.")
            return Section(name, title, reason)
        offsets, pattern, rows = found["offsets"], self._pattern(recipe), []
        maps: dict[int, list[Series]] = {}
        lines: dict[tuple[int, bool], Panel] = {}  # for the feature that rises most, and that falls most
        for one in found["features"]:
            layer, label, mark = one["layer"], f"{one['feature']} {one['role']}", offsets.index(0)
            change = [a - b for a, b in zip(one["steered"], one["plain"], strict=True)]
            parts = (one["plain"], one["steered"], change[:mark], change[mark:])
            means = [fmean(part) if part else None for part in parts]
            rows.append([layer, one["feature"], one["role"], one["auroc"], *means])
            maps.setdefault(layer, []).append(Series(label, list(map(str, offsets)), change))
            both = [Series("unsteered", offsets, one["plain"]), Series("steered", offsets, one["steered"])]
            panel = Panel("line", both, f"Layer {layer}: {label}", "token", "activation")
            lines.setdefault((layer, one["change"] > 0), panel)
        panels = [
            Panel("heatmap", s, f"Layer {layer}: change", "token", "feature") for layer, s in maps.items()
        ]
        caption = (
            f"Mean activations over {found['answers']} of this row's answers, "
            "read with its steering and without. "
            f"Token 0 is {f'the first match of /{pattern}/' if pattern else 'the first of the answer'}. "
            f"A redundant feature detects the concept (AUROC of {CONCEPT_AUROC} or more) and rises "
            "though it is not steered; a suppressed one falls. "
            "These are the largest changes among all features: leads, not tests."
        )
        return Section(name, title, caption, COLUMNS, rows, [*panels, *lines.values()])
