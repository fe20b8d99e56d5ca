"""Steers a stock model under other people's code, such as `generate`, with its padding and its cache."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from harness.model.blocks import find_blocks, hooked
from harness.model.edits import Editor
from harness.steering import Edit


class _Passes:
    """Learns from each forward pass's arguments where its tokens lie in their rows."""

    def __init__(self, blocks: Any, edits: Sequence[Edit], prompt_length: int | None) -> None:
        self.blocks, self.edits, self.prompt_length = blocks, edits, prompt_length
        self.last: Tensor | None = None

    def begin(self, module: Any, arguments: tuple, options: dict[str, Any]) -> None:
        given = [*arguments[:1], options.get("input_ids"), options.get("inputs_embeds")]
        tokens = next(value for value in given if value is not None)
        count, width = tokens.shape[:2]
        cache, mask = options.get("cache", options.get("past_key_values")), options.get("attention_mask")
        before = 0 if cache is None else int(cache.get_seq_length())
        if isinstance(mask, Tensor) and mask.ndim == 2:
            is_real = mask.cpu().numpy().astype(bool)
        else:
            is_real = np.ones((count, before + width), bool)
        positions = (is_real.cumsum(axis=1) - 1)[:, -width:]
        if options.get("position_ids") is not None and options["position_ids"].ndim == 2:
            positions = np.broadcast_to(options["position_ids"].cpu().numpy(), (count, width))
        if self.last is None or not (before or self._continues(tokens)):
            lengths = (
                positions.max(axis=1) + 1 if self.prompt_length is None else [self.prompt_length] * count
            )
            self.editor = Editor(self.blocks, [self.edits] * count, list(lengths))
        positions = np.where(is_real[:, -width:], positions, -1)  # padding is neither edited nor remembered
        self.rows, self.positions = np.arange(count).repeat(width), positions.reshape(-1)
        self.last = tokens

    def steer(self, place: tuple[int, str], hidden: Tensor) -> Tensor:
        return self.editor.apply(place, self.rows, self.positions, hidden)

    def _continues(self, tokens: Tensor) -> bool:
        """Without a cache, `generate` passes everything again with one more token."""
        return self.last is not None and tokens[:, :-1].equal(self.last)


@contextmanager
def applied_to(module: Any, edits: Sequence[Edit], prompt_length: int | None) -> Iterator[None]:
    blocks = find_blocks(module)
    passes, places = _Passes(blocks, edits, prompt_length), Editor(blocks, [edits], [0]).places
    with (
        module.get_decoder().register_forward_pre_hook(passes.begin, with_kwargs=True),
        hooked(blocks, {place: partial(passes.steer, place) for place in places}),
    ):
        yield
