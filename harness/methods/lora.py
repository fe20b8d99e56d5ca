from typing import Any

from pydantic import Field, PositiveFloat, PositiveInt

from harness.errors import SteerboardError, did_you_mean
from harness.methods.base import method
from harness.methods.training.base import Imitation, spread
from harness.methods.training.objective import TrainingState
from harness.records import Concept
from harness.steering import LowRank, Steering


@method("lora")
class LoRA(Imitation):
    """Wx + (alpha / rank)·BAx in a few linear layers."""

    relative_lr: PositiveFloat = 0.4
    rank: PositiveInt = 4
    alpha: PositiveFloat = 32
    layers: tuple[int, ...] | None = Field(None, min_length=1)
    """By default, the four at each fifth of the depth."""
    modules: tuple[str, ...] | None = Field(None, min_length=1)
    """Linear layers, by the last part of their names. By default, the attention's output projection."""

    together = 1

    def places(self) -> list[tuple[int | None, str]]:
        return [(layer, "") for layer in self.layers or ()]

    def last_frozen(self, model: Any) -> int:
        return spread(model, self.layers)[0] - 1

    def trainee(self, model: Any) -> Any:
        return self.wrapped(model.module, self.targets(model))

    def initial(self, training: TrainingState) -> Any:
        import torch

        weights = {n: w for n, w in training.passes.module.named_parameters() if ".lora_" in n}
        for name, weight in weights.items():
            if ".lora_A." in name:  # peft's own distribution, from the concept's stream
                drawn = torch.rand(weight.shape, generator=training.stream) * 2 - 1
                weight.data.copy_(drawn / weight.shape[1] ** 0.5)
        return weights

    def typical_entry(self, training: TrainingState, name: str) -> float:
        """A's rows are like unit vectors, and B is scaled like the weight that it changes."""
        import torch

        path, _, matrix = name.partition(".lora_")
        layer = training.passes.module.get_submodule(path)
        if matrix.startswith("A"):
            return layer.in_features**-0.5
        # Measured through the layer, since a quantised weight's stored numbers do not give its size.
        inputs = torch.eye(16, layer.in_features).to(training.model.device, training.model.module.dtype)
        columns = layer.base_layer(inputs) - layer.base_layer(0 * inputs)
        return columns.float().std().item() * self.rank / self.alpha

    def steer(self, model: Any, concept: Concept, weights: Any) -> Steering:
        factors = {
            path: (weights[f"{path}.lora_A.default.weight"], weights[f"{path}.lora_B.default.weight"])
            for path in self.targets(model)
        }
        settings = {"layers": spread(model, self.layers), "strength": self.strength}
        return Steering(adapter=LowRank(factors, self.strength * self.alpha / self.rank), settings=settings)

    def targets(self, model: Any) -> list[str]:
        """The paths of the layers to adapt. Every chosen block has one."""
        paths = {part: path for path, part in model.module.named_modules()}
        linear = {layer: linear_layers(model.blocks[layer]) for layer in spread(model, self.layers)}
        known = {name.rpartition(".")[2] for names in linear.values() for name in names}
        for name in self.modules or ():
            if name not in known:
                hint = did_you_mean(name, known)
                raise SteerboardError(f"`modules`: the blocks have no linear layer '{name}'. {hint}")
        targets = []
        for layer, names in linear.items():
            chosen = list(filter(self.adapts, names))
            if not chosen:
                raise SteerboardError(
                    f"`lora` finds nothing to adapt in block {layer}, whose linear layers are "
                    f"{', '.join(names)}. Name one in `modules`, or choose other `layers`."
                )
            targets += [f"{paths[model.blocks[layer]]}.{name}" for name in chosen]
        return targets

    def adapts(self, name: str) -> bool:
        from harness.model.blocks import OUTPUT_PROJECTIONS

        owner, _, last = name.rpartition(".")
        if self.modules:
            return last in self.modules
        return last in OUTPUT_PROJECTIONS and owner != "mlp"

    def wrapped(self, module: Any, targets: list[str]) -> Any:
        """A shadow of the module with peft's layers in it. Their own weights are float32."""
        from peft import LoraConfig, inject_adapter_in_model

        from harness.engine.shadow import shadow

        config = LoraConfig(r=self.rank, lora_alpha=self.alpha, target_modules=targets)  # type: ignore[arg-type]
        twin = inject_adapter_in_model(config, shadow(module)).eval()
        for layer in map(twin.get_submodule, targets):
            layer.lora_A.float(), layer.lora_B.float()
        return twin


def linear_layers(block: Any) -> list[str]:
    weights = {name: getattr(part, "weight", None) for name, part in block.named_modules()}
    return [name for name, weight in weights.items() if getattr(weight, "ndim", 0) == 2]
