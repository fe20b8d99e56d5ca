"""Loads the local judge's models, at pinned revisions, and feeds them texts in batches."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoTokenizer, logging

from harness.engine.linear import PackedWeights, use_onednn
from harness.errors import SteerboardError

Output = TypeVar("Output")
BATCH_TOKENS = {"cpu": 512, "cuda": 16384}  # padding costs a CPU more than a small batch does


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@cache
def load(loader: Any, name: str, revision: str) -> tuple[Any, Any]:
    """The model and its tokenizer. It is float32 everywhere, so that every device rates alike."""
    logging.disable_progress_bar()
    try:
        model = loader.from_pretrained(name, revision=revision, dtype=torch.float32, use_kernels=False)
        tokenizer = AutoTokenizer.from_pretrained(name, revision=revision, split_special_tokens=True)
    except OSError as error:
        raise SteerboardError(f"the local judge could not get {name} from the hub: {error}") from None
    model.to(device()).eval()
    PackedWeights().install(model)
    use_onednn(model)
    return model, tokenizer


@torch.inference_mode()
def in_batches(
    rows: Sequence[Sequence[int]], read: Callable[[Tensor, Tensor], Sequence[Output]]
) -> list[Output]:
    """Calls `read(ids, mask)` on rows of similar length, padded on the right, and keeps their order."""
    waiting = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
    outputs: dict[int, Output] = {}
    while waiting:
        size = max(1, BATCH_TOKENS[device().type] // len(rows[waiting[0]]))
        batch, waiting = waiting[:size], waiting[size:]
        ids = pad_sequence([torch.tensor(rows[index]) for index in batch], batch_first=True)
        mask = torch.arange(ids.shape[1]) < torch.tensor([len(rows[index]) for index in batch])[:, None]
        outputs.update(zip(batch, read(ids.to(device()), mask.to(device())), strict=True))
    return [outputs[index] for index in range(len(rows))]
