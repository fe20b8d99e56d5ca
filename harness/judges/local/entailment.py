"""Whether a text entails a statement, by DeBERTa-v3.

transformers' forward pass scores every token against all 512 relative positions, and projects those anew
for each batch. This one projects them once and uses only those in reach, which saves a third of the time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AutoModelForSequenceClassification

from harness.judges.local.models import in_batches, load

MODEL = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0", "8e7e5af5983a0ddb1a5b45a38b129ab69e2258e8"
WINDOW, OVERLAP = 80, 8  # in tokens. In a longer window, one mention is drowned out
FORM_LAYERS = (7, 8, 9)  # these predict fluency best; later ones serve the entailment


@dataclass(frozen=True)
class Entailment:
    log_odds: float  # of the window that entails the statement most
    states: np.ndarray  # [width], the mean state of the text's tokens in FORM_LAYERS
    statement_states: np.ndarray  # [width], the same of the statement's tokens


def classifier() -> tuple[Any, Any]:
    return load(AutoModelForSequenceClassification, *MODEL)


def entailments(pairs: Sequence[tuple[str, str]]) -> list[Entailment]:
    """One for each text and statement."""
    tokenizer = classifier()[1]
    start, end = tokenizer.cls_token_id, tokenizer.sep_token_id
    split = []
    for pair in pairs:
        text, statement = tokenizer(list(pair), add_special_tokens=False, verbose=False).input_ids
        offsets = range(0, max(len(text) - OVERLAP, 1), WINDOW - OVERLAP)
        split.append([[start, *text[at : at + WINDOW], end, *statement, end] for at in offsets])
    outputs = iter(in_batches([row for rows in split for row in rows], read_windows))
    found = []
    for rows in split:
        log_odds, states, statement_states = zip(*islice(outputs, len(rows)), strict=True)
        lengths = [row.index(end) for row in rows]
        entailment = Entailment(
            log_odds=max(log_odds),
            states=np.average(states, axis=0, weights=lengths),
            statement_states=np.average(statement_states, axis=0, weights=lengths),
        )
        found.append(entailment)
    return found


def read_windows(ids: Tensor, mask: Tensor) -> list[tuple[float, np.ndarray, np.ndarray]]:
    """Each row's log-odds of entailment, and the mean states of its text and its statement."""
    model, tokenizer = classifier()
    encoder = model.deberta.encoder
    states = model.deberta.embeddings(ids, mask=mask)
    distances = encoder.get_rel_pos(states)[0]
    reach, middle = int(distances.max()), model.config.position_buckets
    near = slice(middle - reach, middle + reach + 1)
    index = (distances + reach).expand(len(ids), model.config.num_attention_heads, -1, -1)
    padding = torch.where(mask, 0.0, -torch.inf)[:, None, None]
    outputs = []
    for layer, (position_queries, position_keys) in zip(encoder.layer, _positions(), strict=True):
        attention = layer.attention.self
        queries = _heads(attention.query_proj(states))
        keys = _heads(attention.key_proj(states))
        values = _heads(attention.value_proj(states))
        to_position = (queries @ position_keys[:, near].mT).gather(-1, index)
        from_position = (keys @ position_queries[:, near].mT).gather(-1, index.mT).mT
        scale = (3 * queries.shape[-1]) ** -0.5  # a score is the sum of three products
        bias = (to_position + from_position) * scale + padding
        mixed = scaled_dot_product_attention(queries, keys, values, bias.contiguous(), scale=scale)
        states = layer.attention.output(mixed.transpose(1, 2).flatten(2), states)
        states = layer.output(layer.intermediate(states), states)
        outputs.append(states)
    entailed, not_entailed = model.classifier(model.pooler(states)).T
    form = torch.stack([outputs[layer] for layer in FORM_LAYERS]).mean(0)
    is_statement = (ids == tokenizer.sep_token_id).cumsum(1) > 0
    is_text = ~is_statement
    is_text[:, 0] = False
    log_odds = (entailed - not_entailed).tolist()
    return list(zip(log_odds, _mean(form, is_text), _mean(form, is_statement & mask), strict=True))


def _mean(states: Tensor, is_counted: Tensor) -> np.ndarray:
    shares = is_counted / is_counted.sum(1, keepdim=True).clamp(min=1)
    return (shares[:, None] @ states)[:, 0].cpu().numpy()


@cache
def _positions() -> list[tuple[Tensor, Tensor]]:
    """Each layer's queries and keys of the relative positions."""
    encoder = classifier()[0].deberta.encoder
    positions = encoder.get_rel_embedding()
    attentions = [layer.attention.self for layer in encoder.layer]
    return [(_heads(one.query_proj(positions)), _heads(one.key_proj(positions))) for one in attentions]


def _heads(states: Tensor) -> Tensor:
    """[..., tokens, width] to [..., heads, tokens, width of a head]."""
    return states.unflatten(-1, (classifier()[0].config.num_attention_heads, -1)).transpose(-2, -3)
