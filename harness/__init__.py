"""Steerboard: a declarative benchmark harness for steering language models."""

from importlib import import_module
from typing import Any

# The public names, by module. They load on first use, so that the command starts quickly.
_PUBLIC = {
    "api": ["run", "score"],
    "config.base": ["File"],
    "engine.request": ["Continuation"],
    "conformance": ["check_method"],
    "errors": ["SteerboardError"],
    "methods.base": ["Method", "method"],
    "methods.direction": ["Direction"],
    "runner.extensions": ["Analysis", "Suite", "analysis", "suite"],
    "records": ["Metric", "Score"],
    "stats.run": ["Sample"],
    "report.results": ["load"],
    "judges": ["JudgeSettings", "judge_kind"],
    "judges.metrics": ["metric"],
    "judges.scorer": ["Scorer"],
    "steering": ["Add", "Clamp", "Edit", "Positions", "Steering"],
}


def __getattr__(name: str) -> Any:
    for module, names in _PUBLIC.items():
        if name in names:
            return getattr(import_module(f"harness.{module}"), name)
    raise AttributeError(f"module 'harness' has no attribute '{name}'")
