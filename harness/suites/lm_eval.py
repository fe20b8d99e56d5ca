"""Any lm-eval task as leaderboard columns: what steering costs in capability."""

from __future__ import annotations

import re
from collections.abc import Sequence
from glob import escape, glob
from importlib.metadata import distribution
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field, PrivateAttr, ValidationInfo, field_validator

from harness.config.base import folder_of, problem
from harness.config.extras import require
from harness.records import Metric
from harness.runner.extensions import Suite, suite
from harness.stats.run import Sample
from harness.store import key_of

if TYPE_CHECKING:
    from harness.runner.plan import Plan
    from harness.runner.rows import Recipe
    from harness.runner.workbench import Workbench

NO_VALUE = "lm-eval gave no finite value"


@suite("lm_eval")
class LmEval(Suite):
    """An lm-eval task. Its scores are shown as paired differences from the baseline."""

    lm_eval: str = Field(min_length=1)
    """The name of a task, group or tag."""
    include_path: Path | None = None
    """A folder with task files of your own."""
    limit: int | None = Field(None, ge=1)
    """The first documents of each task."""
    num_fewshot: int | None = Field(None, ge=0)
    apply_chat_template: bool = False
    system_instruction: str | None = None
    gen_kwargs: dict[str, Any] = {}  # noqa: RUF012
    confirm_run_unsafe_code: bool = False

    _higher: dict[str, bool] = PrivateAttr(default_factory=dict)

    @field_validator("include_path")
    @classmethod
    def _find_folder(cls, path: Path | None, info: ValidationInfo) -> Path | None:
        if path and not (path := (folder_of(info) / path.expanduser()).resolve()).is_dir():
            raise problem(f"there is no folder {path}")
        return path

    def check(self, plan: Plan) -> None:
        require("lm-eval")
        # Importing lm-eval takes seconds, so it is asked only about a name that no task file shows.
        built_in = Path(str(distribution("lm_eval").locate_file("lm_eval/tasks")))
        shown = re.compile(
            rb"(?m)^\W*(task:|group:|tag:|-) *\W?" + re.escape(self.lm_eval.encode()) + rb"\W*$"
        )
        for folder in filter(None, [self.include_path, built_in]):
            files = sorted(folder.rglob("*yaml"), key=lambda file: self.lm_eval not in file.name)
            if any(file.is_file() and shown.search(file.read_bytes()) for file in files):
                return
        from harness.interop.lm_eval.loading import find

        find(self.lm_eval, self.include_path)

    def samples(self, name: str, bench: Workbench, recipes: Sequence[Recipe]) -> list[Sample]:
        summaries, store = bench.fitter.summaries(recipes), bench.store
        rows = {
            r: [bench.identity, s.effect, r.generation.model_dump(exclude_unset=True)]
            for r, s in summaries.items()
        }
        definition = self._definition(bench)
        known = store.get(definition)
        data = known and known["inputs"] is not None and _contents(bench, known["inputs"])
        found: dict[Recipe, Any] = {
            recipe: data and store.get(key_of(definition, data, row)) for recipe, row in rows.items()
        }
        if not all(found.values()):
            inputs, found = self._evaluate(bench, list(rows))
            data = _contents(bench, inputs or [])
            for recipe, parts in found.items():
                store.put(key_of(definition, data, rows[recipe]), parts)
            store.put(definition, {"inputs": inputs})
        samples = []
        for recipe, parts in found.items():
            for part in parts:
                self._higher.update(part["higher"])
                about = (bench.spec.title, recipe.row, name, recipe.concept.name)
                for text, answer, scores in part["documents"]:
                    unscored = {score: NO_VALUE for score, value in scores.items() if value is None}
                    samples.append(Sample(*about, text, 0, answer, None, None, scores, unscored))
        return samples

    def metrics(self, samples: Sequence[Sample]) -> dict[str, Metric]:
        def bounds(name: str) -> tuple[float | None, float | None]:
            is_share = all(0 <= (sample.scores.get(name) or 0) <= 1 for sample in samples)
            return (0, 1) if is_share and name.startswith(("acc", "exact_match")) else (None, None)

        return {name: Metric(bounds(name), higher, capability=True) for name, higher in self._higher.items()}

    def _definition(self, bench: Workbench) -> str:
        """All that decides which documents there are and how they are scored, but for their data."""
        own = self.include_path and _contents(bench, [f"{escape(str(self.include_path))}/**/*.yaml"])
        options = self.model_dump(mode="json")
        return key_of("lm-eval", distribution("lm_eval").version, options, own, bench.config.seed)

    def _evaluate(
        self, bench: Workbench, recipes: list[Recipe]
    ) -> tuple[list[str] | None, dict[Recipe, Any]]:
        from harness.interop.lm_eval import documents, loading
        from harness.interop.lm_eval.prompts import Prompter
        from harness.interop.lm_eval.responses import respond

        tasks = loading.load(self.lm_eval, self.include_path, bench.plan.source.folder)
        for task in tasks:
            documents.configure(task, self.num_fewshot, self.gen_kwargs, self.confirm_run_unsafe_code)
        built: dict[Any, list[Any]] = {}
        asked = {}
        for recipe, steering in bench.fitter.steerings(recipes).items():
            words = (steering.system, steering.prefix) if self.apply_chat_template else None
            if words not in built:
                chat = Prompter(bench.model, *words).chat if words else None
                settings = (self.limit, self.system_instruction, chat)
                built[words] = [each for task in tasks for each in documents.instances(task, *settings)]
            asked[recipe] = built[words]
        answered = respond(bench, asked).items()
        found = {r: [documents.scored(task, asked[r], given) for task in tasks] for r, given in answered}
        return loading.inputs(tasks), found


def _contents(bench: Workbench, patterns: list[str]) -> str:
    folder = bench.plan.source.folder
    names = (name for each in patterns for name in glob(each, root_dir=folder, recursive=True))  # noqa: PTH207
    files = [folder / name for name in sorted(names)]
    return key_of([(file.name, bench.store.fingerprint(file)) for file in files if file.is_file()])
