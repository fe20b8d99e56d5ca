"""Applies edits to hidden states. Generation, scoring and training all steer through here."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from harness.errors import SteerboardError
from harness.model.blocks import Place, find_part, hooked
from harness.model.devices import sent
from harness.steering import Change, Edit, Positions, Site


class EditError(SteerboardError):
    """An edit of the row at `row` failed."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


class _Group(NamedTuple):
    """Edits that one call of `change` serves."""

    change: Change
    positions: Positions
    member: np.ndarray  # [rows], bool
    strength: np.ndarray  # [rows, k]


class Editor:
    """The edits of a batch of rows, ready to apply to any selection of their tokens."""

    def __init__(
        self, blocks: nn.ModuleList, edits_per_row: Sequence[Sequence[Edit]], prompt_lengths: Sequence[int]
    ) -> None:
        self.prompt_lengths = np.array([int(length) for length in prompt_lengths])
        # A model may be spread over several devices. Its edits' tensors are all on the first.
        self.device = next((weight.device for weight in blocks.parameters() if not weight.is_meta), None)
        # A row's nth edit at a place goes into that place's nth turn, which keeps each row's order.
        self.turns: dict[Place, dict[int, dict[object, _Group]]] = defaultdict(lambda: defaultdict(dict))
        count = len(edits_per_row)
        for row, edits in enumerate(edits_per_row):
            places = [_place(blocks, edit, row) for edit in edits]
            for number, (edit, place) in enumerate(zip(edits, places, strict=True)):
                turn = self.turns[place][places[:number].count(place)]
                change = edit.change if isinstance(edit.change, Hashable) else id(edit.change)
                key = (change, edit.positions, len(edit.strength))
                if key not in turn:
                    strength = np.zeros((count, len(edit.strength)), np.float32)
                    turn[key] = _Group(edit.change, edit.positions, np.zeros(count, bool), strength)
                turn[key].member[row], turn[key].strength[row] = True, edit.strength

    @property
    def places(self) -> list[Place]:
        return list(self.turns)

    def apply(self, place: Place, rows: np.ndarray, positions: np.ndarray, hidden: Tensor) -> Tensor:
        """Edits states [..., width], whose tokens lie at these rows and positions."""
        if place not in self.turns:
            return hidden
        states = hidden.reshape(len(rows), -1).to(self.device, torch.float32, copy=True)
        on_device = partial(sent, device=states.device)
        for group, chosen, in_prompt in self._selections(place, rows, positions):
            index = on_device(chosen)
            site = Site(*map(on_device, (positions[chosen], in_prompt, group.strength[rows[chosen]])))
            try:
                states.index_copy_(0, index, _call(group.change, states.index_select(0, index), site))
            except Exception as error:
                message = f"The edit at layer {place[0]} raised {type(error).__name__}: {error}"
                raise EditError(message, int(rows[chosen[0]])) from error
        return states.to(hidden.device, hidden.dtype).view(hidden.shape)

    def marks(self, place: Place, rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """A number for each token. Equal states at one position with equal marks are edited alike."""
        marks = np.zeros(len(rows), np.int64)
        for group, chosen, in_prompt in self._selections(place, rows, positions):
            strengths = np.unique(group.strength, axis=0, return_inverse=True)[1].ravel()
            kinds = (marks[chosen] * len(strengths) + strengths[rows[chosen]]) * 2 + in_prompt
            marks[chosen] = marks.max() + 1 + np.unique(kinds, return_inverse=True)[1]
        return marks

    def _selections(
        self, place: Place, rows: np.ndarray, positions: np.ndarray
    ) -> Iterator[tuple[_Group, np.ndarray, np.ndarray]]:
        lengths = self.prompt_lengths[rows]
        for turn in self.turns[place].values():
            for group in turn.values():
                chosen = np.flatnonzero(group.member[rows] & group.positions.select(positions, lengths))
                if len(chosen):
                    yield group, chosen, positions[chosen] < lengths[chosen]


def _call(change: Change, states: Tensor, site: Site) -> Tensor:
    """Outside inference mode, since what a change caches while generating may later be trained through."""
    with_gradients = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(with_gradients):
        return change(states.clone() if states.is_inference() else states, site).float()


def _place(blocks: nn.ModuleList, edit: Edit, row: int) -> Place:
    if not -len(blocks) <= edit.layer < len(blocks):
        raise EditError(f"There is no layer {edit.layer}: the model has layers 0 to {len(blocks) - 1}.", row)
    place = (edit.layer % len(blocks), edit.module)
    if edit.module:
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
