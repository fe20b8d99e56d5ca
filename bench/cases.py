"""What is measured. Together the cases cover three sizes of model, and each kind of edit and decoding."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

SMOL = "HuggingFaceTB/SmolLM2-{}-Instruct"


@dataclass(frozen=True)
class Case:
    instructions: int
    strengths: int
    new_tokens: int
    via: str = "api"  # or "command"
    model: str = SMOL.format("135M")
    mode: str = "add"
    features: int = 1
    module: str = ""
    shape: str = ""  # one of shaped.py, to use with random weights unless a model is given
    decoding: dict[str, float] = field(default_factory=dict)
    metrics: tuple[str, ...] = ()

    @property
    def values(self) -> list[float]:
        """Absolute strengths, up to a third of the smallest model's residual norm."""
        return [50 * (n + 1) / self.strengths / self.features**0.5 for n in range(self.strengths)]

    @property
    def generation(self) -> dict[str, Any]:
        return {"max_new_tokens": self.new_tokens, "temperature": 1.0, **self.decoding}

    def config(self, instructions: Path) -> dict[str, Any]:
        row = {
            "method": "features",
            "count": self.features,
            "mode": self.mode,
            "unit": "absolute",
            "module": self.module,
        }
        return {
            "model": self.model,
            "judge": "none",
            "plugins": [str(Path(__file__).with_name("features.py"))],
            "generation": self.generation,
            "concepts": [{"name": "the Eiffel Tower", "keywords": ["eiffel"]}],
            "methods": {f"s{n}": row | {"strength": value} for n, value in enumerate(self.values)},
            # A leaderboard needs a column, and rep3 costs next to nothing.
            "tasks": {
                "own": {"data": str(instructions), "tune_fraction": 0, "metrics": ["rep3", *self.metrics]}
            },
        }


GREEDY = {"temperature": 0}
CASES = {
    "headline": Case(50, 5, 128),
    "one": Case(1, 1, 64, "command", decoding=GREEDY),
    "long": Case(10, 2, 512, mode="clamp", decoding={"top_p": 0.9}),
    "many": Case(400, 1, 64, "command", mode="clamp", decoding=GREEDY | {"repetition_penalty": 1.2}),
    "strengths": Case(1, 31, 64, "command", SMOL.format("360M"), features=8, decoding={"top_p": 0.9}),
    "large": Case(10, 2, 64, model=SMOL.format("1.7B"), decoding={"repetition_penalty": 1.1}),
    "mlp": Case(32, 4, 64, module="mlp"),
    "qwen3.5": Case(32, 4, 64, shape="qwen3.5-small"),
    "gpt-oss": Case(32, 4, 64, shape="gpt-oss-small"),
    "batched": Case(32, 4, 64, shape="bloom-small"),
    "surprise": Case(10, 5, 128),
    "sweep": Case(7, 31, 64, metrics=("surprise", "keyword")),
    "startup": Case(4, 2, 8, "command"),
}
