"""The attention and mask functions that stock modules call when they run over packed tokens."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface

NAME = "steerboard"
# Keywords that leave the result alone. The sliding window is already part of the mask.
_HARMLESS = {"dropout", "sliding_window", "position_ids", "use_cache", "is_causal", "logits_to_keep"}


class UnsupportedError(Exception):
    """The model does something that packed tokens cannot reproduce."""


def unplanned_attention() -> AbstractContextManager[Any]:
    """Leaves out cuDNN's attention, which is planned anew for each shape."""
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


@dataclass(frozen=True)
class Rule:
    """How one layer attends."""

    mask_function: Callable[..., Tensor]  # the model's own: causal, sliding or chunked
    scale: float
    softcap: float | None
    sinks: Tensor | None = field(compare=False)  # a score for each query head, of a key with no value

    def visible(self, queries: Tensor, keys: Tensor) -> Tensor:
        """[rows, 1, queries, keys], from the positions of each row's queries and keys."""
        first, queries, keys = queries.new_zeros(()), queries[:, None, :, None], keys[:, None, None, :]
        return self.mask_function(first, first, queries, keys) & (keys <= queries)

    def scaled(self, scores: Tensor) -> Tensor:
        if self.softcap is None:
            return scores.mul_(self.scale)
        return scores.mul_(self.scale / self.softcap).tanh_().mul_(self.softcap)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, positions: Tensor, first: int = 0) -> Tensor:
        """Queries are [rows, key heads, tokens, group, size], at `positions` [rows, tokens].

        Keys and values are [rows, key heads, tokens, size], from position `first` on.
        """
        tokens, group = query.shape[2:4]
        query = query.flatten(2, 3)  # query heads that share keys count as more tokens
        key_positions = torch.arange(first, first + key.shape[2], device=query.device)
        visible = self.visible(positions.repeat_interleave(group, 1), key_positions[None])
        if self.softcap is None and self.sinks is None:
            output = scaled_dot_product_attention(query, key, value, visible, scale=self.scale)
        else:
            scores = self.scaled(query @ key.mT).masked_fill_(~visible, -torch.inf)
            if self.sinks is not None:
                sinks = self.sinks.view(-1, group).repeat(1, tokens)
                scores = torch.cat([scores, sinks[:, :, None].expand(len(scores), -1, -1, -1)], 3)
            output = scores.softmax(-1, torch.float32)[..., : key.shape[2]].to(value.dtype) @ value
        return output.unflatten(2, (tokens, group))

    def attend_long(self, query: Tensor, key: Tensor, value: Tensor, chunk: int) -> Tensor:
        """For the last tokens of one row, where a whole mask would cost more than the attention."""
        count, length = query.shape[2], key.shape[2]
        positions = torch.arange(length, device=query.device)[None]
        is_causal = (
            self.softcap is None and self.sinks is None and self.visible(positions[:, -1:], positions).all()
        )
        if is_causal and 2 * count >= length:
            padded = pad(query[0].transpose(1, 2), (0, 0, length - count, 0))
            key, value = (x.transpose(0, 1).expand(-1, query.shape[3], -1, -1) for x in (key, value))
            output = scaled_dot_product_attention(padded, key, value, is_causal=True, scale=self.scale)
            return output[:, :, -count:].transpose(1, 2)[None]
        outputs = []
        for start in range(length - count, length, chunk):
            own = positions[:, start : start + chunk]
            first = int(self.visible(own[:, :1], positions).flatten().byte().argmax())
            queries, seen = query[:, :, start - length :][:, :, :chunk], slice(first, start + chunk)
            outputs.append(self.attend(queries, key[:, :, seen], value[:, :, seen], own, first))
        return torch.cat(outputs, 2)


# From queries [tokens, key heads, group, size], and keys and values [tokens, key heads, size].
Attend = Callable[[Rule, Tensor, Tensor, Tensor], Tensor]
attending: ContextVar[Attend] = ContextVar("attending")


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    given = {name for name, value in options.items() if value is not None and value is not False}
    if unknown := given - _HARMLESS:
        raise UnsupportedError(f"its attention takes {', '.join(sorted(unknown))}")
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    rule = Rule(attention_mask, scaling or query.shape[-1] ** -0.5, softcap, s_aux)
    output = attending.get()(rule, query.unflatten(1, (key.shape[1], -1)), key, value)
    return output.flatten(1, 2)[None], None


def _mask(mask_function: Callable[..., Tensor], use_vmap: bool = False, **_: Any) -> Callable[..., Tensor]:
    """Hands the mask's formula to the attention function, in place of a mask."""
    if use_vmap:
        raise UnsupportedError("its mask does not depend on positions alone")
    return mask_function


AttentionInterface.register(NAME, _attention)
AttentionMaskInterface.register(NAME, _mask)
