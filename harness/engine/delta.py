"""A removable pass: a step of the gated delta rule (Qwen3.5's linear attention) updates its state in place.

The state is about a megabyte for each row and layer. The stock step makes five copies of it.
"""

from functools import partial
from inspect import unwrap
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

STOCK_STEP = "torch_recurrent_gated_delta_rule"


def step_in_place(mixer: Any) -> None:
    """Gives a shadow's mixer its own stock forward, in which the name of the step means `_step`."""
    stock = unwrap(type(mixer).forward)
    if STOCK_STEP in stock.__code__.co_names and "forward" not in vars(mixer):
        names = stock.__globals__ | {STOCK_STEP: _step}
        forward = FunctionType(stock.__code__, names, argdefs=stock.__defaults__, closure=stock.__closure__)
        mixer.forward = partial(forward, mixer)


def _step(
    query: Tensor, key: Tensor, value: Tensor, g: Tensor, beta: Tensor, initial_state: Tensor, **_: Any
) -> tuple[Tensor, Tensor]:
    """S becomes exp(g)·S + k·delta, where delta = beta·(v - exp(g)·kS), and the output is qS."""
    state, decay = initial_state, g[:, 0, :, None].float().exp()
    pair = torch.cat([query, key], 1).transpose(1, 2).float()  # [rows, key heads, 2, size]
    pair = pair * torch.rsqrt(pair.square().sum(-1, keepdim=True) + 1e-6)
    pair = pair.repeat_interleave(value.shape[2] // key.shape[2], 1)
    unit_query, unit_key = pair.unbind(2)
    read_by_query, read_by_key = (pair @ state).mul_(decay[..., None]).unbind(2)
    delta = (value[:, 0] - read_by_key) * beta[:, 0, :, None]
    state.mul_(decay[..., None]).addcmul_(unit_key[..., None], delta[:, :, None])
    output = read_by_query + (unit_query * unit_key).sum(-1, keepdim=True) * delta
    return (output * key.shape[-1] ** -0.5).to(query.dtype)[:, None], state
