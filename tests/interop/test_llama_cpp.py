"""An exported control vector in the real llama.cpp."""

import shutil
import subprocess

import gguf
import numpy as np
import pytest
import torch
from tiny import tiny_module

from harness.methods.vector.writing import WRITERS, vectors_of
from harness.model.blocks import find_blocks
from harness.model.edits import edited
from harness.steering import Add, Edit, Steering

PROGRAM = shutil.which("llama-debug")
pytestmark = pytest.mark.skipif(not PROGRAM, reason="llama.cpp's llama-debug is not on the PATH")
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]


class Tiny:
    def __init__(self):
        self.module = tiny_module(vocab_size=len(TOKENS), tie_word_embeddings=False).requires_grad_(False)
        self.blocks, self.layer = find_blocks(self.module), int

    def save(self, file):
        config, writer = self.module.config, gguf.GGUFWriter(file, "llama")
        writer.add_context_length(256)
        writer.add_embedding_length(config.hidden_size)
        writer.add_block_count(config.num_hidden_layers)
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_head_count(config.num_attention_heads)
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        writer.add_tokenizer_model("llama")
        writer.add_token_list(TOKENS)
        writer.add_token_types([2, 3, 3] + [6] * 256)
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
        for name, weight in self.module.state_dict().items():
            if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbours, and not halves
                weight = (
                    weight.view(-1, 2, config.head_dim // 2, config.hidden_size).transpose(1, 2).flatten(0, 2)
                )
            writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weight.numpy())
        for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file):
            step()
        writer.close()


@pytest.mark.parametrize("layer", [1, 2, 3])
def test_it_acts_on_the_exported_layer_and_no_other(tmp_path, layer):
    model, change = Tiny(), Add(torch.randn(1, 32, generator=torch.Generator().manual_seed(1)))
    model.save(tmp_path / "tiny.gguf")
    saved = vectors_of(Steering(edits=(Edit(layer, change, (2.0,)),)), model)
    (tmp_path / "v.gguf").write_bytes(WRITERS[".gguf"](saved, model, {}))
    command = [PROGRAM, "-m", "tiny.gguf", "--control-vector", "v.gguf", "-p", "the sea", "--save-logits"]
    exact = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off", "--threads", "1"]
    subprocess.run(
        [*command, *exact, "--logits-output-dir", "."], cwd=tmp_path, check=True, capture_output=True
    )
    theirs = np.fromfile(tmp_path / "llamacpp-tiny.bin", np.float32)
    tokens = torch.tensor(np.fromfile(tmp_path / "llamacpp-tiny-tokens.bin", np.int32))[None]

    def gap(steered):
        with edited(model.blocks, [[Edit(steered, change, (2.0,))]], [tokens.numel()]):
            return np.abs(model.module(tokens).logits[0, -1].numpy() - theirs).max()

    gaps = {steered: gap(steered) for steered in range(4)}
    assert gaps.pop(layer) < 1e-3 and min(gaps.values()) > 0.1
