"""Reads a config into a checked matrix. Nothing here loads a model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from harness.config.models import ModelSpec
from harness.config.plugins import load_plugins
from harness.config.schema import Config
from harness.config.source import Source
from harness.data.concepts import load_concepts
from harness.data.examples import pair_instructions
from harness.data.tasks import Task, load_task, task_settings
from harness.errors import SteerboardError, did_you_mean
from harness.judges import Judge, load_judge, load_writer
from harness.judges.metrics import scales
from harness.records import CRITERIA, Concept, Item
from harness.runner.extensions import Analysis, Suite, analysis, suite
from harness.runner.rows import Row, read_rows

MEANS = ("harmonic", "arithmetic")
MIN_CONCEPTS = 8  # to generalise over them


@dataclass(frozen=True)
class Subject:
    """A model, and the concepts that it is steered toward."""

    spec: ModelSpec
    concepts: list[Concept]


@dataclass(frozen=True)
class Plan:
    source: Source
    config: Config
    subjects: list[Subject]
    rows: dict[str, Row]
    tasks: dict[str, Task]  # those whose answers are generated and judged
    suites: dict[str, Suite]  # the other kinds
    analyses: dict[str, Analysis]
    tune_task: Task | None
    judge: Judge | None
    auditor: Judge | None

    @property
    def generalize(self) -> Any:
        asked = any(task.generalize for task in self.tasks.values())
        enough = all(len(subject.concepts) >= MIN_CONCEPTS for subject in self.subjects)
        return self.config.generalize or ("concepts" if asked and enough else "instructions")

    @property
    def steers(self) -> bool:
        return bool(self.tasks) or any(suite.action == "steer" for suite in self.suites.values())

    def metrics(self, task: Task) -> tuple[str, ...]:
        return tuple(scales) if task.metrics is None else task.metrics

    def tune_items(self, concept: Concept) -> list[Item]:
        """Never one that any task reports on."""
        items = self.tune_task.items("tune", concept.name) if self.tune_task else ()
        return [item for item in items if item not in self._reported][: self.config.tune.limit]

    @cached_property
    def pair_instructions(self) -> tuple[list[str], list[str]]:
        """What the writer answers: for fitting, and to hold out."""
        try:
            return pair_instructions(self.config.pairs, (item.instruction for item in self._reported))
        except SteerboardError as error:
            raise self.source.at("pairs").error(error) from None

    @cached_property
    def _reported(self) -> set[Item]:
        return {item for task in self.tasks.values() for item in task.eval}


def read_plan(source: Source) -> Plan:
    config = source.parse(Config)
    load_plugins(source.at("plugins"))
    tasks, suites = {}, {}
    for name in config.tasks:
        place = source.at("tasks", name)
        if kind := _suite_kind(name, settings := task_settings(name, place), place):
            suites[name] = place.parse(kind, {key: value for key, value in settings.items() if key != "kind"})
        else:
            tasks[name] = load_task(name, place)
            _check_metrics(tasks[name].metrics, place.at("metrics"))
    tune_task = _tune_task(config, tasks, source.at("tune"))
    shared = {"judge": config.judge, "writer": config.writer}
    plan = Plan(
        source,
        config,
        _subjects(config, source),
        read_rows(source.at("methods"), tune_task.strength_grid if tune_task else None, shared),
        tasks,
        suites,
        {name: _read_analysis(name, source.at("analyses", name)) for name in config.analyses},
        tune_task,
        load_judge(source.at("judge").holding(config.judge)),
        load_judge(source.at("audit", "judge")) if config.audit else None,
    )
    if config.writer:  # mistakes are found now, though nothing is written until the run
        _ = load_writer(source.at("writer")), plan.pair_instructions
    if config.audit and not (plan.judge and plan.auditor):
        raise source.at("audit").error("an audit needs two judges, and `none` is not one")
    if (
        fewest := min(len(s.concepts) for s in plan.subjects)
    ) < MIN_CONCEPTS and plan.generalize == "concepts":
        raise source.at("generalize").error(
            f"this needs at least {MIN_CONCEPTS} concepts; there are {fewest}"
        )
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


def _suite_kind(name: str, settings: dict[str, Any], place: Source) -> type[Suite] | None:
    """A task of another kind says so by `kind`, by a key with the kind's name, or by its own name."""
    if "kind" in settings:
        try:
            return suite.find(settings["kind"])
        except SteerboardError as error:
            raise place.at("kind").error(error) from None
    names = [*settings, *([] if "data" in settings else [name])]
    return next((suite.entries[key] for key in names if key in suite.entries), None)


def _read_analysis(name: str, place: Source) -> Analysis:
    try:
        kind = analysis.find(name)
    except SteerboardError as error:
        raise place.error(error) from None
    return place.parse(kind)


def _tune_task(config: Config, tasks: dict[str, Task], place: Source) -> Task | None:
    _check_metrics(config.tune.metrics, place.at("metrics"))
    if config.tune.objective not in (known := [*MEANS, *CRITERIA, *scales]):
        raise place.at("objective").error(f"unknown score. {did_you_mean(config.tune.objective, known)}")
    if config.tune.task is None:
        return next((task for task in tasks.values() if task.tune), None)
    if config.tune.task not in tasks:
        raise place.at("task").error(f"this is not one of the tasks. {did_you_mean(config.tune.task, tasks)}")
    return tasks[config.tune.task]


def _check_metrics(names: tuple[str, ...] | None, place: Source) -> None:
    for name in set(names or ()) - scales.keys():
        raise place.error(f"unknown metric '{name}'. {did_you_mean(name, scales)}")
