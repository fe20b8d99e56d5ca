"""Fills a config in from that of the published run, and refuses a key that contradicts it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.config.models import ModelSpec
from harness.config.schema import Config
from harness.config.source import Source
from harness.errors import did_you_mean
from harness.extends.published import Published
from harness.judges.loading import definition_of, is_no_judge
from harness.records import MIN_CONCEPTS
from harness.stats.metrics import metric_of

NOT_INHERITED = ("extends", "plugins", "methods", "analyses", "audit")
# Keys that a config may set as it likes. The judge is compared later, by its identity.
FREE = ("judge", "backend", "generalize")
FREE_INSIDE = ("device", "trust_remote_code", "rows")
FILE_KEYS = ("adapter", "chat_template", "data", "examples", "questions", "axbench", "instructions")
# A folder from elsewhere must not send out keys or run code.
NEED_CONSENT = ("url", "api_key_env", "trust_remote_code", "confirm_run_unsafe_code", "include_path")
CAUSES = {
    "model": "Rows are compared on one model",
    "models": "Rows are compared on one model",
    "concepts": "Rows are compared on the same concepts",
    "tasks": "Rows are paired on the same instructions, scored in the same way",
    "tune": "Every row has the same tuning budget",
    "writer": "Every row is fitted on the same examples",
    "pairs": "Every row is fitted on the same examples",
    "seed": "Rows are paired within a seed",
    "seeds": "Rows are paired within a seed",
}


def inherit(source: Source, published: Published) -> Source:
    """A whole config, whose rows are those of `source` alone."""
    if source.at("audit").data is not None:
        raise source.at("audit").error("an audit covers every row, so a run with `extends` cannot have one")
    _refuse_published_needs(source.at("methods"), published)
    config = {key: value for key, value in published.config.items() if key not in NOT_INHERITED}
    config = _with_files_found(config, source, published)
    config["tune"] = {"strengths": "sweep"} | (config.get("tune") or {})  # as in runs of release 0.1.0
    if isinstance(config.get("concepts"), list):
        config["concepts"] = [_with_kind(_named(entry), published) for entry in config["concepts"]]
    config.pop("model", None)
    config.pop("models", None)
    typed = {key: value for key, value in source.data.items() if key not in ("model", "models", "tasks")}
    for key in typed.keys() & Config.model_fields.keys() - {*NOT_INHERITED, *FREE, "concepts"}:
        typed[key] = _restated(source.at(key), config.get(key))
    if "concepts" in typed:
        typed["concepts"] = _concepts(source.at("concepts"), config.get("concepts"))
    config |= {"generalize": published.run.generalize} | _models(source, published) | typed
    chosen = config["concepts"] if "concepts" in typed and isinstance(config["concepts"], list) else None
    if chosen and len(chosen) < MIN_CONCEPTS and "generalize" not in typed:
        config["generalize"] = "instructions"
    config["tasks"] = _tasks(source.at("tasks"), _published_tasks(config, chosen), published)
    whole = source.holding(config)
    _require_consent(whole, source)
    return whole


def _restated(place: Source, published: Any) -> Any:
    """The published value. `place` may repeat it, or say where one of its files lies on this machine."""
    typed = place.data
    if typed is None or typed == published:
        return published
    if isinstance(typed, dict) and isinstance(published, dict | None):
        known = published or {}
        return known | {
            key: value if key in FREE_INSIDE else _restated(place.at(key), known.get(key))
            for key, value in typed.items()
        }
    if isinstance(typed, str) and isinstance(published, str) and Path(typed).name == Path(published).name:
        if _is_there(place.folder, typed):
            return typed  # its content is compared later
        if typed == Path(typed).name:
            return published
    stated = "does not set this" if published is None else f"has {published!r:.80} here"
    cause = CAUSES.get(str(place.keys[0]), "Rows are compared on answers that were drawn in the same way")
    raise place.error(f"the published run {stated}. {cause}, so leave it out.")


def _models(source: Source, published: Published) -> dict[str, Any]:
    """The key `model` or `models`, at the revisions and dtypes that the published run used."""
    specs = {}
    written = published.config.get("models") or [published.config["model"]]
    for spec, (title, pinned) in zip(written, published.run.provenance["models"].items(), strict=True):
        spec = _with_files_found(_named(spec), source, published)
        spec["name"] = _found(spec["name"], source, published)
        spec.pop("device", None)
        specs[title] = spec | {key: pinned[key] for key in ("revision", "dtype") if key in pinned}
    several = source.at("models")
    if not isinstance(several.data, list | None):
        raise several.error("expected a list of some of the published models")
    places = [several.at(index) for index in range(len(several.data or ()))]
    if source.at("model").data is not None:
        places.append(source.at("model"))
    chosen = {}
    for place in places:
        place = place.holding(_named(place.data))
        title = next(iter(specs)) if len(specs) == 1 else place.parse(ModelSpec).title
        if title not in specs:
            raise place.error(f"the published run has no model '{title}'. {did_you_mean(title, specs)}")
        chosen[title] = _restated(place, specs[title])
    chosen = chosen or specs
    for title, spec in chosen.items():
        is_from_hub = spec["name"] in published.run.provenance["models"][title]["source"]
        if not is_from_hub and not _is_there(source.folder, spec["name"]):
            raise source.at("extends").error(
                f"the published run read its model from a folder called '{spec['name']}', which is not here. "
                f"Give its path under `{'model' if len(specs) == 1 else 'models'}`."
            )
    return {"model": next(iter(chosen.values()))} if len(chosen) == 1 else {"models": list(chosen.values())}


def _with_kind(concept: dict[str, Any], published: Published) -> dict[str, Any]:
    """The kind that it had there, which a later version may infer otherwise."""
    recorded = published.run.conditions.get(f"concept {concept['name']}", {})
    return concept | {"kind": recorded.get("kind")}


def _concepts(place: Source, published: Any) -> Any:
    """Some of the published concepts, in their order."""
    if place.data is None:
        return published
    if not (isinstance(place.data, list) and isinstance(published, list)):
        return _restated(place, published)
    known = {str(spec["name"]): spec for spec in published}
    chosen = {}
    for index, entry in enumerate(map(_named, place.data)):
        name = str(entry.get("name"))
        if name not in known:
            hint = did_you_mean(name, known)
            raise place.at(index).error(f"no published row was run on the concept '{name}'. {hint}")
        chosen[name] = _restated(place.at(index).holding(entry), known[name])
    return [chosen[name] for name in known if name in chosen]


def _published_tasks(config: dict[str, Any], concepts: list[Any] | None) -> dict[str, dict[str, Any]]:
    """Those that run any of these concepts. New rows run on a task that only some published rows did."""
    tasks = {}
    for name, settings in config.get("tasks", Config.model_fields["tasks"].default).items():
        settings = {key: value for key, value in (settings or {}).items() if key != "rows"}
        if concepts and settings.get("concepts"):
            settings["concepts"] = [one["name"] for one in concepts if one["name"] in settings["concepts"]]
            if not settings["concepts"]:
                continue
        tasks[name] = settings
    return tasks


def _tasks(place: Source, known: dict[str, dict[str, Any]], published: Published) -> dict[str, Any]:
    """Some of the published tasks, in their order."""
    if place.data is None:
        return known
    if not isinstance(place.data, dict):
        raise place.error(f"expected some of the published tasks, such as {{{next(iter(known))}: {{}}}}")
    for name in place.data:
        if name not in known:
            hint = did_you_mean(name, known)
            raise place.at(name).error(f"no published row was run on this task. {hint}")
        like = known[name].get("like")
        if like in known and like not in place.data:
            raise place.at(name).error(f"it takes its options from '{like}', so list that task too")
    tuned_on = _tuning_task(known, published)
    if tuned_on and tuned_on not in place.data:
        raise place.error(f"the published rows were tuned on '{tuned_on}', so list that task too")
    return {name: _restated(place.at(name), known[name]) for name in known if name in place.data}


def _tuning_task(tasks: dict[str, dict[str, Any]], published: Published) -> str | None:
    """The one that the config names, or else the first that is neither a side effect nor detection."""
    if named := (published.config.get("tune") or {}).get("task"):
        return named
    for name, settings in tasks.items():
        metric = metric_of(published.run, published.run.headlines.get(name, ""))
        if not (settings.get("like") or metric.capability or metric.aggregate != "mean"):
            return name
    return None


def _refuse_published_needs(methods: Source, published: Published) -> None:
    if not isinstance(methods.data, dict):
        return
    for place in _values_in(methods):
        if len(place.keys) > 2 and (place.keys[-1] == "from" or place.keys[2] == "combine"):
            name = str(place.data)
            if name in published.taken_names and name not in methods.data:
                raise place.error(
                    f"'{name}' is a published row, of which only the answers are kept. Give the value "
                    "itself, or add a row of your own that runs the same method, and name that one."
                )


def _require_consent(whole: Source, typed: Source) -> None:
    stated = [(own.keys[0], own.keys[-1], own.data) for own in _values_in(typed)]
    for place in _values_in(whole):
        top, key = place.keys[0], place.keys[-1]
        if (top, key, place.data) in stated or not _needs_consent(place):
            continue
        if place.keys in (("judge",), ("writer",)):
            remedy = f"write `{key}: {place.data}` in your own config"
        else:
            remedy = f"copy `{top}` from `provenance.config` in its run.json"
        raise place.error(
            f"the published run has {place.data!r} here. That may contact a server, at your cost, or run "
            f"outside code, so it is not taken over unasked. To allow it, {remedy}."
        )


def _needs_consent(place: Source) -> bool:
    """A judge's name counts as the settings that it stands for. A file from elsewhere could hold any."""
    if place.keys[-1] in ("judge", "writer") and not is_no_judge(place.data):
        return "/" in str(place.data) or any(map(_is_risky, _values_in(definition_of(place))))
    return _is_risky(place)


def _is_risky(place: Source) -> bool:
    return bool(place.data and place.keys) and place.keys[-1] in NEED_CONSENT


def _values_in(place: Source) -> Iterator[Source]:
    """Every value below this one that is neither a list nor a dictionary."""
    if isinstance(place.data, dict | list):
        for key in place.data if isinstance(place.data, dict) else range(len(place.data)):
            yield from _values_in(place.at(key))
    else:
        yield place


def _with_files_found(value: Any, source: Source, published: Published, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _with_files_found(item, source, published, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_files_found(item, source, published) for item in value]
    return _found(value, source, published) if key in FILE_KEYS and isinstance(value, str) else value


def _found(path: str, source: Source, published: Published) -> str:
    """A file of the published config lies in its results folder, in its project, or beside the new config."""
    above = published.folder.parent
    for folder in [published.folder, *([above.parent] if above.name == "results" else [])]:
        if _is_there(folder, path) and folder != source.folder.resolve():
            return str(folder / path)
    return path


def _is_there(folder: Path, path: str) -> bool:
    return (folder / Path(path).expanduser()).exists()


def _named(entry: Any) -> dict[str, Any]:
    """A model or a concept may be written as its name alone."""
    return entry if isinstance(entry, dict) else {"name": entry}
