"""Trains a small top-k autoencoder on general text, which holds no instruction of any task.

Its weights are in the model's own units, with unit decoder rows.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from harness.config.decoding import Decoding
from harness.data import formats
from harness.data.tables import read_table
from harness.digests import code_digest
from harness.engine.backend import open_backend
from harness.engine.request import Request
from harness.errors import SteerboardError
from harness.methods.sae.source import OWN_CORPUS, Training
from harness.model.model import Model, Weights
from harness.progress import track
from harness.records import Example

PASSAGE = 128  # tokens
OPENING = 4  # the tokens of a passage from which the model writes another
WRITING = Decoding(max_new_tokens=64, temperature=1.0, top_p=0.95)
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


def training_text(model: Model, options: Training) -> list[Example]:
    """Passages that come to `options.tokens` tokens, or the whole of a shorter corpus of the user's."""
    passages = list(_cut(model, _paragraphs(options.corpus or OWN_CORPUS), options.tokens))
    if not passages:
        raise SteerboardError(f"{options.corpus} holds no text")
    if not options.corpus and (lacking := options.tokens - sum(map(len, passages))):
        openings = [passage[:OPENING] for passage in passages]
        key = ["sae text", code_digest(_write), openings, lacking, model.seed]
        written = model.remember(key, lambda: _write(model, openings, lacking))
        passages += [part.tolist() for part in written["tokens"].split(written["lengths"].tolist())]
    texts = (model.tokenizer.decode(list(passage), skip_special_tokens=True) for passage in passages)
    return [Example(text, 0) for text in texts if text.strip()]


def _paragraphs(file: Path) -> list[str]:
    if file.suffix.lower() not in (".txt", ".md", ""):
        return [row.text("text", may_be_empty=True) for row in read_table(file, ["text"])]
    if file.stat().st_size > formats.MAX_BYTES:
        raise SteerboardError(f"{file}: a data file may have at most {formats.MAX_BYTES:,} bytes")
    return formats.read_text(file).split("\n\n")


def _cut(model: Model, paragraphs: Iterable[str], budget: int) -> Iterator[tuple[int, ...]]:
    length = min(PASSAGE, model.context // 2)
    for paragraph in paragraphs:
        tokens = model.chat.encode(paragraph.strip()[: 20 * budget])[:budget]
        yield from (tokens[start : start + length] for start in range(0, len(tokens), length))
        if not (budget := budget - len(tokens)):
            return


def _write(model: Model, openings: list[tuple[int, ...]], tokens: int) -> Weights:
    backend, numbers = open_backend(model.module, model.stop_tokens), count()
    passages: list[tuple[int, ...]] = []
    while (lacking := tokens - sum(map(len, passages))) > 0:
        chosen = [next(numbers) for _ in range(1 + lacking // WRITING.max_new_tokens)]
        starts = [openings[number % len(openings)] for number in chosen]
        requests = [
            Request(model.chat.start + start, WRITING, seed=(model.seed << 30) + number)
            for start, number in zip(starts, chosen, strict=True)
        ]
        done = track(backend.generate(requests), len(requests), "Writing text for the SAE")
        passages += [starts[one.index] + one.tokens for one in sorted(done, key=lambda one: one.index)]
    return {
        "tokens": torch.tensor([token for passage in passages for token in passage]),
        "lengths": torch.tensor([len(passage) for passage in passages]),
    }
