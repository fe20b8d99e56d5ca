"""The keys and values of the rows that are being answered, in pages from one pool."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from harness.engine.memory import zeros
from harness.engine.recurrent import RecurrentStates
from harness.engine.request import Request
from harness.engine.rows import Row

PAGE = 32  # tokens


def most_pages(row: Row[Request]) -> int:
    return -(-(row.final_length - 1) // PAGE)


class Cache:
    """A page that is used again keeps its old values, which attention masks.

    They are finite, except after a step that was run ahead: the CUDA kernel does not read them.
    """

    def __init__(self, size: int, key_dtype: torch.dtype | None, max_rows: int) -> None:
        self.size = self.unpromised = size
        self.spare = size  # one more page, which no row gets
        self.key_dtype = key_dtype  # or else the model's
        self.pages: dict[Row[Request], list[int]] = {}
        self._free = list(reversed(range(size)))
        # Keys [pages, heads, size, PAGE] and values [pages, heads, PAGE, size]
        self.layers: dict[int, tuple[Tensor, Tensor]] = {}
        self.recurrent = RecurrentStates(max_rows)

    def add(self, row: Row[Request]) -> None:
        """Promises a row all the pages that it may need. It takes each when it gets there."""
        self.pages[row] = []
        self.recurrent.add(row)
        self.unpromised -= most_pages(row)

    def remove(self, row: Row[Request]) -> None:
        self._free += self.pages.pop(row)
        self.recurrent.remove(row)
        self.unpromised += most_pages(row)

    def table(self, rows: Sequence[Row[Request]], more: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pages that hold each row's tokens and `more`; the row of each page; and its first position."""
        for row in rows:
            while len(self.pages[row]) * PAGE < row.length + more:
                self.pages[row].append(self._free.pop())
        owners = np.repeat(np.arange(len(rows)), [len(self.pages[row]) for row in rows])
        starts = (np.arange(len(owners)) - np.searchsorted(owners, owners)) * PAGE
        return np.array([page for row in rows for page in self.pages[row]]), owners, starts

    def fill(self, layer: int, pages: Tensor, key: Tensor, value: Tensor) -> None:
        """Writes whole pages, from [pages, PAGE, heads, size]."""
        key, value = key.to(dtype=self.key_dtype).permute(0, 2, 3, 1), value.transpose(1, 2)
        if layer not in self.layers:
            self.layers[layer] = (
                zeros((self.size + 1, *key.shape[1:]), key),
                zeros((self.size + 1, *value.shape[1:]), value),
            )
        keys, values = self.layers[layer]
        keys[pages], values[pages] = key, value

    def append(self, layer: int, pages: Tensor, cells: Tensor, key: Tensor, value: Tensor) -> None:
        """Writes one token of each row, from [rows, heads, size]."""
        keys, values = self.layers[layer]
        torch.index_put_(keys.permute(0, 3, 1, 2), (pages, cells), key.to(keys.dtype))
        torch.index_put_(values.transpose(1, 2), (pages, cells), value)
