import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from harness.config.models import ModelSpec
from harness.errors import SteerboardError
from harness.methods.base import method
from harness.model.capture import capture
from harness.model.edits import edited
from harness.model.loading import load_model
from harness.records import Concept, Example, Item
from harness.steering import Clamp, Edit, Site, Steering, combined

EXAMPLES = (Example("Waves", 1), Example("Salt water and sand. " * 8, 1, "Go."), Example("A dry hill.", 0))
SEA = Concept("the sea", examples=EXAMPLES)
TOKENS = [5, 60, 700, 80, 9, 100]


@pytest.fixture(scope="module")
def model(tiny_folder):
    return load_model(ModelSpec(name=str(tiny_folder), dtype="float32", device="cpu"))


def steering_of(model, name="diffmean", concept=SEA, **options):
    part = method.find(name)(**options)
    return part.steer(model, concept, part.fit(model, concept))


def states(model, edits, layer):
    with edited(model.blocks, [edits], [4]):
        [(_, found)] = capture(model.module, [TOKENS], [(layer, "")])
    return found[layer, ""]


def test_diffmean_is_the_formula_on_unpadded_answer_tokens(model):
    def alone(example):
        prompt, text = model.encode(example)
        hidden = model.module(torch.tensor([prompt + text]), output_hidden_states=True).hidden_states
        return hidden[2][0, len(prompt) :]

    gap = torch.cat([alone(EXAMPLES[0]), alone(EXAMPLES[1])]).mean(0) - alone(EXAMPLES[2]).mean(0)
    [edit] = steering_of(model, layer=1).edits
    torch.testing.assert_close(edit.change.vectors[0], gap / gap.norm(), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(("layer", "index"), [(0, 0), (2, 2), (3, 3), (-1, 3)])
def test_the_named_layer_moves_by_exactly_the_strength(model, layer, index):
    edits = steering_of(model, layer=layer, strength=7, unit="absolute").edits
    shift = states(model, edits, index) - states(model, (), index)
    torch.testing.assert_close(shift, 7 * edits[0].change.vectors.expand(6, -1), atol=1e-4, rtol=1e-4)
    assert index == 0 or torch.equal(states(model, edits, index - 1), states(model, (), index - 1))


def test_units(model):
    def absolute(unit, concept=SEA):
        return steering_of(model, concept=concept, layer=2, strength=0.5, unit=unit).settings[
            "absolute_strength"
        ]

    vector = steering_of(model, layer=2).edits[0].change.vectors[0]
    peak = (torch.cat(model.activations(EXAMPLES, 2)) @ vector).max().item()
    assert absolute("norm") == pytest.approx(model.norms[2] / 2)
    assert model.norms[2] == pytest.approx(states(model, (), 2)[1:].norm(dim=-1).median().item(), rel=0.35)
    assert (absolute("absolute"), absolute("layer_index")) == (0.5, 1.0)
    assert absolute("max_activation") == pytest.approx(peak / 2)
    assert absolute("absolute", replace(SEA, goal="suppress")) == -0.5


@pytest.mark.parametrize(
    ("options", "moved"),
    [
        ({}, [0, 1, 2, 3, 4, 5]),
        ({"positions": "prompt"}, [0, 1, 2, 3]),
        ({"positions": "answer"}, [4, 5]),
        ({"positions": {"every": 2}}, [0, 2, 4]),
        ({"mode": "clamp"}, [1, 2, 3, 4, 5]),
        ({"mode": "clamp", "first_token": True}, [0, 1, 2, 3, 4, 5]),
    ],
)
def test_positions(model, options, moved):
    edits = steering_of(model, layer=1, **options).edits
    assert (states(model, edits, 1) != states(model, (), 1)).any(-1).nonzero().flatten().tolist() == moved


@pytest.mark.parametrize(("options", "moved"), [({}, False), ({"first_token": True}, True)])
def test_a_plugins_own_change_leaves_the_first_token_alone(model, options, moved):
    class Doubling(method.find("diffmean")):
        def change(self, weights, rows):
            return lambda hidden, site: 2 * hidden

    part = Doubling(layer=1, **options)
    edits = part.steer(model, SEA, part.fit(model, SEA)).edits
    assert (states(model, edits, 1) != states(model, (), 1)).any(-1).tolist() == [moved] + [True] * 5


@given(st.integers(0, 99), st.lists(st.floats(-50, 50), min_size=1, max_size=4))
def test_every_combined_clamp_reaches_its_target(seed, targets):
    stream = torch.Generator().manual_seed(seed)
    vectors = torch.nn.functional.normalize(torch.randn(len(targets), 8, generator=stream) + 0.5)
    parts = [Steering(edits=(Edit(0, Clamp(v[None]), (a,)),)) for v, a in zip(vectors, targets, strict=True)]
    [edit] = combined(parts).edits
    strength = torch.tensor([edit.strength] * 3)
    after = edit.change(torch.randn(3, 8, generator=stream), Site(None, None, strength))
    torch.testing.assert_close(after @ vectors.T, strength, atol=1e-2, rtol=1e-3)


@pytest.mark.parametrize("name", ["v.npy", "v.pt", "V.SAFETENSORS"])
def test_vector_files(model, tmp_path, name):
    vector, file = torch.arange(32.0), tmp_path / name
    writers = {".npy": lambda: np.save(file, vector.numpy()), ".pt": lambda: torch.save(vector[None], file)}
    writers.get(file.suffix, lambda: save_file({"any": vector}, file))()
    [edit] = steering_of(model, "vector", file=file).edits
    torch.testing.assert_close(edit.change.vectors[0], vector / vector.norm())


@pytest.mark.parametrize(("vector", "words"), [(np.ones(31), "width is 32"), (np.zeros(32), "no direction")])
def test_unusable_vectors(model, tmp_path, vector, words):
    np.save(tmp_path / "v.npy", vector)
    with pytest.raises(SteerboardError, match=words):
        steering_of(model, "vector", file=tmp_path / "v.npy")


def test_a_pickle_never_runs(model, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "v.pt").write_bytes(pickle.dumps(Touch(), protocol=2))
    with pytest.raises(SteerboardError):
        steering_of(model, "vector", file=tmp_path / "v.pt")
    assert not (tmp_path / "ran").exists()


def test_templates_are_sandboxed_and_names_stay_text(model):
    assert (
        steering_of(model, "prompt", Concept("{{ 7 * 7 }}"), template="On {{ concept }}").system
        == "On {{ 7 * 7 }}"
    )
    with pytest.raises(SteerboardError, match="unsafe"):
        steering_of(model, "prompt", template="{{ concept.__class__.__mro__ }}")


def test_a_prompt_is_never_cut(model):
    with pytest.raises(SteerboardError, match="context holds 1,024"):
        model.prompt(Item("word " * 990), room=50)


def test_every_stop_token_counts(model, monkeypatch):
    monkeypatch.setattr(model.module.generation_config, "eos_token_id", [7, 8])
    assert type(model)(model.module, model.chat).stop_tokens == {2, 7, 8}
