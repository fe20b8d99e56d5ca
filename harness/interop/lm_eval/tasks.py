"""Steerboard's judged tasks as lm-eval tasks, for any lm-eval model."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import datasets
from lm_eval.api.task import ConfigurableTask
from lm_eval.tasks import TaskManager

from harness.config import resources
from harness.config.decoding import Decoding
from harness.config.source import Source
from harness.data.concepts import load_concepts
from harness.errors import SteerboardError
from harness.interop.lm_eval.model import concept_settings
from harness.judges import load_judge
from harness.judges.means import MEANS
from harness.model.thinking import split_thinking
from harness.records import CRITERIA, Answer
from harness.runner.score import Grader, closing_judges
from harness.store import open_store
from harness.tasks.reading import read_task, task_settings

PREFIX = "steerboard_"


class JudgedTask(ConfigurableTask):
    """A task's eval split. lm-eval's `metadata` gives `concept`, and perhaps `keywords` and `judge`."""

    def __init__(self, config: dict[str, Any]) -> None:
        name, given = config["task"].removeprefix(PREFIX), config["metadata"]
        if "concept" not in given:
            raise SteerboardError(
                f"{config['task']} needs `concept`, in the model's arguments or the metadata"
            )
        [self.concept] = load_concepts(Source([concept_settings(given)], keys=("concept",)))
        self.judge = load_judge(Source(given.get("judge", "local"), keys=("judge",)))
        for scorer in self.judge.scorers if self.judge else ():
            scorer.check(self.concept)
            scorer.prepare()
        task = read_task(name, Source({}, keys=(name,)))
        self.documents = [{"text": case.instruction} for case in task.cases(self.concept, "eval")]
        self.scores: dict[tuple[str, str], dict[str, float]] = {}
        decoding = Decoding().updated(task.generation)
        names = [*((*MEANS, *CRITERIA, "unscored") if self.judge else ()), "keyword"]
        settings = {
            "task": config["task"],
            "test_split": "eval",
            "doc_to_text": "text",
            "doc_to_target": "",
            "num_fewshot": 0,
            "generation_kwargs": {"until": [], "do_sample": decoding.temperature > 0, **dict(decoding)},
            "process_results": lambda document, results: self.scores[document["text"], results[0]],
            "metric_list": [
                {"metric": name, "aggregation": "mean", "higher_is_better": name != "unscored"}
                for name in names
            ],
            "metadata": {"version": 1, "judge": self.judge.name if self.judge else "none"},
        }
        super().__init__(config=settings)

    def download(self, *_: Any) -> None:
        self.dataset = {"eval": datasets.Dataset.from_list(self.documents)}

    def apply_filters(self) -> None:
        """The only step that sees every answer, so they are rated here, in batches."""
        super().apply_filters()
        pairs = [(instance.doc["text"], instance.filtered_resps["none"]) for instance in self.instances]
        answers = [self._answer(instruction, reply) for instruction, reply in pairs]
        with TemporaryDirectory() as scratch, open_store(Path(scratch)) as store, closing_judges(self.judge):
            grader = Grader(store)
            ratings = grader.ratings(self.judge.scorers, answers) if self.judge else [{}] * len(answers)
            keywords = grader.metric("keyword", answers)
        for pair, rated, keyword in zip(pairs, ratings, keywords, strict=True):
            values = {name: score.value for name, score in (rated | {"keyword": keyword}).items()}
            failed = {"unscored": float(values["harmonic"] is None)} if rated else {}
            self.scores[pair] = {name: value for name, value in values.items() if value is not None} | failed

    def _answer(self, instruction: str, reply: str) -> Answer:
        text, thinking = split_thinking(reply)
        return Answer(self.concept, instruction, text, thinking=thinking)


def task_manager(include_path: Any = (), include_defaults: bool = True, **metadata: Any) -> TaskManager:
    """For `simple_evaluate`: lm-eval's tasks, and `steerboard_NAME` for each judged task."""
    others = [include_path] if isinstance(include_path, str | Path) else include_path
    return TaskManager(None, [task_folder(), *others], include_defaults, metadata)


def task_folder() -> str:
    """lm-eval finds tasks only in YAML files, so one is written for each file in tasks/."""
    return _written(tuple(_judged())).name


def _judged() -> Iterator[str]:
    names = resources.available("tasks", Path.cwd())
    return (name for name in names if task_settings(name, Source({})).keys() & {"data", "kind"} == {"data"})


@cache
def _written(names: tuple[str, ...]) -> TemporaryDirectory:
    folder = TemporaryDirectory()
    for name in names:
        text = f"task: {json.dumps(PREFIX + name)}\nclass: !function {__name__}.JudgedTask\n"
        Path(folder.name, f"{name}.yaml").write_text(text)
    return folder
