"""Reads a config into its models, concepts, rows, tasks and judges. Nothing here loads a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from harness.config.models import ModelSpec
from harness.config.plugins import load_plugins
from harness.config.schema import Config
from harness.config.source import Source
from harness.data.concepts import load_concepts
from harness.data.examples import pair_instructions
from harness.errors import did_you_mean
from harness.judges import Judge, load_judge, load_writer
from harness.judges.means import MEANS
from harness.judges.metrics import scales
from harness.records import CRITERIA, MIN_CONCEPTS, Concept, Metric
from harness.registry import Registry
from harness.runner.rows import Recipe, RowDefaults, RowSpec, read_rows
from harness.stats.metrics import BUILT_IN
from harness.tasks.base import Case, Task
from harness.tasks.reading import read_task

RATINGS = (*MEANS, *CRITERIA)
# Their classes build on the runner, which asks of them only what they need of a plan.
analysis_kinds: Registry[Any] = Registry("analysis", "harness.analyses")


@dataclass(frozen=True)
class Subject:
    """A model, and the concepts that it is steered toward."""

    spec: ModelSpec
    concepts: list[Concept]


@dataclass(frozen=True)
class Tuning:
    """What a row's options are chosen on, for one concept."""

    task: str
    cases: Sequence[Case]
    objective: str


@dataclass
class Plan:
    source: Source
    config: Config
    subjects: list[Subject]
    tasks: dict[str, Task]
    judge: Judge | None  # the config's
    judges: dict[str, Judge | None]  # each task's
    auditor: Judge | None
    rows: dict[str, RowSpec] = field(default_factory=dict)
    _tunings: dict[tuple[Concept, str], Tuning] = field(default_factory=dict, init=False)

    @property
    def concepts(self) -> list[Concept]:
        """Those of every model."""
        return [concept for subject in self.subjects for concept in subject.concepts]

    @property
    def generalize(self) -> Any:
        asked = any(task.generalize == "concepts" for task in self.tasks.values())
        enough = all(len(subject.concepts) >= MIN_CONCEPTS for subject in self.subjects)
        return self.config.generalize or ("concepts" if asked and enough else "instructions")

    @property
    def steers(self) -> bool:
        return any(task.action == "steer" for task in self.tasks.values())

    @property
    def generating(self) -> list[str]:
        """The tasks that ask for answers to instructions."""
        return [name for name, task in self.tasks.items() if task.generates]

    @property
    def main_tasks(self) -> list[str]:
        """Those of them that measure the concept, and not a side effect. Those with `like` come last."""
        names = [name for name in self.generating if not self.tasks[name].is_side_effect]
        return sorted(names, key=lambda name: bool(self.tasks[name].like))

    @property
    def strengths(self) -> str:
        """How a row that gives no strength finds one."""
        kinds = [analysis_kinds.entries.get(name) for name in self.config.analyses]
        needs_sweep = any(kind.needs_sweep for kind in kinds if kind)
        return self.config.tune.strengths or ("sweep" if needs_sweep else "staircase")

    @property
    def all_judges(self) -> list[Judge]:
        """Those that rate anything, once each."""
        judges = filter(None, [*self.judges.values(), self.auditor])
        return list({id(judge): judge for judge in judges}.values())

    def metrics(self, task: str) -> tuple[str, ...]:
        """The cheap metrics of a task's answers."""
        given = self.tasks[task].metrics
        return tuple(scales) if given is None else given

    def scales(self, task: str) -> dict[str, Metric]:
        """Every score that tuning on a task could use."""
        found = dict(self.tasks[task].declared())
        if self.judges[task]:
            found |= {name: BUILT_IN[name] for name in RATINGS}
        return found | (scales if self.tasks[task].generates else {})

    def headline(self, task: str) -> str:
        return self.tasks[task].headline or next(iter(self.tasks[task].declared()), MEANS[0])

    def tasks_of(self, recipe: Recipe) -> list[str]:
        """The tasks that run this row for this concept."""
        return [
            name
            for name, task in self.tasks.items()
            if recipe.can(task.action) and task.covers(recipe.concept) and self._has_row(name, recipe.row)
        ]

    def is_used(self, recipe: Recipe) -> bool:
        """Whether a task runs it, or a row that takes from it."""
        takers = (replace(recipe, row=name) for name, row in self.rows.items() if recipe.row in row.needs)
        return bool(self.tasks_of(recipe)) or any(map(self.is_used, takers))

    def reads_examples(self, concept: Concept) -> bool:
        """Whether a row may read the concept's examples, or a plugin's task or analysis may."""
        kinds = [row.kind for row in self.rows.values() if row.kind]
        return bool(self.config.plugins) or any(concept.kind not in one.ignores_examples_of for one in kinds)

    def writes_examples(self, concept: Concept) -> bool:
        """Whether the config's writer is to replace the concept's built-in examples."""
        return bool(self.config.writer) and concept.templated and self.reads_examples(concept)

    def tuning(self, recipe: Recipe) -> Tuning | None:
        """Steering is tuned on a task that steers, and a row that only detects on one that detects."""
        action = "steer" if self.steers and recipe.can("steer") else "detect"
        return self.tuning_for(recipe.concept, action, recipe.row)

    def tuning_for(self, concept: Concept, action: str, row: str | None = None) -> Tuning | None:
        """On the first task that can serve. Those that run the row come before the others."""
        names = [name for name in self._candidates(action) if self.tasks[name].covers(concept)]
        for name in sorted(names, key=lambda name: bool(row) and not self._has_row(name, str(row))):
            if (concept, name) not in self._tunings:
                self._tunings[concept, name] = self._tuning_on(name, concept)
            if self._tunings[concept, name].cases:
                return self._tunings[concept, name]
        return None

    @cached_property
    def pair_instructions(self) -> tuple[list[str], list[str]]:
        """What the writer answers: for fitting, and to hold out."""
        reported: set[str] = set()
        for task in self.tasks.values():
            for concept in filter(task.covers, self.subjects[0].concepts):
                reported.update(task.reported(concept))
        with self.source.at("pairs").blamed():
            return pair_instructions(self.config.pairs, reported)

    def _has_row(self, task: str, row: str) -> bool:
        point, named = self.rows[row].point, self.tasks[task].rows
        return not named or row in named or (point is not None and point.curve in named)

    def _candidates(self, action: str) -> list[str]:
        """The task that the config names; or else those that give the objective; or else the main ones."""
        named, objective = self.config.tune.task, self.config.tune.objective
        able = [name for name, task in self.tasks.items() if task.action == action and named in (None, name)]
        main = [name for name in able if not (self.tasks[name].is_side_effect or self.tasks[name].like)]
        if named or not objective:
            return able if named else main
        giving = [name for name in main if objective in self.scales(name)]
        if not giving and objective not in (*RATINGS, *scales):
            giving = [name for name in able if objective in self.scales(name)]
        return giving or main

    def _tuning_on(self, name: str, concept: Concept) -> Tuning:
        """Never a case that any task reports on."""
        reported = [task.reported(concept) for task in self.tasks.values() if task.covers(concept)]
        cases = self.tasks[name].cases(concept, "tune")
        cases = [case for case in cases if not any(case.instruction in texts for texts in reported)]
        return Tuning(
            name, cases[: self.config.tune.limit], self.config.tune.objective or self.headline(name)
        )


