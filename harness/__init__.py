"""Steerboard: a declarative benchmark harness for steering language models."""

from importlib import import_module
from typing import Any

# The public names, by module. They load on first use, so that the command starts quickly.
_PUBLIC = {
    "api": ["run", "score"],
    "config.base": ["File"],
    "conformance": ["check_method"],
    "errors": ["SteerboardError"],
    "methods.base": ["Method", "method"],
    "methods.diffmean": ["DiffMean"],
    "methods.direction": ["Direction"],
    "analyses.base": ["Analysis", "analysis"],
    "runner.variants": ["Variant"],
    "tasks.base": ["Case", "Scored", "Task", "task"],
    "tasks.requests": ["GenerateRequest", "LikelihoodRequest"],
    "stats.sections": ["Panel", "Section", "Series"],
    "records": ["Metric", "Score"],
    "report.results": ["load"],
    "judges": ["JudgeSettings", "judge_kind"],
    "judges.metrics": ["metric"],
    "judges.scorer": ["Scorer"],
    "steering": ["Add", "Clamp", "Edit", "Memory", "Positions", "Steering"],
}


def __getattr__(name: str) -> Any:
    for module, names in _PUBLIC.items():
        if name in names:
            return getattr(import_module(f"harness.{module}"), name)
    raise AttributeError(f"module 'harness' has no attribute '{name}'")
