"""Draws the next tokens, without sorting the vocabulary.

A draw is two exponential races: among blocks of the vocabulary, then within the winning block.
Unlike a search of the cumulative distribution, a race almost never turns on rounding error,
so an answer does not depend on the batch that computed its logits.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from harness.config.decoding import Decoding
from harness.engine.request import Request
from harness.engine.rows import NO_TOKEN, Row
from harness.model.devices import sent

BLOCK = 256


def sample(logits: Tensor, rows: Sequence[Row[Request]]) -> Tensor:
    """A token for each row, from float32 logits [rows, vocabulary], which it overwrites."""
    twins = np.flatnonzero([row.is_twin for row in rows])
    if not len(twins):
        return _sample(logits, rows)
    weights = torch.tensor([row.job.contrast.weight for row in rows if row.job.contrast], dtype=torch.float32)
    own, other = sent(twins - 1, logits.device), sent(twins, logits.device)
    logits[own] = contrasted(logits[own], logits[other], sent(weights, logits.device)[:, None])
    tokens = _sample(logits, rows)
    tokens[other] = tokens[own]
    return tokens


def contrasted(logits: Tensor, other: Tensor, weight: Tensor | float) -> Tensor:
    return logits + weight * (logits - other)


def _sample(logits: Tensor, rows: Sequence[Row[Request]]) -> Tensor:
    _penalise(logits, rows)
    if spare := -logits.shape[1] % BLOCK:
        logits = torch.nn.functional.pad(logits, (0, spare), value=-torch.inf)
    peaks = logits.unflatten(1, (-1, BLOCK)).amax(2)
    tokens = _best_in_block(logits, peaks.argmax(1), 1)
    groups: dict[tuple[float, int, float], list[int]] = defaultdict(list)
    for number, row in enumerate(rows):
        if (decoding := row.job.decoding).temperature:
            groups[decoding.temperature, decoding.top_k, decoding.top_p].append(number)
    for members in groups.values():
        index = sent(np.array(members), logits.device)
        own = logits if len(members) == len(rows) else logits[index]
        decoding = rows[members[0]].job.decoding
        streams = np.array([(rows[n].job.seed, len(rows[n].answer)) for n in members], np.uint64)
        tokens[index] = _draw(
            _probabilities(own, decoding), _mix(_mix(streams[:, 0]) + streams[:, 1]), decoding.top_p
        )
    return torch.where(peaks.amax(1).isfinite(), tokens, NO_TOKEN)


def _penalise(logits: Tensor, rows: Sequence[Row[Request]]) -> None:
    seen = {
        number: np.array([*row.job.prompt, *row.answer]) + number * logits.shape[1]
        for number, row in enumerate(rows)
        if row.job.decoding.repetition_penalty != 1
    }
    if seen:
        index = sent(np.concatenate(list(seen.values())), logits.device)
        penalty = sent(
            torch.tensor([row.job.decoding.repetition_penalty for row in rows]).float(), logits.device
        )
        values, penalty = logits.take(index), penalty[index // logits.shape[1]]
        logits.put_(index, torch.where(values < 0, values * penalty, values / penalty))


def _probabilities(logits: Tensor, decoding: Decoding) -> Tensor:
    if 0 < decoding.top_k < logits.shape[1]:
        least = logits.topk(decoding.top_k, sorted=False).values.amin(1, keepdim=True)
        logits.masked_fill_(logits < least, -torch.inf)
    if decoding.temperature != 1:
        logits.sub_(logits.amax(1, keepdim=True)).div_(max(decoding.temperature, 1e-30))
    return torch.softmax(logits, 1, out=logits)


def _draw(weights: Tensor, keys: np.ndarray, top_p: float) -> Tensor:
    """A draw outside the nucleus is repeated among the likelier tokens, which still hold all of it."""
    masses = weights.unflatten(1, (-1, BLOCK)).sum(2)
    times = sent(_exponentials(keys, BLOCK + masses.shape[1]), weights.device)
    tokens = _best_in_block(weights, (masses / times[:, BLOCK:]).argmax(1), times[:, :BLOCK])
    if top_p < 1:
        likelier = weights.mul_((weights - weights.gather(1, tokens[:, None])).sign_().clamp_(min=0))
        if again := (likelier.sum(1) >= max(top_p, 1e-30)).nonzero().flatten().tolist():
            tokens[again] = _draw(likelier[again], _mix(keys[again]), top_p)
    return tokens


def _best_in_block(scores: Tensor, blocks: Tensor, times: Tensor | int) -> Tensor:
    block = scores.unflatten(1, (-1, BLOCK))[torch.arange(len(blocks), device=blocks.device), blocks]
    return blocks * BLOCK + (block / times).argmax(1)


def _exponentials(keys: np.ndarray, count: int) -> Tensor:
    """`count` positive draws that depend on each key alone, on any device."""
    bits = _mix(keys[:, None] ^ _mix(np.arange(count, dtype=np.uint64))) >> np.uint64(12)
    return torch.from_numpy((bits.view(np.int64) + 0.5) * 2.0**-52).log_().neg_().float()


def _mix(x: np.ndarray) -> np.ndarray:
    """The SplitMix64 hash."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