def read_plan(source: Source) -> Plan:
    config = source.parse(Config)
    load_plugins(source.at("plugins"))
    tasks = {name: read_task(name, source.at("tasks", name), source.at("tasks")) for name in config.tasks}
    subjects = _subjects(config, source)
    judge = load_judge(source.at("judge").holding(config.judge))
    concepts = [concept for subject in subjects for concept in subject.concepts]
    judges = {}
    for name, task in tasks.items():
        place = source.at("tasks", name)
        judges[name] = judge if task.judge is None else load_judge(place.at("judge").holding(task.judge))
        with (place.at("data") if "data" in (place.data or {}) else place).blamed():
            task.check([one for one in concepts if not task.concepts or one.name in task.concepts], config)
    if config.tune.task not in (None, *tasks):
        hint = did_you_mean(config.tune.task, tasks)
        raise source.at("tune", "task").error(f"this is not one of the tasks. {hint}")
    auditor = load_judge(source.at("audit", "judge")) if config.audit and not config.audit.labels else None
    plan = Plan(source, config, subjects, tasks, judge, judges, auditor)
    has_grid = any(task.strength_grid for task in tasks.values())
    tuning = plan.tuning_for(subjects[0].concepts[0], "steer") if has_grid else None
    grid = tasks[tuning.task].strength_grid if tuning else None
    defaults = RowDefaults(
        shared={"judge": config.judge, "writer": config.writer},
        grid=grid,
        staircase=plan.strengths == "staircase" and not grid,
    )
    plan.rows = read_rows(source.at("methods"), defaults)
    if config.writer:  # mistakes are found now, though nothing is written until the run
        load_writer(source.at("writer"))
        _ = plan.pair_instructions
    return plan


def _subjects(config: Config, source: Source) -> list[Subject]:
    specs = [config.model] if config.model else config.models
    if config.concepts is None and any(spec.concepts is None for spec in specs):
        raise source.error("'concepts' is required, such as [the Eiffel Tower]")
    shared = load_concepts(source.at("concepts")) if config.concepts is not None else []
    places = [source.at("model")] if config.model else [source.at("models", i) for i in range(len(specs))]
    return [
        Subject(spec, shared if spec.concepts is None else load_concepts(place.at("concepts")))
        for spec, place in zip(specs, places, strict=True)
    ]
