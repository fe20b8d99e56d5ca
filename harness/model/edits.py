"""Applies edits to hidden states. Generation, scoring and training all steer through here."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from operator import mul
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from harness.errors import SteerboardError
from harness.model.blocks import Place, find_part, hooked
from harness.model.devices import sent
from harness.model.memories import Recall, Remembered, call
from harness.steering import Edit, Memory, Positions, Site


class EditError(SteerboardError):
    """An edit of the row at `row` failed."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


class _Group(NamedTuple):
    """Edits that one call of `change` serves."""

    change: Callable[..., Tensor]
    positions: Positions
    recall: Recall | None
    member: np.ndarray  # [rows], bool
    strength: np.ndarray  # [rows, k]


class Editor:
    """The edits of a batch of rows, ready to apply to their tokens. A token at a position below 0 is padding.

    `remembered` carries each row's memories over from an earlier editor.
    """

    def __init__(
        self,
        blocks: nn.ModuleList,
        edits_per_row: Sequence[Sequence[Edit]],
        prompt_lengths: Sequence[int],
        remembered: Sequence[Remembered] | None = None,
    ) -> None:
        self.prompt_lengths = np.array([int(length) for length in prompt_lengths])
        self.remembered = remembered or [{} for _ in edits_per_row]
        # A model may be spread over several devices. Its edits' tensors are all on the first.
        self.device = next((weight.device for weight in blocks.parameters() if not weight.is_meta), None)
        # A row's nth edit at a place goes into that place's nth turn, which keeps each row's order.
        self.turns: dict[Place, dict[int, dict[object, _Group]]] = defaultdict(lambda: defaultdict(dict))
        self.recalls: dict[Place, dict[Memory, Recall]] = defaultdict(dict)
        count, checked = len(edits_per_row), {}
        for row, edits in enumerate(edits_per_row):
            turns: Counter[Place] = Counter()
            for edit in edits:
                if (edit.layer, edit.module) not in checked:
                    checked[edit.layer, edit.module] = _place(blocks, edit.layer, edit.module, row)
                place = checked[edit.layer, edit.module]
                turn = self.turns[place][turns[place]]
                turns[place] += 1
                recall = self._recall(blocks, edit.memory, place, row) if edit.memory else None
                change = edit.change if isinstance(edit.change, Hashable) else id(edit.change)
                key = (change, edit.positions, recall, len(edit.strength))
                if key not in turn:
                    strength = np.zeros((count, len(edit.strength)), np.float32)
                    turn[key] = _Group(edit.change, edit.positions, recall, np.zeros(count, bool), strength)
                turn[key].member[row], turn[key].strength[row] = True, edit.strength

    @property
    def places(self) -> list[Place]:
        """Where states are changed or read."""
        return list(dict.fromkeys([*self.turns, *self.recalls]))

    def apply(self, place: Place, rows: np.ndarray, positions: np.ndarray, hidden: Tensor) -> Tensor:
        """Reads and changes states [..., width], whose tokens lie at these rows and positions."""
        self.read(place, rows, positions, hidden)
        return self.change(place, rows, positions, hidden)

    def read(self, place: Place, rows: np.ndarray, positions: np.ndarray, hidden: Tensor) -> None:
        """Brings the memories up to date. It needs every token of the pass, in order."""
        for recall in self.recalls.get(place, {}).values():
            chosen = np.flatnonzero(recall.member[rows] & (positions >= 0))
            if len(chosen):
                states = hidden.reshape(len(rows), -1)[sent(chosen, hidden.device)]
                with _blamed(f"The memory at layer {place[0]}", int(rows[chosen[0]])):
                    recall.read(rows[chosen], positions[chosen], states.to(self.device, torch.float32))

    def change(self, place: Place, rows: np.ndarray, positions: np.ndarray, hidden: Tensor) -> Tensor:
        """Edits any selection of the tokens that were read."""
        selections = list(self._selections(place, rows, positions))
        if not selections:
            return hidden
        if len(rows) not in accumulate(hidden.shape, mul):
            message = f"The module '{place[1]}' cannot be edited: it does not give one state for each token."
            raise EditError(message, int(rows[selections[0][1][0]]))
        states = hidden.reshape(len(rows), -1).to(self.device, torch.float32, copy=True)
        on_device = partial(sent, device=states.device)
        for group, chosen, in_prompt in selections:
            index = on_device(chosen)
            site = Site(*map(on_device, (positions[chosen], in_prompt, group.strength[rows[chosen]])))
            memory = [group.recall.at(rows[chosen], positions[chosen])] if group.recall else []
            with _blamed(f"The edit at layer {place[0]}", int(rows[chosen[0]])):
                states.index_copy_(0, index, call(group.change, states.index_select(0, index), site, *memory))
        return states.to(hidden.device, hidden.dtype).view(hidden.shape)

    def marks(self, places: Iterable[Place], rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """A number for each token. Equal states at one position with equal marks are edited alike."""
        marks = np.zeros(len(rows), np.int64)
        for place in places:
            for group, chosen, in_prompt in self._selections(place, rows, positions):
                strengths = _kinds(group.strength)
                kinds = (marks[chosen] * len(strengths) + strengths[rows[chosen]]) * 2 + in_prompt
                if group.recall:
                    values = group.recall.at(rows[chosen], positions[chosen])
                    kinds = kinds * len(chosen) + _kinds(values.cpu().numpy())
                marks[chosen] = marks.max() + 1 + np.unique(kinds, return_inverse=True)[1]
        return marks

    def _recall(self, blocks: nn.ModuleList, memory: Memory, edited: Place, row: int) -> Recall:
        place = _place(blocks, memory.layer, "", row)
        if place[0] >= edited[0] and place != edited:
            message = (
                f"The edit at layer {edited[0]} comes before its memory, the output of layer {place[0]}."
            )
            raise EditError(message, row)
        if memory not in self.recalls[place]:
            self.recalls[place][memory] = Recall(memory, self.prompt_lengths, self.remembered)
        self.recalls[place][memory].member[row] = True
        return self.recalls[place][memory]

    def _selections(
        self, place: Place, rows: np.ndarray, positions: np.ndarray
    ) -> Iterator[tuple[_Group, np.ndarray, np.ndarray]]:
        lengths = self.prompt_lengths[rows]
        for turn in self.turns.get(place, {}).values():
            for group in turn.values():
                is_selected = group.positions.select(positions, lengths) & (positions >= 0)
                chosen = np.flatnonzero(group.member[rows] & is_selected)
                if len(chosen):
                    yield group, chosen, positions[chosen] < lengths[chosen]


def _kinds(table: np.ndarray) -> np.ndarray:
    """A number for each line of the table, which equal lines share."""
    return np.unique(table, axis=0, return_inverse=True)[1].ravel()


@contextmanager
def _blamed(what: str, row: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise EditError(f"{what} raised {type(error).__name__}: {error}", row) from error


def _place(blocks: nn.ModuleList, layer: int, module: str, row: int) -> Place:
    if not -len(blocks) <= layer < len(blocks):
        raise EditError(f"There is no layer {layer}: the model has layers 0 to {len(blocks) - 1}.", row)
    place = (layer % len(blocks), module)
    try:
        find_part(blocks, place)
    except SteerboardError as error:
        raise EditError(str(error), row) from None
    return place


@contextmanager
def edited(
    blocks: nn.ModuleList, edits_per_row: Sequence[Sequence[Edit]], prompt_lengths: Sequence[int]
) -> Iterator[None]:
    """Steers ordinary forward passes over right-padded rows with no cache. Gradients flow through."""
    editor = Editor(blocks, edits_per_row, prompt_lengths)

    def steer(place: Place, hidden: Tensor) -> Tensor:
        tokens = hidden.shape[:-1].numel()
        rows, positions = np.divmod(np.arange(tokens), tokens // len(edits_per_row))
        return editor.apply(place, rows, positions, hidden)

    with hooked(blocks, {place: partial(steer, place) for place in editor.places}):
        yield
