"""From a key under `tasks` in a config to a task."""

from typing import Any

from harness.config import resources
from harness.config.source import Source
from harness.errors import did_you_mean
from harness.tasks.base import Task, task


def read_task(name: str, source: Source, siblings: Source | None = None) -> Task:
    """The task that a key under `tasks` stands for. `like` looks among `siblings` first."""
    layers = _layers(name, source)
    like = _merged(layers).get("like")
    if isinstance(like, str):
        other = (siblings or source.holding({})).at(like)
        known = [*((siblings and siblings.data) or ()), *resources.available("tasks", source.folder)]
        if like not in known or like == name or "like" in _merged(_layers(like, other)):
            raise source.at("like").error(f"this must be a task without `like`. {did_you_mean(like, known)}")
        name, layers = like, [*_layers(like, other), *layers]
    settings = _merged(layers)
    kind = _kind_of(name, settings, source)
    if any(field.is_required() for field in kind.model_fields.values()):
        return source.parse(kind, _without_kind(settings))
    found = kind.model_construct()
    for layer in layers:  # one by one, so that errors and paths start from the right file
        earlier = found.model_dump(exclude_unset=True)
        found = layer.parse(kind, _without_kind(_extended(earlier, layer.data or {})))
    return found


def task_settings(name: str, source: Source) -> dict[str, Any]:
    """The task's keys, unchecked: those of its file in tasks/, then the config's."""
    return _merged(_layers(name, source))


def _merged(layers: list[Source]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for layer in layers:
        settings = _extended(settings, layer.data or {})
    return settings


def _kind_of(name: str, settings: dict[str, Any], source: Source) -> type[Task]:
    """A task says its kind by `kind`, by a key with the kind's name, or by its own name."""
    if "kind" in settings:
        with source.at("kind").blamed():
            return task.find(settings["kind"])
    names = list(settings) if "data" in settings else [*settings, name]
    for key in names:
        if key in task.entries:
            return task.entries[key]
    if not settings.get("data") and not settings.keys() - task.find("judged").model_fields.keys():
        hint = did_you_mean(name, [*resources.available("tasks", source.folder), *task.entries])
        raise source.error(f"a task needs `data`, or the name of a file in tasks/. {hint}")
    return task.find("judged")


def _layers(name: str, source: Source) -> list[Source]:
    file = resources.available("tasks", source.folder).get(name)
    layers = [Source.read(file), source] if file else [source]
    for layer in layers:
        if not isinstance(layer.data, dict | None):
            raise layer.error(
                f"expected keys with values, such as {{data: prompts.csv}}, not {layer.data!r:.60}"
            )
    return layers


def _extended(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: base[key] | value if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in changes.items()
    }


def _without_kind(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key != "kind"}
