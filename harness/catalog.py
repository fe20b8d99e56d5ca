"""Everything that a config may name, for `steerboard list` and for editors."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from harness.analyses.base import analysis
from harness.config import resources
from harness.config.models import ModelSpec
from harness.config.schema import Config
from harness.config.templates import SUFFIXES
from harness.data.concepts import ConceptSpec
from harness.judges import judge_kind
from harness.judges.metrics import scales
from harness.methods.base import method
from harness.methods.sae.source import SaeSource
from harness.runner.rows import markers
from harness.tasks.base import task
from harness.tuning.base import tuner

_REGISTRIES: dict[str, Any] = {
    "methods": method,
    "tuners": tuner,
    "kinds of task": task,
    "kinds of judge": judge_kind,
    "analyses": analysis,
}


@dataclass(frozen=True)
class Entry:
    kind: str
    name: str
    summary: str
    options: dict[str, str]


def entries(folder: Path) -> list[Entry]:
    classes = [
        Entry(kind, name, (inspect.getdoc(entry) or "").split("\n")[0], _options(entry))
        for kind, registry in _REGISTRIES.items()
        for name, entry in registry.entries.items()
    ]
    names: dict[str, Any] = {
        "tasks": resources.available("tasks", folder),
        "judges": resources.available("judges", folder),
        "prompts": resources.available("prompts", folder, SUFFIXES),
        "metrics": scales,
    }
    return classes + [Entry(kind, name, "", {}) for kind, found in names.items() for name in found]


def json_schema() -> dict[str, Any]:
    classes: list[Any] = [
        Config,
        ConceptSpec,
        *(c for r in _REGISTRIES.values() for c in r.entries.values()),
    ]
    references, document = models_json_schema([(entry, "validation") for entry in classes])
    definitions = document["$defs"]

    def schema_of(entry: type) -> dict[str, Any]:
        return definitions[references[entry, "validation"]["$ref"].rpartition("/")[2]]

    definitions["Choice"] = _object(dict.fromkeys(markers(), True)) | {"maxProperties": 1}
    for entry in (ModelSpec, SaeSource):  # each may be written as its name alone
        definitions[entry.__name__]["type"] = ["string", "object"]
    root = schema_of(Config)
    keys = root["properties"]
    generation = _object(_tunable(definitions["Decoding"]["properties"]))
    rows = {
        name: _object(
            {**_tunable(schema_of(entry)["properties"]), "generation": generation, "method": {"const": name}}
        )
        for name, entry in method.entries.items()
    }
    combination = {"properties": {"combine": {"type": "array"}}, "required": ["combine"]}
    named = [*(row | {"required": ["method"]} for row in rows.values()), combination]
    keys["methods"] = {
        "properties": {name: {"anyOf": [row, {"type": "null"}, *named]} for name, row in rows.items()},
        "additionalProperties": {"anyOf": named},
    }
    concept = {"anyOf": [{"type": "string"}, schema_of(ConceptSpec)]}
    keys["concepts"] = {"anyOf": [{"type": "array", "items": concept}, {"required": ["axbench"]}]}
    kinds = [schema_of(entry) for entry in task.entries.values()]
    for kind in kinds:
        kind["properties"]["kind"] = {"type": "string"}
    keys["tasks"] = {"additionalProperties": {"anyOf": [*kinds, {"type": "null"}]}}
    keys["analyses"] = _object({name: schema_of(entry) for name, entry in analysis.entries.items()})
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": definitions}


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _tunable(properties: dict[str, Any]) -> dict[str, Any]:
    return {
        name: {"description": value.get("description", ""), "anyOf": [value, {"$ref": "#/$defs/Choice"}]}
        for name, value in properties.items()
    }


def _options(entry: type[BaseModel]) -> dict[str, str]:
    entry.model_rebuild()
    described = {}
    for name, field in entry.model_fields.items():
        default = (
            "required" if field.is_required() else f"default {field.get_default(call_default_factory=True)!r}"
        )
        kind = inspect.formatannotation(field.annotation).replace("typing.", "")
        described[name] = f"{kind}, {default}. {' '.join((field.description or '').split())}".strip()
    return described
