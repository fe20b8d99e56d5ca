from harness.analyses.base import Analysis, analysis
from harness.config import resources
from harness.runner import keys
from harness.runner.run import Findings
from harness.stats.sections import Panel, Section, Series


@analysis("norms")
class Norms(Analysis):
    """The residual stream's norm at each layer, which is what a strength is a fraction of."""

    def sections(self, findings: Findings) -> list[Section]:
        model = findings.fitter.model
        text = model.store.fingerprint(resources.BUILTIN / "tasks" / "corpus.txt")
        norms = model.store.remember(keys.analysis(self, model.key, text), lambda: model.loaded.norms)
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
