"""Trains a small top-k autoencoder. Its weights are in the model's own units, with unit decoder rows."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from harness.methods.sae.source import Training
from harness.model.model import Weights
from harness.progress import track

BATCH = 256
RATE = 2e-3  # at width 576; wider models get less
REPLAY = 4096  # states kept with the weights, so that further training does not forget the corpus
FURTHER_STEPS = 80


def train(states: Tensor, options: Training, seed: int) -> Weights:
    """Features start as randomly chosen states, which leaves few of them dead after so short a training."""
    generator, states = torch.Generator().manual_seed(seed), _ordinary(states)
    center = states.mean(dim=0)
    decoder = functional.normalize(_draw(states, options.size, generator) - center)
    decoder = functional.normalize(
        decoder + 0.01 * torch.randn(decoder.shape, generator=generator).to(decoder)
    )
    start = {
        "encoder": decoder / 3,
        "decoder": decoder,
        "bias": center.new_zeros(options.size),
        "center": center,
    }
    steps = options.epochs * math.ceil(len(states) / BATCH)
    weights = _descend(start, lambda: _draw(states, BATCH, generator), options.k, steps)
    return weights | {"replay": _draw(states, min(REPLAY, len(states)), generator)}


def train_further(weights: Weights, states: Tensor, options: Training, seed: int) -> Weights:
    """Goes on with new states. The least used feature restarts along what is most lacking in them.

    Restarting several splits the concept among them, and then none steers well.
    """
    generator, states = torch.Generator().manual_seed(seed), _ordinary(states)
    weights = {name: tensor.to(states, copy=True) for name, tensor in weights.items()}
    replay = weights.pop("replay")
    used = _reconstruct(weights, replay, options.k)[1].flatten().bincount(minlength=options.size)
    vector, renewed = _main_direction(states - _reconstruct(weights, states, options.k)[0]), used.argmin()
    weights["encoder"][renewed], weights["decoder"][renewed], weights["bias"][renewed] = vector, vector, 0

    def batch() -> Tensor:
        return torch.cat([_draw(source, BATCH // 2, generator) for source in (states, replay)])

    return _descend(weights, batch, options.k, FURTHER_STEPS)


def _main_direction(errors: Tensor) -> Tensor:
    """The first singular vector, by power iteration, turned toward the largest errors."""
    vector = errors[errors.norm(dim=1).argmax()]
    for _ in range(30):
        vector = functional.normalize(errors @ vector @ errors, dim=0)
    return vector if ((errors @ vector) ** 3).sum() > 0 else -vector


def _ordinary(states: Tensor) -> Tensor:
    """Without the attention sinks, whose huge norms would take the whole loss."""
    norms = states.norm(dim=1)
    return states[norms <= 5 * norms.median()]


def _draw(states: Tensor, count: int, generator: torch.Generator) -> Tensor:
    return states[torch.randint(len(states), (count,), generator=generator)]


def _reconstruct(weights: Weights, states: Tensor, k: int) -> tuple[Tensor, Tensor]:
    pre = functional.linear(states - weights["center"], weights["encoder"], weights["bias"])
    values, features = pre.topk(k, sorted=False)
    decoded = functional.embedding_bag(
        features, weights["decoder"], per_sample_weights=values.relu(), mode="sum"
    )
    return decoded + weights["center"], features


@torch.enable_grad()
def _descend(start: Weights, batch: Callable[[], Tensor], k: int, steps: int) -> Weights:
    weights = {name: tensor.clone().requires_grad_() for name, tensor in start.items()}
    spread = (batch() - start["center"]).norm(dim=1).mean().item()
    rate = RATE * (576 / len(start["center"])) ** 0.5
    # Biases are in the model's units, whatever those are, and matrices have none.
    groups = [{"params": w, "lr": rate * (spread / 20 if w.ndim == 1 else 1)} for w in weights.values()]
    optimizer = torch.optim.Adam(groups, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 2 * (1 - step / steps)))
    for _ in track(range(steps), steps, "Training the SAE"):
        states = batch()
        optimizer.zero_grad()
        ((_reconstruct(weights, states, k)[0] - states) / spread).square().sum().backward()
        optimizer.step()
        schedule.step()
        weights["decoder"].data /= weights["decoder"].data.norm(dim=1, keepdim=True)
    return {name: tensor.detach().cpu() for name, tensor in weights.items()}
