"""The SAE of one layer of a model: read from its checkpoint, or trained once and stored."""

from collections.abc import Sequence
from dataclasses import astuple

import torch
from torch import Tensor

from harness.digests import code_digest
from harness.errors import SteerboardError
from harness.methods.sae.autoencoder import Autoencoder
from harness.methods.sae.checkpoint import read_checkpoint
from harness.methods.sae.layouts import MLP_OUT, Hook
from harness.methods.sae.source import SaeSource, Training
from harness.methods.sae.training import train, train_further, training_text
from harness.model.model import Model, Weights
from harness.records import Concept, Example

MLP_ENDS = ("post_feedforward_layernorm", "mlp", "feed_forward")  # the first that a block has ends its MLP


def load_sae(source: SaeSource, model: Model, concept: Concept, layer: int, module: str = "") -> Autoencoder:
    if not source.path:
        return _trained(source.train, model, concept, layer, module)
    address = source.at(layer)
    sae, hook = read_checkpoint(address, source.revision)
    if sae.width != model.width:
        raise SteerboardError(
            f"{address} is for a model of width {sae.width}, and this one has width {model.width}"
        )
    if hook:
        _check_place(address, hook, model, layer, module)
    return sae


def _check_place(address: str, hook: Hook, model: Model, layer: int, module: str) -> None:
    parts = dict(model.blocks[layer].named_modules())
    own_layer, part = hook
    if part == MLP_OUT:
        part = next((name for name in MLP_ENDS if name in parts), part)
    if (own_layer, part) == (layer, module):
        return
    advice = "Name"
    if own_layer is not None and part in parts:
        changes = [f"`layer: {own_layer}`"] if own_layer != layer else []
        if part != module:
            changes.append(f"`module: {part or repr(part)}`")
        advice = f"Set {' and '.join(changes)}, or name"
    raise SteerboardError(
        f"{address} was trained on {_place((own_layer, part))}, not on {_place((layer, module))}. "
        f"{advice} an SAE of that place."
    )


def _place(hook: Hook) -> str:
    layer, part = hook
    where = f"'{part}'" if part else "the output"
    return where if layer is None else f"{where} of layer {layer}"


def _trained(options: Training, model: Model, concept: Concept, layer: int, module: str) -> Autoencoder:
    passages = training_text(model, options)
    recipe = options.model_dump(include={"size", "k", "epochs"})
    key = ["sae", code_digest(train), recipe, model.seed, layer, module]
    key.append([passage.text for passage in passages])

    def states(examples: Sequence[Example]) -> Tensor:
        return torch.cat(model.activations(examples, layer, module)).to(model.device)

    def general() -> Weights:
        return model.remember(key, lambda: train(states(passages), options, model.seed))

    def for_concept() -> Weights:
        return train_further(general(), states(concept.examples), options, model.seed)

    examples = [astuple(example) for example in concept.examples]
    weights = model.remember([key, examples], for_concept) if options.examples else general()
    return Autoencoder(
        weights["encoder"], weights["decoder"], weights["bias"], weights["center"], k=options.k
    )
