"""Finds an lm-eval task, and the files that it depends on."""

from collections.abc import Iterator
from contextlib import chdir
from glob import escape
from pathlib import Path
from typing import Any

from lm_eval.api.task import ConfigurableTask
from lm_eval.tasks import TaskManager
from lm_eval.tasks._yaml_loader import load_yaml

from harness.errors import SteerboardError, did_you_mean


def find(name: str, include_path: Path | None) -> TaskManager:
    """Indexing lm-eval's own 14,000 files takes seconds, so a folder that has it all is read alone."""
    manager = TaskManager(include_path=include_path, include_defaults=False)
    if not _is_complete(manager, name):
        manager = TaskManager(include_path=include_path)
    if name not in manager.task_index:
        hint = did_you_mean(name, manager.all_tasks)
        hint = hint if hint.startswith("Did") else "`steerboard lm-eval ls tasks` lists them."
        raise SteerboardError(f"lm-eval has no task '{name}'. {hint}")
    return manager


def load(name: str, include_path: Path | None, folder: Path) -> list[Any]:
    """The task, or those of a group. Relative paths to their data start from `folder`."""
    manager = find(name, include_path)
    try:
        with chdir(folder):
            return list(manager.load([name])["tasks"].values())
    except Exception as error:
        raise SteerboardError(f"lm-eval cannot load '{name}': {type(error).__name__}: {error}") from error


def configure(task: Any, num_fewshot: int | None, gen_kwargs: dict[str, Any], may_run_code: bool) -> None:
    """As lm-eval's `simple_evaluate` does."""
    name = task.task_name
    if getattr(task, "MULTIMODAL", False):
        raise SteerboardError(f"the lm-eval task '{name}' needs images or sound")
    if getattr(task, "UNSAFE_CODE", False) and not may_run_code:
        raise SteerboardError(
            f"'{name}' runs the model's code. To allow that, set `confirm_run_unsafe_code`."
        )
    if task.get_config("num_fewshot") != 0 and num_fewshot is not None:
        task.set_config("num_fewshot", num_fewshot)
    if task.get_config("output_type") == "generate_until":
        task.set_config("generation_kwargs", gen_kwargs, update=True)


def inputs(tasks: list[Any]) -> list[str] | None:
    """Patterns for the local files that the tasks read. None where their own code picks the data."""
    patterns = []
    for task in tasks:
        if type(task) is not ConfigurableTask or task.config.custom_dataset:
            return None
        options = task.config.dataset_kwargs or {}
        folders = filter(None, [task.config.dataset_path, options.get("data_dir")])
        patterns += [*_leaves(options.get("data_files")), *(f"{folder}/**" for folder in folders)]
        if (source := Path(task.config.metadata.get("config_source", ""))).is_file():
            patterns += _definitions(source)
    return list(dict.fromkeys(patterns))


def _is_complete(manager: TaskManager, name: Any) -> bool:
    entry = manager.task_index.get(name) if isinstance(name, str) else None
    members = entry.cfg.get("task", ()) if entry and entry.kind.name == "GROUP" else ()
    return bool(entry) and all(_is_complete(manager, member) for member in members)


def _definitions(file: Path) -> Iterator[str]:
    yield from (escape(str(file)), f"{escape(str(file.parent))}/*.py")
    for name in _leaves(load_yaml(file, resolve_func=False, recursive=False).get("include")):
        yield from _definitions(file.parent / name)


def _leaves(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = list(value.values())
    return [leaf for item in value or () for leaf in _leaves(item)] if not isinstance(value, str) else [value]
