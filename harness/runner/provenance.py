"""What a report says of how its numbers were made. It holds no key and no private path."""

import os
import platform
import re
import shlex
from importlib.metadata import version
from typing import Any

from pydantic_core import to_jsonable_python

from harness.config import resources
from harness.config.templates import SUFFIXES
from harness.runner.plan import Plan
from harness.store import Store, key_of

_NAME = r"""[^/\\\s'":]+"""
_FOLDERS = re.compile(
    rf"(?<![\w:/.<>}}])(?:~|[A-Za-z]:)?(?:[/\\]{_NAME}(?: {_NAME}){{0,2}})+[/\\](?={_NAME})"
)


def public(value: Any) -> Any:
    """A JSON value in which each absolute path is cut to its last part."""
    if isinstance(value, dict):
        return {public(key): public(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [public(item) for item in value]
    return _FOLDERS.sub("", value) if isinstance(value, str) else value


def conditions(plan: Plan) -> dict[str, Any]:
    config = plan.config
    found: dict[str, Any] = {
        "judge": plan.judge and plan.judge.identity,
        "system prompt": config.system_prompt,
    }
    for name, task in plan.tasks.items():
        found[f"split {name}"] = task.digest
        found[f"decoding {name}"] = config.generation.updated(task.generation).model_dump()
    for name, suite in plan.suites.items():
        found[f"split {name}"] = key_of(public(to_jsonable_python(suite)))
    return found


def provenance(plan: Plan, models: dict[str, dict[str, Any]], store: Store) -> dict[str, Any]:
    config = plan.config.model_dump(mode="json", exclude_none=True, exclude={"judge", "audit", "methods"})
    config["tune"]["generation"] = plan.config.tune.generation.model_dump(exclude_unset=True)  # only changes
    config["methods"] = {name: (row.source.data or {}) | row.options for name, row in plan.rows.items()}
    config["judge"] = plan.judge.identity if plan.judge else "none"
    if plan.auditor and plan.config.audit:
        config["audit"] = {"judge": plan.auditor.identity, "share": plan.config.audit.share}
    named = [file for key in ("plugins", "methods") for file in plan.source.at(key).named_files()]
    files = {file.name: store.fingerprint(file) for file in named}
    examples = {c.name: key_of(to_jsonable_python(c.examples)) for s in plan.subjects for c in s.concepts}
    templates = resources.available("prompts", plan.source.folder, SUFFIXES)
    command = (
        f"steerboard run {shlex.quote(plan.source.file.name)}" if plan.source.file else "harness.run(config)"
    )
    return {
        "command": command,
        "config": public(config),
        "models": {title: {k: v for k, v in pinned.items() if v} for title, pinned in models.items()},
        "hashes": {
            "tasks": {name: task.digest for name, task in plan.tasks.items()},
            "examples": examples,
            "templates": {name: store.fingerprint(file) for name, file in templates.items()},
            "files": files,
        },
        "credits": {name: task.credit for name, task in plan.tasks.items() if task.credit},
        **environment(),
    }


def environment() -> dict[str, Any]:
    packages = {name: version(name) for name in ("steerboard", "torch", "transformers")}
    return {
        "versions": {"python": platform.python_version(), **packages},
        "hardware": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
    }
