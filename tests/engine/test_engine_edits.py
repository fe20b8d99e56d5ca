"""`edited`, which steers ordinary forward passes."""

import pytest
import torch
from engine_reference import POSITIONS, by_site, direction, plain_hooks, small

from harness.errors import SteerboardError
from harness.model.blocks import find_blocks, hooked
from harness.model.capture import capture
from harness.model.edits import edited
from harness.steering import Add, Clamp, Edit

IDS = torch.arange(5, 23).view(3, 6)


@torch.no_grad()
def outputs(module, edits_per_row):
    blocks, seen = find_blocks(module), {}
    keep = {layer: lambda hidden, layer=layer: seen.setdefault(layer, hidden) for layer in range(4)}
    with edited(blocks, edits_per_row, [4] * 3), hooked(blocks, keep):
        module(IDS)
    return seen


@pytest.mark.parametrize("architecture", ["llama", "bloom"])  # blocks that return tensors, and tuples
@pytest.mark.parametrize("layer", [0, 2, 3, -1])
def test_a_layer_moves_by_exactly_its_edit_in_every_row(architecture, layer):
    module, vector = small(architecture), direction(0)
    before = outputs(module, [()] * 3)
    after = outputs(module, [(Edit(layer, Add(vector), (strength,)),) for strength in (1.0, 2.0, -3.0)])
    assert all(torch.equal(before[below], after[below]) for below in range(layer % 4))
    shift = torch.tensor([1.0, 2.0, -3.0])[:, None, None] * vector
    torch.testing.assert_close(after[layer % 4], before[layer % 4] + shift)


def test_one_layer_too_many_is_an_error():
    with pytest.raises(SteerboardError, match="layers 0 to 3"):
        outputs(small(), [(Edit(4, Add(direction(0))),)] * 3)


@pytest.mark.parametrize("positions", POSITIONS)
def test_each_row_gets_its_own_edits_in_its_own_order(positions):
    module = small()
    add, clamp = Edit(1, Add(direction(0)), (5.0,), positions), Edit(1, Clamp(direction(0)), (-4.0,))
    steerings, lengths = (
        [(add, clamp), (clamp, add), (Edit(2, by_site, (9.0,), positions, "mlp"),)],
        [1, 5, 3],
    )
    with edited(find_blocks(module), steerings, lengths):
        together = module(IDS).logits
    for row in range(3):
        with plain_hooks(module, steerings[row], lengths[row]), torch.no_grad():
            torch.testing.assert_close(together[row], module(IDS[[row]]).logits[0], atol=1e-4, rtol=0)


def test_gradients_reach_a_change():
    module, shift = small().double(), torch.zeros(32, requires_grad=True)
    steering = (Edit(1, lambda hidden, _: hidden + shift), Edit(1, Clamp(direction(1))))

    def loss():
        with edited(find_blocks(module), [steering, (), steering], [2, 2, 2]):
            return module(IDS).logits.square().mean()

    loss().backward()
    before, slope = loss().item(), shift.grad.norm().item()
    shift.data += 0.01 * shift.grad / slope
    assert (loss().item() - before) / 0.01 == pytest.approx(slope, rel=0.05)


def test_a_large_float16_state_is_edited_in_float32():
    block, vector = torch.nn.Identity(), direction(0)
    state = 12_000 * direction(1)[None]
    with edited(torch.nn.ModuleList([block]), [(Edit(0, lambda x, _: x * (x @ vector.T) / x.norm()),)], [1]):
        torch.testing.assert_close(block(state.half()).float(), block(state), rtol=0.01, atol=1)


def test_only_its_own_hooks_are_removed_after_an_exception():
    module = small()
    block = find_blocks(module)[1]
    own = block.register_forward_hook(lambda *_: None)
    with (
        pytest.raises(SteerboardError),
        edited(find_blocks(module), [(Edit(1, lambda *_: 1 / 0),)] * 3, [1] * 3),
    ):
        module(IDS)
    assert list(block._forward_hooks) == [own.id]


@pytest.mark.parametrize(
    ("architecture", "path"),
    [("llama", "self_attn.o_proj"), ("gpt2", "attn.c_proj"), ("bloom", "self_attention.dense")],
)
def test_heads_are_the_input_of_the_attentions_output_projection(architecture, path):
    module, seen = small(architecture), []
    blocks, place = find_blocks(module), (1, "heads")
    blocks[1].get_submodule(path).register_forward_hook(lambda _, inputs, __: seen.append(inputs[0][0]))
    [(_, captured)] = capture(module, [IDS[0].tolist()], [place])
    with edited(blocks, [(Edit(1, Add(direction(0)), (3.0,), module="heads"),)], [6]):
        module(IDS[:1])
    torch.testing.assert_close(seen[0], captured[place] + 3 * direction(0))
