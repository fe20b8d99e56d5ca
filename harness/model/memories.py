"""Works out the value of an edit's memory at each token of a batch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.model.devices import sent
from harness.steering import Memory

Remembered = dict[Memory, Tensor]  # one row's values after its latest token


class Recall:
    """One memory, for the rows that have it."""

    def __init__(self, memory: Memory, prompt_lengths: np.ndarray, remembered: Sequence[Remembered]) -> None:
        self.memory, self.prompt_lengths, self.remembered = memory, prompt_lengths, remembered
        self.member = np.zeros(len(prompt_lengths), bool)
        self._values = torch.empty(0)  # of the tokens that were read last
        self._offsets = np.zeros(len(prompt_lengths), np.int64)  # from a row's positions to its values

    def read(self, rows: np.ndarray, positions: np.ndarray, states: Tensor) -> None:
        """Takes tokens in order, row after row. A row starts with its whole prompt, or where it left off."""
        present, starts, owners = np.unique(rows, return_index=True, return_inverse=True)
        self._offsets[present] = starts - positions[starts]
        first_values = []
        for row, start in zip(present.tolist(), starts.tolist(), strict=True):
            if positions[start] == 0:
                prompt = states[start : start + self.prompt_lengths[row]]
                first_values.append(call(self.memory.summarize, prompt).reshape(-1))
            else:
                first_values.append(self.remembered[row][self.memory])
        current = torch.stack(first_values).to(states.device)
        self._values = current[sent(owners, states.device)]
        if self.memory.update:
            steps = positions - np.maximum(self.prompt_lengths[rows], positions[starts][owners])
            for step in range(steps.max() + 1):
                tokens = np.flatnonzero(steps == step)
                index, owner = sent(tokens, states.device), sent(owners[tokens], states.device)
                updated = call(self.memory.update, current[owner], states[index])
                current = current.index_copy(0, owner, updated)
                self._values.index_copy_(0, index, updated)
        for row, value in zip(present.tolist(), current.unbind(), strict=True):
            self.remembered[row][self.memory] = value

    def at(self, rows: np.ndarray, positions: np.ndarray) -> Tensor:
        """The values [n, m] at some of the tokens that were read last."""
        return self._values[sent(self._offsets[rows] + positions, self._values.device)]


def call(function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """Runs a method's code outside inference mode, since what it caches may later be trained through."""
    with_gradients = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(with_gradients):
        ordinary = (x.clone() if isinstance(x, Tensor) and x.is_inference() else x for x in arguments)
        return function(*ordinary).float()
