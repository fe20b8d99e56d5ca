"""An analysis adds tables and figures to the report."""

from collections.abc import Mapping
from typing import ClassVar

from harness.config.base import Strict
from harness.errors import Failure, attempt
from harness.registry import Registry
from harness.runner.plan import Plan, analysis_kinds
from harness.runner.run import Findings
from harness.stats.sections import Section


class Analysis(Strict):
    """Its fields are its options."""

    needs_sweep: ClassVar[bool] = False  # if so, strengths are swept by default, and not found by a staircase

    def check(self, plan: Plan) -> None:
        """Raises SteerboardError, before any model loads, if it cannot serve this config."""

    def sections(self, findings: Findings) -> list[Section]:
        raise NotImplementedError


analysis: Registry[type[Analysis]] = analysis_kinds


def read_analyses(plan: Plan) -> dict[str, Analysis]:
    found = {}
    for name in plan.config.analyses:
        place = plan.source.at("analyses", name)
        with place.blamed():
            kind = analysis.find(name)
        found[name] = place.parse(kind)
        with place.blamed():
            found[name].check(plan)
    return found


def analyse(analyses: Mapping[str, Analysis], findings: Findings) -> dict[str, list[Section] | Failure]:
    return {name: attempt(one.sections, findings) for name, one in analyses.items()}
