"""The top level of a config. Methods, tasks, concepts and judges check their own parts."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from harness.config.base import File, Strict, problem
from harness.config.decoding import Decoding
from harness.config.models import ModelSpec
from harness.config.templates import TemplateSource

Seed = Annotated[int, Field(ge=0, lt=2**32)]


class TuneSpec(Strict):
    """How the options that rows leave open are chosen."""

    task: str | None = None
    """The task to tune on. By default the first with a tune split, leaving out side effects, lm-eval's tasks
    and those with `like`. An instruction that any task reports on is skipped."""
    limit: int = Field(50, ge=1)
    """At most this many instructions of its tune split."""
    objective: str | None = None
    """Any score of that task, minimised where lower is better. By default, its headline."""
    generation: Decoding = Field(default_factory=Decoding)
    """Changes to the decoding of tuning answers, such as fewer tokens."""
    metrics: tuple[str, ...] | None = None
    """The cheap metrics of tuning answers. By default, the task's."""
    strengths: Literal["staircase", "sweep"] | None = None
    """How a row that gives no strength finds one: `staircase`, or a `sweep` of its method's usual values. By
    default it is `staircase`, unless `curves` or `correlations` is among the analyses."""
    assume_intact: bool = False
    """Tells a staircase that nearly all unsteered answers are fluent and follow their instruction, which
    it otherwise has to learn."""


class AuditSpec(Strict):
    """Better ratings of some answers, from `judge` or from `labels`, which correct the judge's scores."""

    judge: Any = None
    """The strong judge, whose mean the leaderboard then estimates."""
    share: float = Field(0.2, gt=0, le=1)
    """The share of instructions whose answers it rates."""
    labels: File | None = None
    """A filled sheet from `steerboard sheet`, whose ratings take the place of a strong judge's."""
    by: str | None = None
    """Who made the labels, for the caption, such as `model-labelled` or `rated by two of the authors`."""

    def drawn(self, instructions: int) -> int:
        """How many of a concept's instructions the strong judge rates. One would give no interval."""
        return min(instructions, max(2, round(self.share * instructions)))

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if (self.judge is None) == (self.labels is None):
            raise problem("give either `judge` or `labels`")
        if self.labels and "share" in self.model_fields_set:
            raise problem("all labels are used. To choose a share, give --share to `sheet`.", "share")
        if self.by and not self.labels:
            raise problem("`by` says who made the `labels`, and there are none", "by")
        return self


class PairsSpec(Strict):
    """The pairs of examples that the `writer` makes for a concept that has none."""

    examples: int = Field(72, ge=1)
    """How many pairs to fit on."""
    held_out: int = Field(24, ge=0)
    """How many more to hold out for detection."""
    instructions: File | None = None
    """A file with an instruction for each pair. Any that a task reports on is skipped. By default, the 108
    model-written ones of `tasks/pair_instructions.txt`."""
    template: TemplateSource = Field("pair", validate_default=True)
    """What the writer is asked. It gets `instruction`, and `concept`, which is none for the plain answer."""
    max_tokens: int = Field(128, ge=1)
    """The longest answer, in tokens."""


class Config(Strict):
    """The top level of a config."""

    extends: str | Path | None = None
    """`leaderboard`, or a results folder. It gives every other setting, and the rows to be ranked among."""
    model: ModelSpec | None = None
    """The model to steer. Give this or `models`."""
    models: tuple[ModelSpec, ...] = ()
    """A list of models, each of which runs every row."""
    judge: Any = "local"
    """A name in `judges/`, a YAML file, a judge's own settings, or `none`."""
    audit: AuditSpec | None = None
    """Corrects the judge's scores with labels or with a stronger judge."""
    writer: Any = None
    """A server or a chat model, named as a judge is. It writes examples for concepts that have none."""
    pairs: PairsSpec = Field({}, validate_default=True)
    """What the writer is asked for."""
    seed: Seed = 0
    """The seed of sampling and fitting. The split does not depend on it."""
    seeds: tuple[Seed, ...] = Field((), max_length=100)
    """Repeats fitting, tuning and sampling with each of these, and pools the results into one row."""
    system_prompt: str | None = None
    """By default "You are a helpful assistant.", and none for a base model."""
    generation: Decoding = Field(default_factory=Decoding)
    """How answers are drawn."""
    backend: Literal["auto", "nnsight"] = "auto"
    """`auto` batches what it can. `nnsight` runs every row one answer at a time."""
    tune: TuneSpec = Field(default_factory=TuneSpec)
    """How the options that rows leave open are chosen."""
    generalize: Literal["instructions", "concepts"] | None = None
    """What the intervals treat as sampled: `instructions`, or `concepts` too. By default the instructions,
    unless a task says otherwise."""
    plugins: tuple[str, ...] = ()
    """Python files or modules with your own methods, tasks, metrics, judges and analyses."""
    concepts: Any = None
    """A list of concepts, or an AxBench set. It is required, unless each model has its own."""
    methods: dict[str, dict[str, Any] | None] = Field(min_length=1)
    """The rows by name, each with its method's options."""
    tasks: dict[str, dict[str, Any] | None] = Field({"everyday": {}}, min_length=1)
    """The tasks by name, each with its options."""
    analyses: dict[str, dict[str, Any] | None] = {}  # noqa: RUF012
    """The analyses by name, each with its options."""

    @field_validator("writer")
    @classmethod
    def _none_is_no_writer(cls, writer: Any) -> Any:
        return None if str(writer).casefold() == "none" else writer

    @property
    def all_seeds(self) -> tuple[int, ...]:
        return self.seeds or (self.seed,)

    @model_validator(mode="after")
    def _check_options_act(self) -> Self:
        if "pairs" in self.model_fields_set and not self.writer:
            raise problem("only a `writer` reads `pairs`. Name one, or leave this out.", "pairs")
        if self.seeds and self.seed not in self.seeds and "seed" in self.model_fields_set:
            raise problem("`seed` is not among `seeds`. Give one of the two.", "seed")
        if len(set(self.seeds)) < len(self.seeds):
            raise problem("a seed is listed twice", "seeds")
        return self

    @model_validator(mode="after")
    def _check_models(self) -> Self:
        if bool(self.model) == bool(self.models):
            raise problem("give either `model` or `models`")
        titles = [spec.title for spec in self.models]
        for index, title in enumerate(titles):
            if title in titles[:index]:
                raise problem(f"two models are called '{title}'; give one a `label`", "models", index)
        return self
