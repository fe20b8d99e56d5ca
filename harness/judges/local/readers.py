"""The two small models that read a text for the local judge.

Each text is read alone, so that its rating cannot depend on what else is being scored.
"""

import re
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer, logging

from harness.engine.linear import PackedWeights, use_onednn
from harness.errors import SteerboardError

ENCODER = "sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
LANGUAGE_MODEL = "EleutherAI/pythia-70m", "a39f36b100fe8a5377810d56c3f4789b9c53ac42"
SHORTEST_PIECE, LONGEST_PIECE = 8, 48  # in tokens
PIECES_A_PASS = 8
WINDOW = 256  # tokens that the language model reads at once
COMMON_TOKENS = 6000  # the vocabulary is ordered by frequency, and all of it would double the cost
MIDDLE_LAYERS = slice(2, 5)
REMEMBERED = 2048  # texts: each rating reads the answer, and many answers share an instruction


@dataclass(frozen=True)
class Meaning:
    pieces: np.ndarray  # [pieces, width], a unit vector for each sentence or so
    whole: np.ndarray  # [width], unit
    tokens: np.ndarray  # [words, width], a unit vector for each token that is part of a word
    ids: np.ndarray  # [words]


@dataclass(frozen=True)
class Reading:
    ids: np.ndarray  # [tokens]
    surprise: np.ndarray  # [tokens], among the common tokens and the text's own
    style: np.ndarray  # [width], the mean state of the middle layers


@cache
def load(loader: Any, name: str, revision: str) -> tuple[Any, Any]:
    logging.disable_progress_bar()
    try:
        model = loader.from_pretrained(name, revision=revision, dtype=torch.float32, use_kernels=False)
        PackedWeights().install(model)
        use_onednn(model)
        return model.eval(), AutoTokenizer.from_pretrained(name, revision=revision, split_special_tokens=True)
    except OSError as error:
        raise SteerboardError(f"the local judge could not get {name} from the hub: {error}") from None


def encoder() -> tuple[Any, Any]:
    return load(AutoModel, *ENCODER)


def language_model() -> tuple[Any, Any]:
    return load(AutoModelForCausalLM, *LANGUAGE_MODEL)


@cache
def _common_head() -> torch.nn.Linear:
    weight = language_model()[0].get_output_embeddings().weight[:COMMON_TOKENS]
    head = torch.nn.Linear(weight.shape[1], COMMON_TOKENS, bias=False, device="meta")
    head.weight = torch.nn.Parameter(weight, requires_grad=False)
    use_onednn(head)
    return head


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


def _encode(pieces: list[list[int]]) -> tuple[torch.Tensor, ...]:
    """The pieces go through as one row without padding, each seeing only itself."""
    lengths = [len(piece) for piece in pieces]
    owner = torch.arange(len(pieces)).repeat_interleave(torch.tensor(lengths))
    states = encoder()[0](
        input_ids=torch.tensor([[token for piece in pieces for token in piece]]),
        position_ids=torch.cat([torch.arange(length) for length in lengths])[None],
        token_type_ids=torch.zeros_like(owner)[None],
        attention_mask=(owner[:, None] == owner)[None, None],
    )
    return states.last_hidden_state[0].split(lengths)


@lru_cache(REMEMBERED)
@torch.inference_mode()
def meaning(text: str) -> Meaning:
    tokenizer = encoder()[1]
    pieces = _pieces(text, tokenizer)
    starts = range(0, len(pieces), PIECES_A_PASS)
    states = [state for start in starts for state in _encode(pieces[start : start + PIECES_A_PASS])]
    ids = np.concatenate(pieces)
    is_word = [token.lstrip("#").isalnum() for token in tokenizer.convert_ids_to_tokens(ids.tolist())]
    is_word[1] |= not any(is_word)
    unit = torch.nn.functional.normalize
    return Meaning(
        pieces=unit(torch.stack([state.mean(0) for state in states])).numpy(),
        whole=unit(torch.cat(states).mean(0), dim=0).numpy(),
        tokens=unit(torch.cat(states)[is_word]).half().numpy(),
        ids=ids[is_word],
    )


@lru_cache(REMEMBERED)
@torch.inference_mode()
def reading(text: str) -> Reading:
    model, tokenizer = language_model()
    ids = np.array(tokenizer(text, add_special_tokens=False).input_ids)
    head = model.get_output_embeddings().weight
    surprises, styles = [], []
    for window in map(torch.from_numpy, np.array_split(ids, len(ids) // WINDOW + 1)):
        context = torch.cat([torch.tensor([tokenizer.eos_token_id]), window])
        output = model.base_model(context[None], use_cache=False, output_hidden_states=True)
        states = output.last_hidden_state[0, :-1]
        rare = window[window >= COMMON_TOKENS].unique()
        logits = torch.cat([_common_head()(states), states @ head[rare].T], dim=1)
        column = torch.where(window < COMMON_TOKENS, window, COMMON_TOKENS + torch.searchsorted(rare, window))
        surprises.append(torch.nn.functional.cross_entropy(logits, column, reduction="none"))
        styles.append(torch.cat(output.hidden_states[MIDDLE_LAYERS])[:, 1:].mean(0))
    return Reading(ids, torch.cat(surprises).numpy(), torch.cat(styles).mean(0).numpy())
