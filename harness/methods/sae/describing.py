"""Shows a row's best features for a concept: where each fires, and which tokens it promotes."""

import torch
from torch import Tensor
from torch.nn import functional

from harness.methods.sae import Sae
from harness.methods.sae.cards import TEXTS, TOKENS, Card, snippet
from harness.methods.sae.loading import load_sae
from harness.methods.sae.ranking import name_gains
from harness.methods.sae.source import Training
from harness.methods.sae.training import training_text
from harness.model.blocks import hooked
from harness.model.model import Model
from harness.records import Concept

GENERAL_TOKENS = 2000  # searched beside the examples, so that a feature which fires on anything shows it


def describe(row: Sae, model: Model, concept: Concept, layer: int, count: int) -> list[Card]:
    """In the order in which the row's `feature: auto` takes them."""
    sae = load_sae(row.sae, model, concept, layer, row.module)
    ranked = row.rank(sae, model, concept, layer)[:count]
    features = [one.feature for one in ranked]
    texts = [*dict.fromkeys(concept.examples), *training_text(model, Training(tokens=GENERAL_TOKENS))]
    states, vectors = model.activations(texts, layer, row.module), sae.vectors(features)
    active = sae.encode(torch.cat(states).to(model.device), features).split([len(one) for one in states])
    gains, promoted = name_gains(vectors, model, concept, layer, row.module), promoted_tokens(vectors, model)
    cards = []
    for column, one in enumerate(ranked):
        peaks = sorted(((a[:, column].max().item(), index) for index, a in enumerate(active)), reverse=True)
        card = Card(f"layer {layer}", one.feature, {"AUROC": one.auroc, "name gain": gains[column]})
        card.promoted = promoted[column]
        for value, index in peaks[:TEXTS]:
            if value > 0:
                tokens, peak = (
                    list(model.chat.encode(texts[index].text)),
                    int(active[index][:, column].argmax()),
                )
                card.texts.append((value, snippet(tokens, peak, model.tokenizer.decode)))
        cards.append(card)
    return cards


@torch.no_grad()
def promoted_tokens(vectors: Tensor, model: Model) -> list[list[str]]:
    """The logit lens: each vector takes the place of the last block's output, whatever follows that block."""
    states = functional.normalize(vectors) * model.norms[-1]
    tokens = torch.tensor([model.chat.start] * len(vectors), device=model.device)
    with hooked(model.blocks, {model.depth - 1: lambda hidden: states[:, None].to(hidden)}):
        logits = model.module(input_ids=tokens, attention_mask=torch.ones_like(tokens)).logits[:, -1]
    return [
        [model.tokenizer.decode([token]) for token in row] for row in logits.topk(TOKENS).indices.tolist()
    ]
