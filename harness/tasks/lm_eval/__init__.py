"""Any lm-eval task as leaderboard columns: what steering costs in capability."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from glob import escape
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PrivateAttr, ValidationInfo, field_validator, model_validator

from harness.config.base import folder_of, problem
from harness.config.decoding import Decoding
from harness.config.extras import require
from harness.config.schema import Config
from harness.records import Concept, Metric
from harness.tasks.base import Case, Scored, Split, Task, task


@task("lm_eval")
class LmEval(Task):
    """An lm-eval task. Its scores are shown as paired differences from the baseline."""

    lm_eval: str = Field(min_length=1)
    """The name of a task, group or tag."""
    include_path: Path | None = None
    """A folder of your own task files. It, and the data paths in them, are relative to the config."""
    limit: int | None = Field(None, ge=1)
    """How many documents of each task are reported, from the start. As many after them can be tuned on."""
    num_fewshot: int | None = Field(None, ge=0)
    """By default, the task's. A task that sets 0 keeps 0, as in lm-eval."""
    apply_chat_template: bool = False
    """Uses the model's chat template, in which few-shot examples become turns."""
    system_instruction: str | None = None
    """A system prompt. The config's `system_prompt` is not used here."""
    gen_kwargs: dict[str, Any] = {}  # noqa: RUF012
    """Changes to the task's decoding. The config's `generation` is not used here, but a row's own is."""
    confirm_run_unsafe_code: bool = False
    """Allows tasks that run the model's code."""

    generates = False
    is_side_effect = True
    is_slow_to_load = True
    _folder: Path = PrivateAttr()
    _cases: dict[Split, list[Case]] = PrivateAttr(default_factory=dict)
    _scales: dict[str, Metric] = PrivateAttr(default_factory=dict)

    @field_validator("include_path")
    @classmethod
    def _find_folder(cls, path: Path | None, info: ValidationInfo) -> Path | None:
        if path and not (path := (folder_of(info) / path.expanduser()).resolve()).is_dir():
            raise problem(f"there is no folder {path}")
        return path

    @model_validator(mode="after")
    def _keep_folder(self, info: ValidationInfo) -> Self:
        self._folder = folder_of(info)
        return self

    def check(self, concepts: Sequence[Concept], config: Config) -> None:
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
        from harness.tasks.lm_eval.loading import find

        find(self.lm_eval, self.include_path)

    @cached_property
    def members(self) -> list[Any]:
        """lm-eval's own task, or those of its group."""
        from harness.tasks.lm_eval import loading

        members = loading.load(self.lm_eval, self.include_path, self._folder)
        for member in members:
            loading.configure(member, self.num_fewshot, self.gen_kwargs, self.confirm_run_unsafe_code)
        return members

    def cases(self, concept: Concept, split: Split) -> list[Case]:
        if split == "tune" and self.limit is None:
            return []
        from harness.tasks.lm_eval.requests import cases_of

        if split not in self._cases:
            start = (self.limit or 0) if split == "tune" else 0
            stop = self.limit and start + self.limit
            self._cases[split] = [
                case
                for member in self.members
                for case in cases_of(member, start, stop, self.system_instruction, self.apply_chat_template)
            ]
        return self._cases[split]

    def score_all(self, cases: Sequence[Case], replies: Sequence[Sequence[Any]]) -> list[Scored]:
        from harness.tasks.lm_eval.scoring import score_documents

        scored = []
        for member in self.members:
            own = [pair for pair in zip(cases, replies, strict=True) if pair[0].data.task is member]
            documents, scales = score_documents(member, own)
            scored += documents
            self._scales |= scales
        return scored

    def declared(self) -> dict[str, Metric]:
        """What scoring found, or before any scoring what the tasks' definitions promise."""
        from harness.tasks.lm_eval.scoring import promised_scales

        return self._scales or {k: v for member in self.members for k, v in promised_scales(member).items()}

    def decoding(self, shared: Decoding) -> Decoding:
        return Decoding()  # with nothing set, so that only a row's own changes override the task's

    def size(self, concept: Concept) -> int:
        return 0  # unknown until its data is loaded

    def reported(self, concept: Concept) -> Collection[str]:
        return ()

    def identity(self) -> Any:
        options = self.model_dump(mode="json", exclude={"include_path", *Task.model_fields})
        return [distribution("lm_eval").version, self.include_path and self.include_path.name, options]

    def sources(self) -> list[str] | None:
        from harness.tasks.lm_eval.loading import inputs

        own = [f"{escape(str(self.include_path))}/**/*.yaml"] if self.include_path else []
        patterns = inputs(self.members)
        return None if patterns is None else own + patterns
