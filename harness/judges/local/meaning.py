"""What the words and sentences of a text mean, as the vectors of a small sentence encoder."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize
from transformers import AutoModel

from harness.judges.local.models import in_batches, load

ENCODER = "sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
SHORTEST_PIECE, LONGEST_PIECE = 8, 48  # in tokens


@dataclass(frozen=True)
class Meaning:
    pieces: np.ndarray  # [pieces, width], a unit vector for each sentence or so
    whole: np.ndarray  # [width], unit
    tokens: np.ndarray  # [words, width], a unit vector for each token that is part of a word
    ids: np.ndarray  # [words]


def encoder() -> tuple[Any, Any]:
    return load(AutoModel, *ENCODER)


def meanings(texts: Sequence[str]) -> list[Meaning]:
    model, tokenizer = encoder()

    def encode(ids: Tensor, mask: Tensor) -> list[Tensor]:
        states = model(input_ids=ids, attention_mask=mask).last_hidden_state.cpu()
        return [state[:length] for state, length in zip(states, mask.sum(1).tolist(), strict=True)]

    split = [_pieces(text, tokenizer) for text in texts]
    states = iter(in_batches([piece for pieces in split for piece in pieces], encode))
    return [_meaning(pieces, list(islice(states, len(pieces))), tokenizer) for pieces in split]


def _pieces(text: str, tokenizer: Any) -> list[list[int]]:
    """Token ids, a sentence or a line at a time, so that one mention in a long text is not averaged away."""
    pieces: list[list[int]] = [[]]
    sentences = re.split(r"(?<=[.!?])\s+|\n+", text)
    for ids in tokenizer(sentences, add_special_tokens=False, verbose=False).input_ids:
        if len(pieces[-1]) >= SHORTEST_PIECE and len(ids) > 2:
            pieces.append([])
        pieces[-1] += ids
    parts = [part for ids in pieces for part in np.array_split(ids, len(ids) // LONGEST_PIECE + 1)]
    return [[tokenizer.cls_token_id, *part.tolist(), tokenizer.sep_token_id] for part in parts]


def _meaning(pieces: list[list[int]], states: list[Tensor], tokenizer: Any) -> Meaning:
    ids = np.concatenate(pieces)
    is_word = [token.lstrip("#").isalnum() for token in tokenizer.convert_ids_to_tokens(ids.tolist())]
    is_word[1] |= not any(is_word)
    return Meaning(
        pieces=normalize(torch.stack([state.mean(0) for state in states])).numpy(),
        whole=normalize(torch.cat(states).mean(0), dim=0).numpy(),
        tokens=normalize(torch.cat(states)[is_word]).numpy(),
        ids=ids[is_word],
    )
