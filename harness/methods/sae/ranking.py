"""Which features stand for a concept. Only its training examples and its name are used."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor
from torch.nn import functional

from harness.engine.backend import open_backend
from harness.engine.request import Continuation
from harness.errors import SteerboardError
from harness.methods.sae.autoencoder import Autoencoder
from harness.model.model import Model
from harness.records import Concept, Item
from harness.steering import Add, Edit

SHORTLIST = 12
TRIAL_STRENGTH = 0.5  # of the layer's norm
OPENINGS = (("What is on your mind?", "I keep thinking about"), ("Give me an example.", "One example is"))


class Ranked(NamedTuple):
    feature: int
    auroc: float


def text_peaks(active: Tensor, states: Sequence[Tensor]) -> Tensor:
    """From activations [tokens, features] of the joined texts to each text's largest [texts, features]."""
    return torch.stack([part.amax(dim=0) for part in active.split([len(hidden) for hidden in states])]).cpu()


def separation(
    sae: Autoencoder, model: Model, concept: Concept, layer: int, module: str = ""
) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's AUROC on the examples, and its mean peak on positives less that on negatives."""
    states = model.activations(concept.examples, layer, module)
    is_positive = np.array([example.label == 1 for example in concept.examples])
    positives, negatives = is_positive.sum(), (~is_positive).sum()
    aurocs, gaps = [], []
    for active in sae.slices(torch.cat(states).to(model.device)):
        peaks = text_peaks(active, states).numpy()
        wins = rankdata(peaks, axis=0)[is_positive].sum(axis=0) - positives * (positives + 1) / 2
        aurocs.append(wins / (positives * negatives))
        gaps.append(peaks[is_positive].mean(axis=0) - peaks[~is_positive].mean(axis=0))
    return np.concatenate(aurocs), np.concatenate(gaps)


def by_auroc(sae: Autoencoder, model: Model, concept: Concept, layer: int, module: str = "") -> list[Ranked]:
    """The features that fire more on texts with the concept, best first. The larger gap breaks a tie."""
    auroc, gap = separation(sae, model, concept, layer, module)
    order = np.lexsort((-gap, -auroc))
    if auroc.max() <= 0.5:
        raise SteerboardError(f"no feature at layer {layer} fires more on the examples of '{concept.name}'")
    return [Ranked(int(feature), float(auroc[feature])) for feature in order[: (auroc > 0.5).sum()]]


def name_gains(vectors: Tensor, model: Model, concept: Concept, layer: int, module: str = "") -> list[float]:
    """How much adding each vector raises the log-probability that an answer names the concept."""
    name, strength = model.chat.encode(f" {concept.name}"), (TRIAL_STRENGTH * model.norms[layer],)
    prompts = [
        model.prompt(Item(question), final=True) + model.chat.encode(start) for question, start in OPENINGS
    ]
    units = functional.normalize(vectors).to(model.device)
    trials = [(), *((Edit(layer, Add(unit[None]), strength, module=module),) for unit in units)]
    texts = [Continuation(prompt, name, edits) for edits in trials for prompt in prompts]
    totals = [0.0] * len(trials)
    found = open_backend(model.module, model.stop_tokens).likelihoods(texts)
    for likelihood in sorted(found, key=lambda one: one.index):
        totals[likelihood.index // len(prompts)] += sum(likelihood.log_probabilities) / len(prompts)
    return [total - totals[0] for total in totals[1:]]


def by_effect(sae: Autoencoder, model: Model, concept: Concept, layer: int, module: str = "") -> list[Ranked]:
    """As `by_auroc`, with the leaders reordered by what they make the model say.

    Many features detect a concept perfectly, one for each piece of its name, and few of them steer.
    """
    ranked = by_auroc(sae, model, concept, layer, module)
    leaders = ranked[:SHORTLIST]
    gains = name_gains(sae.vectors([one.feature for one in leaders]), model, concept, layer, module)
    return [leaders[index] for index in np.argsort(-np.array(gains), kind="stable")] + ranked[SHORTLIST:]
