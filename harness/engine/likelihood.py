"""The probability of given tokens."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice, takewhile

import numpy as np
import torch
from torch import Tensor

from harness.engine.packed import PackedModel, take
from harness.engine.prefill import PREFILL_TOKENS, Prefill
from harness.engine.request import Continuation, Likelihood
from harness.engine.rows import Row, require_finite, smaller_batch
from harness.engine.sampling import contrasted


def likelihoods(model: PackedModel, rows: Iterable[Row[Continuation]]) -> Iterator[Likelihood]:
    waiting = sorted(rows, key=lambda row: row.job.prompt)
    max_rows = len(waiting)
    while waiting:
        totals = accumulate(row.length for row in waiting[:max_rows])
        batch = waiting[: max(1, len(list(takewhile(lambda total: total <= PREFILL_TOKENS, totals))))]
        try:
            results = _batch(model, sorted(batch, key=lambda row: -row.length))
        except (MemoryError, RuntimeError) as error:
            max_rows = smaller_batch(error, batch, len(batch))
            continue
        del waiting[: len(batch)]
        yield from results


@torch.inference_mode()
def _batch(model: PackedModel, rows: list[Row[Continuation]]) -> list[Likelihood]:
    contrasting = [row for row in rows if row.twins]
    rows = [*contrasting, *(row for row in rows if not row.twins)]
    prefill = Prefill(model, [*rows, *(row.twins[0] for row in contrasting)])
    ends = zip(prefill.rows, prefill.bounds[1:], strict=True)
    states, which = prefill.run(
        np.concatenate([np.arange(end - len(row.job.tokens), end) for row, end in ends])
    )
    targets = np.array([token for row in rows for token in row.job.tokens])
    own, other = which[: len(targets)], which[len(targets) :]
    table = torch.empty(2, len(targets))

    # The tokens that are contrasted come first. Each needs the logits of two states.
    weights = torch.tensor(
        [row.job.contrast.weight for row in rows if row.job.contrast for _ in row.job.tokens]
    )
    for part in model.chunks(len(other)):
        logits, twins = (model.logits(take(states, torch.as_tensor(x[part]))) for x in (own, other))
        logits = contrasted(logits, twins, weights[part, None].to(logits))
        table[:, part] = read_logits(logits, np.arange(len(logits)), targets[part])

    # The rest may share a state, as the choices of one question do.
    distinct, which = np.unique(own[len(other) :], return_inverse=True)
    for part in model.chunks(len(distinct)):
        here = np.flatnonzero((part.start <= which) & (which < part.stop))
        logits = model.logits(take(states, torch.as_tensor(distinct[part])))
        table[:, len(other) + here] = read_logits(
            logits, which[here] - part.start, targets[len(other) + here]
        )
    return split_by_row(table, rows)


def read_logits(logits: Tensor, which: np.ndarray, targets: np.ndarray) -> Tensor:
    """The log-probability of each target in its row of `logits`, and that of the row's best token."""
    torch.log_softmax(logits, 1, out=logits)
    return torch.stack([logits[which, targets], logits.amax(1)[which]]).cpu()


def split_by_row(table: Tensor, rows: Sequence[Row[Continuation]]) -> list[Likelihood]:
    chosen, best = table
    require_finite(best, [row for row in rows for _ in row.job.tokens])
    values, greedy = iter(chosen.tolist()), iter((chosen == best).tolist())
    return [
        Likelihood(row.index, tuple(islice(values, count)), sum(islice(greedy, count)) == count)
        for row, count in ((row, len(row.job.tokens)) for row in rows)
    ]
