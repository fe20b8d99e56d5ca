import base64
import json
import shutil

import pytest
import torch
from tiny import SMOL, tiny_module
from transformers.utils import is_bitsandbytes_available

from harness.config.models import ModelSpec
from harness.errors import SteerboardError
from harness.model.loading import chat_traits, load_model
from harness.records import Item


@pytest.fixture
def folder(tmp_path, byte_tokenizer):
    tiny_module(vocab_size=259).save_pretrained(tmp_path)
    byte_tokenizer.save_pretrained(tmp_path)
    return tmp_path


def load(folder, **options):
    return load_model(ModelSpec(name=str(folder), dtype="float32", **options))


@pytest.mark.parametrize("architecture", ["qwen2", "llama", "gemma2"])
def test_a_folder_without_tokenizer_files_is_refused(tmp_path, architecture):
    tiny_module(architecture, vocab_size=259).save_pretrained(tmp_path)
    with pytest.raises(SteerboardError, match="tokenizer"):
        load(tmp_path)


def test_a_tokenizer_larger_than_the_embedding_is_refused(folder):
    tiny_module(vocab_size=100).save_pretrained(folder)
    with pytest.raises(SteerboardError, match="has 259 tokens, but its embedding has only 100"):
        load(folder)


def test_an_added_token_beyond_the_embedding_is_refused_only_where_it_is_used(folder, byte_tokenizer):
    byte_tokenizer.add_tokens(["<image>"])
    byte_tokenizer.save_pretrained(folder)
    model = load(folder)
    assert model.prompt(Item("Hello"))
    with pytest.raises(SteerboardError, match="needs the token '<image>'"):
        model.prompt(Item("Describe <image>"))


@pytest.mark.skipif(is_bitsandbytes_available(), reason="the library is installed")
@pytest.mark.parametrize(
    "settings",
    [{"quant_method": "bitsandbytes", "load_in_4bit": True}, {"quant_method": "gptq", "bits": 4}],
)
def test_a_missing_quantisation_library_is_named(folder, settings):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))
    with pytest.raises(SteerboardError, match=r"is quantised.*install"):
        load(folder)


def test_the_device_is_stated_and_so_is_a_gpu_that_torch_cannot_use(folder, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    load(folder, device="cpu")
    assert capsys.readouterr().err.endswith("in float32 on the CPU\n")
    load(folder)
    assert "There is an NVIDIA driver, but torch" in capsys.readouterr().err


def test_a_template_that_only_the_processor_has(folder):
    expected = load(folder).prompt(Item("Hi"))
    template = folder / "chat_template.jinja"
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": template.read_text()}))
    template.unlink()
    assert load(folder).prompt(Item("Hi")) == expected


def test_a_tokenizer_in_mistrals_own_format(tmp_path):
    tiny_module("mistral", vocab_size=261).save_pretrained(tmp_path)
    special = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]"]
    sizes = {"default_vocab_size": 261, "default_num_special_tokens": 5, "num_vocab_tokens": 256}
    tekken = {
        "config": {"pattern": r"\S+|\s+", "version": "v3", **sizes},
        "vocab": [
            {"rank": n, "token_bytes": base64.b64encode(bytes([n])).decode(), "token_str": None}
            for n in range(256)
        ],
        "special_tokens": [{"rank": n, "token_str": t, "is_control": True} for n, t in enumerate(special)],
    }
    (tmp_path / "tekken.json").write_text(json.dumps(tekken))
    (tmp_path / "chat_template.jinja").write_text("{{ bos_token }}[INST]{{ messages[0].content }}[/INST]")
    assert load(tmp_path).chat.prompt("", "Hi") == (1, 3, 5 + ord("H"), 5 + ord("i"), 4)


def test_a_model_that_does_not_think_has_no_traits():
    assert chat_traits(ModelSpec(name=SMOL)) == {}
