import json
import pickle
import shutil
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import torch
from checkpoints import PATHS, activations, random_sae, save_sae
from huggingface_hub.utils import filter_repo_objects
from safetensors.torch import load_file
from tiny import tiny_module
from torch.nn.functional import normalize
from torch.testing import assert_close

from harness.errors import SteerboardError
from harness.methods.sae import autoencoder, checkpoint, tensors
from harness.methods.sae.checkpoint import read_checkpoint
from harness.methods.sae.loading import load_sae
from harness.methods.sae.source import SaeSource
from harness.model.model import Model

FIXTURES = Path(__file__).parent / "fixtures"
SAVED = sorted(str(file.parent.relative_to(FIXTURES)) for file in FIXTURES.rglob("expected.safetensors"))
X = 2 * torch.randn(9, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture(params=["whole", "in slices"])
def reading(request, monkeypatch):
    if request.param == "in slices":
        monkeypatch.setattr(tensors, "SMALL", 0)
        monkeypatch.setattr(autoencoder, "SLICE", 70)


def saved(root, layout, **changes):
    return Path(save_sae(root, layout, **changes).format(layer=1))


def every_activation(sae, x):
    return torch.cat(list(sae.slices(x)), dim=1)


@pytest.mark.parametrize("layout", PATHS)
def test_each_layout_matches_its_formula(tmp_path, reading, layout):
    sae, hook = read_checkpoint(str(saved(tmp_path, layout)))
    expected = activations(layout, X)
    assert hook == (1, "") and 0 < (expected > 0).float().mean() < 0.8
    assert_close(every_activation(sae, X), expected)
    assert_close(sae.encode(X, [63, 0, 17]), expected[:, [63, 0, 17]])
    assert_close(sae.vectors([63, 5]), random_sae(1)[1][[63, 5]])


def test_llama_scope_divides_its_output_by_the_input_scale(tmp_path):
    sae, _ = read_checkpoint(str(saved(tmp_path, "llama_scope")))
    assert_close(sae.lengths(X, range(64)), activations("llama_scope", X) * random_sae(1)[1].norm(dim=1) / 3)


@pytest.mark.parametrize("name", SAVED)
def test_agrees_with_the_library_that_saved_it(reading, name):
    sae, hook = read_checkpoint(str(FIXTURES / name))
    expected, features = load_file(FIXTURES / name / "expected.safetensors"), range(sae.size)
    assert hook == (1, "") and len(SAVED) == 8
    assert_close(every_activation(sae, expected["x"]), expected["activations"])
    decoded = sae.lengths(expected["x"], features) @ normalize(sae.vectors(features))
    assert_close(decoded, expected["decoded"], atol=1e-3, rtol=1e-4)


def test_top_k_ignores_its_threshold(tmp_path):
    sae, _ = read_checkpoint(str(saved(tmp_path, "dictionary_learning", dict_class="AutoEncoderTopK")))
    assert_close(every_activation(sae, X), activations("sparsify", X))


def test_saelens_before_version_6(tmp_path):
    old = {"hook_point": "blocks.3.hook_resid_pre", "activation_fn_str": "topk", "metadata": None}
    folder = saved(tmp_path, "saelens", architecture="standard", activation_fn_kwargs={"k": 4}, **old)
    sae, hook = read_checkpoint(str(folder))
    assert hook == (2, "")
    assert_close(every_activation(sae, X), activations("sparsify", X))


def test_transposed_views_and_half_precision(tmp_path, reading):
    file = saved(tmp_path, "dictionary_learning") / "ae.pt"
    state = torch.load(file)
    both = torch.stack([state["encoder.weight"].T, state["decoder.weight"]]).bfloat16()
    torch.save(state | {"encoder.weight": both[0].T, "decoder.weight": both[1]}, file)
    sae, _ = read_checkpoint(str(file))
    assert_close(sae.encoder[3:9], both[0].T[3:9])
    assert_close(sae.vectors([7]), both[1].T[7:8].float())


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_in_column_order(tmp_path, reading, save):
    file = saved(tmp_path, "gemma_scope") / "params.npz"
    save(file, **{name: np.asfortranarray(array) for name, array in dict(np.load(file)).items()})
    assert_close(every_activation(read_checkpoint(str(file))[0], X), activations("gemma_scope", X))


@pytest.mark.parametrize(
    ("layout", "changes", "message"),
    [
        ("saelens", {"normalize_activations": "expected_average_only_in"}, "normalize_activations is"),
        ("saelens", {"architecture": "gated"}, "architecture is 'gated'"),
        ("saelens", {"metadata": {"hook_name": "blocks.1.hook_mlp_out"}}, "Set `module: mlp`"),
        ("saelens", {"metadata": {"hook_name": "blocks.1.hook_resid_pre"}}, "Set `layer: 0`"),
        ("sparsify", {"transcode": True}, "transcoder"),
        ("dictionary_learning", {"dict_class": "GatedAutoEncoder"}, "dict_class is"),
        ("dictionary_learning", {"submodule_name": "mlp_out_layer_1"}, "Set `module: mlp`"),
        ("sparsify", {"skip_connection": True}, "skip connection"),
        ("saelens", {"model_name": "gpt2-small"}, "whether it was trained on centred states"),
        ("gemma_scope_2", {"hf_hook_point_out": "model.layers.1.mlp.output"}, "transcoder"),
        ("llama_scope", {"hook_point_out": "blocks.1.hook_mlp_out"}, "transcoder"),
        ("gemma_scope_2", {"hf_hook_point_in": "model.layers.1.self_attn.o_proj.input"}, "self_attn"),
        ("goodfire", {"width": 16}, "width 16, and this one has width 32"),
    ],
)
def test_refuses_what_it_would_misread(tmp_path, sae_model, tower, layout, changes, message):
    with pytest.raises(SteerboardError, match=message):
        load_sae(SaeSource(path=save_sae(tmp_path, layout, **changes)), sae_model, tower, 1)


@pytest.mark.parametrize("layout", PATHS)
def test_refuses_another_layers_checkpoint(tmp_path, sae_model, tower, layout):
    with pytest.raises(SteerboardError, match="output of layer 1, not on the output of layer 2"):
        load_sae(SaeSource(path=str(saved(tmp_path, layout))), sae_model, tower, 2)


def test_a_sparsify_folder_names_its_module(tmp_path, sae_model, tower):
    source = SaeSource(path=str(saved(tmp_path, "sparsify").rename(tmp_path / "layers.1.mlp")))
    assert load_sae(source, sae_model, tower, 1, "mlp").size == 64
    with pytest.raises(SteerboardError, match="'mlp' of layer 1"):
        load_sae(source, sae_model, tower, 1)


@pytest.mark.parametrize("layout", PATHS)
def test_a_cut_off_download_is_explained(tmp_path, layout):
    file = checkpoint.locate(str(saved(tmp_path, layout))).weights
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(SteerboardError, match="cannot read"):
        read_checkpoint(str(file))


def test_missing_pieces_are_named(tmp_path):
    folder = saved(tmp_path, "dictionary_learning")
    (folder / "config.json").write_text(json.dumps({}))
    with pytest.raises(SteerboardError, match="lacks 'trainer'"):
        read_checkpoint(str(folder))
    (folder / "config.json").unlink()
    with pytest.raises(SteerboardError, match=r"needs its config\.json"):
        read_checkpoint(str(folder))
    with pytest.raises(SteerboardError, match="is no SAE checkpoint"):
        read_checkpoint(str(tmp_path))


def test_a_pickle_runs_no_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"encoder_linear.weight": Payload()}, tmp_path / "sae.pt", pickle_module=pickle)
    with pytest.raises(SteerboardError, match="more than plain tensors"):
        read_checkpoint(str(tmp_path / "sae.pt"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("by_file", [False, True])
@pytest.mark.parametrize("layout", PATHS)
def test_the_hub_gives_one_checkpoint_alone(tmp_path, monkeypatch, commits, layout, by_file):
    hosted, cache = tmp_path / "hosted", tmp_path / "cache"
    folder, name = saved(hosted, layout), "saes"
    save_sae(hosted, layout, layer=11)
    if layout == "goodfire":  # a repository of its own
        hosted, name = folder, folder.name
    if layout == "qwen_scope":
        hosted, name = folder.parent, folder.parent.name

    def snapshot_download(repository, revision, allow_patterns):
        assert (repository, revision) == (f"owner/{name}", "commit of v2")
        files = [str(file.relative_to(hosted)) for file in hosted.rglob("*") if file.is_file()]
        for file in filter_repo_objects(files, allow_patterns=allow_patterns):
            (cache / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(hosted / file, cache / file)
        return cache

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    inner = (checkpoint.locate(str(folder)).weights if by_file else folder).relative_to(hosted)
    sae, hook = read_checkpoint(str(Path("owner", name, inner)), "v2")
    assert hook == (1, "")
    assert_close(every_activation(sae, X), activations(layout, X))
    own = [file for file in (folder, *folder.rglob("*")) if file.is_file()]
    assert len([file for file in cache.rglob("*") if file.is_file()]) == len(own)


@pytest.fixture
def commits(monkeypatch):
    """Stands in for the hub's commit of each revision."""
    known = {"v2": "commit of v2", None: "first"}
    monkeypatch.setattr(
        huggingface_hub, "resolve_revision", lambda _, revision: SimpleNamespace(resolved=known[revision])
    )
    yield known
    checkpoint._commit.cache_clear()
    checkpoint._download.cache_clear()


def test_a_new_commit_on_the_hub_changes_the_key(commits):
    source = SaeSource(path="owner/saes/layers.{layer}")
    before = source.keyed([1])
    checkpoint._commit.cache_clear()
    assert source.keyed([1]) == before
    commits[None] = "second"
    checkpoint._commit.cache_clear()
    assert source.keyed([1]) != before


@pytest.mark.parametrize(
    ("root", "layout", "changes"),
    [
        ("gemma-scope-2b-pt-mlp", "gemma_scope", {}),
        ("models--google--gemma-scope-2b-pt-mlp/snapshots/0a1b", "gemma_scope", {}),
        ("", "gemma_scope_2", {"hf_hook_point_in": "model.layers.1.post_feedforward_layernorm.output"}),
        ("", "saelens", {"metadata": {"hook_name": "blocks.1.hook_mlp_out"}}),
    ],
)
def test_gemmas_mlp_saes_read_the_norm_after_the_mlp(tmp_path, sae_model, tower, root, layout, changes):
    gemma = Model(tiny_module("gemma2", vocab_size=8), sae_model.chat)
    source = SaeSource(path=save_sae(tmp_path / root, layout, **changes))
    assert load_sae(source, gemma, tower, 1, "post_feedforward_layernorm").size == 64
    for module in ("", "mlp"):
        with pytest.raises(SteerboardError, match="Set `module: post_feedforward_layernorm`"):
            load_sae(source, gemma, tower, 1, module)


@pytest.mark.parametrize(
    ("root", "changes", "inputs"),
    [
        ("GPT2-Small-SAEs-Reformatted", {"model_name": "gpt2-small"}, X - X.mean(1, keepdim=True)),
        ("", {"model_from_pretrained_kwargs": {"center_writing_weights": True}}, X - X.mean(1, keepdim=True)),
        ("", {"model_name": "gpt2-small", "model_from_pretrained_kwargs": {}}, X),
        ("Mistral-7B-Residual-Stream-SAEs", {"normalize_activations": True}, normalize(X) * 32**0.5),
    ],
)
def test_saelens_releases_get_the_inputs_that_they_were_trained_on(tmp_path, root, changes, inputs):
    sae, _ = read_checkpoint(str(saved(tmp_path / root, "saelens", **changes)))
    assert_close(every_activation(sae, X), activations("saelens", inputs))


def test_qwen_scope_without_its_repositorys_name_is_refused(tmp_path):
    file = saved(tmp_path, "qwen_scope").rename(tmp_path / "layer1.sae.pt")
    with pytest.raises(SteerboardError, match="name gives k"):
        read_checkpoint(str(file))
