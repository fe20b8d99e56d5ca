"""The pass over tokens that are already known. Rows share each state until an edit sets them apart."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from harness.engine.attention import Rule, UnsupportedError, unplanned_attention
from harness.engine.cache import PAGE, Cache
from harness.engine.packed import Block, Mixer, PackedModel, take
from harness.engine.rows import Row, blaming, editor_for
from harness.engine.trie import Slice, Trie
from harness.model.blocks import Place
from harness.model.devices import sent

PREFILL_TOKENS = 32768  # in one pass, before sharing
LONG_ROW_QUERIES = 256  # that attend at a time, where a long row needs a mask


class Prefill:
    """Runs `rows`, best sorted by length. Given a cache, it writes their keys and values there."""

    def __init__(self, model: PackedModel, rows: Sequence[Row], cache: Cache | None = None) -> None:
        self.model, self.rows, self.cache = model, rows, cache
        self.editor = editor_for(model.blocks, rows)
        lengths = [row.length for row in rows]
        self.bounds = np.cumsum([0, *lengths])
        self.tokens = np.array([token for row in rows for token in (*row.job.prompt, *row.answer)])
        self.owners = np.repeat(np.arange(len(rows)), lengths)
        self.positions = np.arange(len(self.tokens)) - self.bounds[self.owners]
        symbols = self.tokens.copy()
        if cache and model.mixers:  # a recurrent state is known only at the end of a run
            symbols[self.bounds[1:] - 1] = -1 - symbols[self.bounds[1:] - 1]
        self.trie = Trie(symbols.tolist(), self.bounds, model.device)
        model.open(self.editor.places)
        # What the current layer has found so far, for every node.
        self._keys_values: list[Tensor] = []
        self._mixer_inputs = torch.empty(0)
        # For the layers whose keys are used again: each token's node, and the nodes' keys and values.
        self._stored: dict[int, tuple[np.ndarray, list[Tensor]]] = {}
        self._passing = (self.owners, self.positions)  # of the tokens in the module that is running
        self._attended = 0

    def run(self, wanted: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """The distinct final states of the `wanted` tokens, and which of them each token has."""
        inputs = sent(np.stack([self.tokens, self.positions]), self.model.device)
        with blaming(self.rows), unplanned_attention():
            states = self.model.states(self, inputs)
        nodes, which = np.unique(self.trie.node[wanted], return_inverse=True)
        return take(states, torch.as_tensor(nodes)), which

    def through(self, layer: int, block: Block, hidden: Tensor) -> Tensor:
        if layer == 0:
            hidden = take(hidden, torch.as_tensor(self.trie.token))
        if parts := [place for place in self.editor.places if place[0] == layer and place[1]]:
            hidden = self._split(parts, hidden)
        self._keys_values, self._attended = [], 0
        is_reusing = layer in self.model.key_sources
        if is_reusing:
            nodes, stored = self._stored[self.model.key_sources[layer]]
            self._keys_values = [take(known, torch.as_tensor(nodes[self.trie.token])) for known in stored]
        for part in self.trie.slices:
            self._slice: Slice = part
            tokens = self.trie.token[part.nodes]
            self._passing = (self.owners[tokens], self.positions[tokens])
            hidden[part.nodes] = block(hidden[part.nodes], partial(self._attend, is_reusing), part.tokens)
        if self._attended != len(self.trie.slices) and (self._attended or not self.model.mixers):
            raise UnsupportedError(f"block {layer} does not attend exactly once")
        if layer in self.model.key_sources.values():
            self._stored[layer] = (self.trie.node, self._keys_values)
        if self.cache and self._keys_values and not is_reusing:
            self._fill(self.cache, layer)
        return self._edit((layer, ""), hidden)

    def mix(self, layer: int, mixer: Mixer, hidden: Tensor) -> Tensor:
        """Runs each of the slice's rows from its first token, padded on the left."""
        nodes, (start, first, end) = self._slice.nodes, self._slice.runs
        if nodes.start == 0:
            self._mixer_inputs = hidden.new_empty(len(self.trie.token), hidden.shape[1])
        self._mixer_inputs[nodes] = hidden
        padded = end + np.arange(-(end - start).max(), 0)
        tokens = np.maximum(padded, start)
        packed, self._passing = self._passing, (self.owners[tokens].ravel(), (padded - start).ravel())
        states = DynamicCache(config=self.model.module.config) if self.cache else None
        inputs = take(self._mixer_inputs, torch.as_tensor(self.trie.node[tokens]))
        output = mixer(inputs, cache=states, attention_mask=sent(padded >= start, hidden.device))
        self._passing = packed
        if self.cache:
            last = self.trie.node[self.bounds[1:] - 1]
            ending = np.flatnonzero((nodes.start <= last) & (last < nodes.stop))
            which = np.searchsorted(self.trie.node[end[:, 0] - 1], last[ending])
            self.cache.recurrent.fill(layer, [self.rows[number] for number in ending.tolist()], states, which)
        return take(output.flatten(0, 1), torch.as_tensor(np.flatnonzero(padded >= first)))

    def edit_part(self, place: Place, hidden: Tensor) -> Tensor:
        return self.editor.change(place, *self._passing, hidden)

    def _attend(self, is_reusing: bool, rule: Rule, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        self._attended += 1
        part = self._slice
        if not self._keys_values:
            self._keys_values = [x.new_empty(len(self.trie.token), *x.shape[1:]) for x in (key, value)]
        if not is_reusing:
            for known, new in zip(self._keys_values, (key, value), strict=True):
                known[part.nodes] = new
        keys, values = (take(known, part.keys).transpose(1, 2) for known in self._keys_values)
        queries = take(query, part.queries).transpose(1, 2)
        if len(query) > self.trie.max_tokens:
            output = rule.attend_long(queries, keys, values, LONG_ROW_QUERIES)
        else:
            output = rule.attend(queries, keys, values, part.query_positions.to(query.device))
        return take(output.transpose(1, 2).flatten(0, 1), part.real)

    def _fill(self, cache: Cache, layer: int) -> None:
        pages, owners, starts = cache.table(self.rows)
        tokens = (self.bounds[owners] + starts)[:, None] + np.arange(PAGE)
        nodes = torch.as_tensor(self.trie.node[np.minimum(tokens, self.bounds[owners + 1, None] - 1)])
        key, value = (take(known, nodes) for known in self._keys_values)
        cache.fill(layer, sent(pages, key.device), key, value)

    def _edit(self, place: Place, hidden: Tensor) -> Tensor:
        if place in self.editor.recalls:
            every_token = take(hidden, torch.as_tensor(self.trie.node))
            self.editor.read(place, self.owners, self.positions, every_token)
        if place not in self.editor.turns:
            return hidden
        hidden = self._split([place], hidden)
        tokens = self.trie.token
        return self.editor.change(place, self.owners[tokens], self.positions[tokens], hidden)

    def _split(self, places: list[Place], hidden: Tensor) -> Tensor:
        """Splits the nodes whose tokens are edited differently at these places."""
        shared, marks = self.trie.node, self.editor.marks(places, self.owners, self.positions)
        self.trie = Trie((marks * len(shared) + shared).tolist(), self.bounds, self.model.device)
        return take(hidden, torch.as_tensor(shared[self.trie.token]))
