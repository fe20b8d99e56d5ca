"""What a report says of how its numbers were made. It holds no key and no private path."""

import os
import platform
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from pydantic_core import to_jsonable_python

from harness.config import resources
from harness.config.private_paths import public
from harness.config.templates import SUFFIXES
from harness.judges import Judge
from harness.judges.agreement import agreement_on_kinds
from harness.judges.metrics import scales
from harness.records import Concept
from harness.runner.models import LazyModel
from harness.runner.plan import Plan
from harness.stats.run import Audit, Run
from harness.store import Store, key_of


def described_run(plan: Plan, models: Sequence[LazyModel], store: Store) -> Run:
    """A run with no results yet."""
    run = judged_by(plan.judge, plan.concepts)
    audit = plan.config.audit
    references = (row.name for row in plan.rows.values() if row.kind and row.kind.is_reference)
    return replace(
        run,
        generalize=plan.generalize,
        conditions=conditions(plan, models),
        provenance=_provenance(plan, models, store),
        reference=next(references, None),
        audit=Audit(plan.auditor.name, audit.share) if plan.auditor and audit else None,
        task_judges={name: judge.name if judge else "none" for name, judge in plan.judges.items()},
        curves={name: row.point for name, row in plan.rows.items() if row.point},
        notes=[
            f"The task '{name}' has its own judge, {judge.name}."
            for name, judge in plan.judges.items()
            if judge and judge is not plan.judge
        ],
    )


def judged_by(judge: Judge | None, concepts: Iterable[Concept]) -> Run:
    kappas, labels = agreement_on_kinds(judge.agreement if judge else None, (one.kind for one in concepts))
    name = judge.name if judge else "none"
    return Run(judge=name, samples=[], metrics=dict(scales), agreement=kappas, agreement_on=labels)


def concept_conditions(concepts: Iterable[Concept]) -> dict[str, Any]:
    return {
        f"concept {one.name}": {
            "goal": one.goal,
            "kind": one.kind,
            "rubric": one.rubric and key_of(one.rubric),
        }
        for one in concepts
    }


def environment() -> dict[str, Any]:
    packages = {name: version(name) for name in ("steerboard", "torch", "transformers")}
    return {
        "versions": {"python": platform.python_version(), **packages},
        "hardware": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
    }


def conditions(plan: Plan, models: Sequence[LazyModel]) -> dict[str, Any]:
    """What two runs must share to be ranked together."""
    found = {"judge": plan.judge and plan.judge.identity, "system prompt": plan.config.system_prompt}
    for name, task in plan.tasks.items():
        identity, judge = task.identity(), plan.judges[name]
        found[f"split {name}"] = identity if isinstance(identity, str) else key_of(public(identity))
        if task.generates:
            found[f"decoding {name}"] = task.decoding(plan.config.generation).model_dump()
        if judge and judge is not plan.judge:
            found[f"judge of {name}"] = judge.identity
    for model in models:
        found[f"model {model.spec.title}"] = {
            **{name: model.pinned.get(name) for name in ("revision", "dtype", "adapter_revision")},
            "source": model.pinned.get("source", [None])[0],
            "adapter": model.pinned.get("source", [])[1:] or None,
            "chat template": model.template,
            "chat template arguments": model.spec.chat_template_args or None,
        }
    return found | concept_conditions(plan.concepts)


def _provenance(plan: Plan, models: Sequence[LazyModel], store: Store) -> dict[str, Any]:
    source = plan.source
    named = [file for key in ("plugins", "methods") for file in source.at(key).named_files()]
    command = f"steerboard run {shlex.quote(source.file.name)}" if source.file else "harness.run(config)"
    templates = resources.available("prompts", source.folder, SUFFIXES)
    with_examples = filter(plan.reads_examples, plan.concepts)
    return {
        "command": command,
        "config": _config(plan),
        "models": {model.spec.title: {k: v for k, v in model.pinned.items() if v} for model in models},
        "hashes": {
            "tasks": {name: key_of(public(task.identity())) for name, task in plan.tasks.items()},
            "examples": {one.name: key_of(to_jsonable_python(one.examples)) for one in with_examples},
            "templates": {name: store.fingerprint(file) for name, file in templates.items()},
            "files": {file.name: store.fingerprint(file) for file in named},
        },
        "credits": {name: task.credit for name, task in plan.tasks.items() if task.credit},
        **environment(),
    }


def _config(plan: Plan) -> dict[str, Any]:
    """The config as it was typed, with the defaults that matter most. `run` accepts it."""
    config = dict(plan.source.data)
    config["generation"] = plan.config.generation.model_dump()
    config["judge"] = plan.judge.config if plan.judge else "none"
    config["tune"] = (config.get("tune") or {}) | {"strengths": plan.strengths}
    if not plan.config.seeds:
        config["seed"] = plan.config.seed
    if plan.auditor and plan.config.audit:
        config["audit"] = {"judge": plan.auditor.config, "share": plan.config.audit.share}
    config["methods"] = {name: dict(typed or {}) for name, typed in config["methods"].items()}
    for row in plan.rows.values():
        if not row.point:
            defaults = {name: value for name, value in row.options.items() if name not in ("judge", "writer")}
            config["methods"][row.name] |= defaults
    return public(to_jsonable_python(config), plan.source.folder)
