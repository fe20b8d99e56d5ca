"""Writes random SAE checkpoints in each published layout, and gives each layout's formula.

`save_sae(root, layout, layer)` returns the path to use as `sae:`, with `{layer}` in it.
"""

import json
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

PATHS = {
    "dictionary_learning": "resid_post_layer_{layer}/trainer_1",
    "saelens": "blocks.{layer}.hook_resid_post",
    "sparsify": "layers.{layer}",
    "gemma_scope": "layer_{layer}/width_16k/average_l0_47",
    "gemma_scope_2": "resid_post/layer_{layer}_width_16k_l0_medium",
    "llama_scope": "Llama3_1-8B-Base-L{layer}R-8x",
    "goodfire": "Llama-3.1-8B-Instruct-SAE-l{layer}",
    "qwen_scope": "SAE-Res-Qwen3-1.7B-Base-W32K-L0_4/layer{layer}.sae.pt",
}
K, THRESHOLD, SCALE = 4, 0.5, 3.0


def random_sae(layer, width=32, size=64):
    """Encoder and decoder [size, width], encoder bias, decoder bias, thresholds. No row has length 1."""
    generator = torch.Generator().manual_seed(layer)
    encoder, decoder = torch.randn(2, size, width, generator=generator) / width**0.5
    bias, threshold, length = torch.rand(3, size, generator=generator)
    return (
        encoder,
        decoder * (1 + length[:, None]),
        bias - 0.5,
        torch.randn(width, generator=generator),
        threshold,
    )


def save_sae(root, layout="dictionary_learning", layer=1, width=32, size=64, **changes):
    """`changes` go into its config."""
    folder = Path(root, PATHS[layout].format(layer=layer))
    (folder.parent if layout == "qwen_scope" else folder).mkdir(parents=True, exist_ok=True)
    encoder, decoder, bias, b_dec, threshold = random_sae(layer, width, size)
    by_column, linear = encoder.T.contiguous(), decoder.T.contiguous()
    hook = f"blocks.{layer}.hook_resid_post"

    def config(name, content):
        (folder / name).write_text(json.dumps(content))

    if layout == "dictionary_learning":
        tensors = {"encoder.weight": encoder, "encoder.bias": bias, "decoder.weight": linear, "b_dec": b_dec}
        torch.save(tensors | {"k": torch.tensor(K), "threshold": torch.tensor(THRESHOLD)}, folder / "ae.pt")
        trainer = {"dict_class": "BatchTopKSAE", "activation_dim": width, "dict_size": size, "k": K}
        trainer |= {"layer": layer, "lm_name": "tiny", "submodule_name": f"resid_post_layer_{layer}"}
        config("config.json", {"trainer": trainer | changes, "buffer": {"d_submodule": width, "io": "out"}})
    elif layout == "saelens":
        tensors = {
            "W_enc": by_column,
            "W_dec": decoder,
            "b_enc": bias,
            "b_dec": b_dec,
            "threshold": threshold,
        }
        save_file(tensors, folder / "sae_weights.safetensors")
        settings = {"architecture": "jumprelu", "d_in": width, "d_sae": size, "normalize_activations": "none"}
        config("cfg.json", settings | {"metadata": {"hook_name": hook}} | changes)
    elif layout == "sparsify":
        tensors = {"encoder.weight": encoder, "encoder.bias": bias, "W_dec": decoder, "b_dec": b_dec}
        save_file(tensors, folder / "sae.safetensors")
        config("cfg.json", {"d_in": width, "k": K, "num_latents": size, "activation": "topk"} | changes)
    elif layout == "gemma_scope":
        tensors = {
            "W_enc": by_column,
            "W_dec": decoder,
            "b_enc": bias,
            "b_dec": b_dec,
            "threshold": threshold,
        }
        np.savez(folder / "params.npz", **{name: tensor.numpy() for name, tensor in tensors.items()})
    elif layout == "gemma_scope_2":
        tensors = {
            "w_enc": by_column,
            "w_dec": decoder,
            "b_enc": bias,
            "b_dec": b_dec,
            "threshold": threshold,
        }
        save_file(tensors, folder / "params.safetensors")
        settings = {"architecture": "jump_relu", "hf_hook_point_in": f"model.layers.{layer}.output"}
        config("config.json", settings | changes)
    elif layout == "llama_scope":
        (folder / "checkpoints").mkdir(exist_ok=True)
        tensors = {"encoder.weight": encoder, "encoder.bias": bias, "decoder.weight": linear}
        save_file(tensors | {"decoder.bias": b_dec}, folder / "checkpoints" / "final.safetensors")
        settings = {"d_model": width, "d_sae": size, "hook_point_in": hook, "jump_relu_threshold": THRESHOLD}
        norms = {"dataset_average_activation_norm": {"in": width**0.5 / SCALE}}
        config("hyperparams.json", settings | norms | changes)
    elif layout == "qwen_scope":
        torch.save({"W_enc": encoder, "W_dec": linear, "b_enc": bias, "b_dec": b_dec}, folder)
    else:
        tensors = {"encoder_linear.weight": encoder, "encoder_linear.bias": bias}
        tensors |= {"decoder_linear.weight": linear, "decoder_linear.bias": b_dec}
        torch.save(tensors, folder / f"{folder.name}.pth")
    return str(Path(root, PATHS[layout]))


def activations(layout, x, layer=1, size=64):
    """What a checkpoint that `save_sae` wrote gives for states x [tokens, width]."""
    encoder, decoder, bias, b_dec, threshold = random_sae(layer, x.shape[1], size)
    if layout in ("dictionary_learning", "saelens", "sparsify"):
        x = x - b_dec
    pre = ((SCALE * x if layout == "llama_scope" else x) @ encoder.T + bias).relu()
    kept = {
        "dictionary_learning": pre > THRESHOLD,
        "sparsify": pre >= pre.topk(K).values[:, -1:],
        "qwen_scope": pre >= pre.topk(K).values[:, -1:],
        "llama_scope": pre * decoder.norm(dim=1) > SCALE * THRESHOLD,
        "goodfire": pre > 0,
    }
    return pre * kept.get(layout, pre > threshold)
