from collections.abc import Sequence

from harness.config import resources
from harness.runner.extensions import Analysis, analysis
from harness.runner.rows import Recipe
from harness.runner.workbench import Workbench
from harness.stats.run import Run
from harness.stats.sections import Panel, Section, Series
from harness.store import key_of


@analysis("norms")
class Norms(Analysis):
    """The residual stream's norm at each layer, which is what a strength is a fraction of."""

    def sections(self, bench: Workbench, recipes: Sequence[Recipe], run: Run) -> list[Section]:
        text = bench.store.fingerprint(resources.BUILTIN / "tasks" / "corpus.txt")
        norms = bench.store.remember(key_of("norms", bench.identity, text), lambda: bench.model.norms)
        line = Series("median norm", list(range(len(norms))), norms)
        return [
            Section(
                "norms",
                "Activation norm by layer",
                "The median norm of each block's output on a fixed text, without the first token. "
                "`unit: layer_index` suits a model whose norm is about its layer's index.",
                ["layer", "norm", "norm / layer"],
                [[layer, norm, norm / layer if layer else None] for layer, norm in enumerate(norms)],
                [Panel("line", [line], "Activation norm", "layer", line.label)],
            )
        ]
