"""The published checkpoint layouts: their files, their tensors, and what their settings mean."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harness.errors import SteerboardError

Hook = tuple[int | None, str]  # a block, and the part of it that is read ("" for the block's own output)
Config = dict[str, Any]
Settings = dict[str, Any]  # fields of an Autoencoder, and perhaps `hook`


@dataclass(frozen=True)
class Layout:
    name: str
    weights: str  # a pattern, below the checkpoint's folder
    config: str | None
    encoder: str  # a name that ends in .T is stored as [width, features]
    decoder: str
    bias: str
    settings: Callable[[Config, dict[str, Any]], Settings]
    named_hook: str | None = None  # finds `layer` and `part` in the path, where no config states them
    config_is_optional: bool = False


def hook_of(match: re.Match[str] | None) -> Hook | None:
    if not match:
        return None
    layer, part = match["layer"], match.groupdict().get("part")
    return (int(layer) if layer else None, part or "")


def _known(what: str, value: Any, *known: str) -> str:
    if value not in known:
        raise SteerboardError(f"its {what} is {value!r}, and only these can be read: {', '.join(known)}")
    return value


def _stated_hook(name: str | None) -> Hook | None:
    """From a name in the style of TransformerLens, or of transformers."""
    if not name:
        return None
    if not (found := re.search(r"(?:blocks|layers|h)\.(\d+)\.?(.*)", name)):
        return (None, name)
    layer, part = int(found[1]), found[2]
    if part == "hook_resid_pre":
        return (layer - 1, "") if layer else (None, name)
    return (layer, "" if part in ("hook_resid_post", "output") else part)


def _dictionary_learning(config: Config, tensors: dict[str, Any]) -> Settings:
    trainer = config["trainer"]
    kind = _known("dict_class", trainer["dict_class"], "BatchTopKSAE", "AutoEncoderTopK")
    gate = {"threshold": tensors["threshold"]} if kind == "BatchTopKSAE" else {"k": trainer["k"]}
    module = trainer.get("submodule_name") or ""
    hook = (trainer["layer"], module if re.search("mlp|att|embed", module) else "")
    return {"center": tensors["b_dec"], "hook": hook, **gate}


def _saelens(config: Config, tensors: dict[str, Any]) -> Settings:
    config = config | (config.get("metadata") or {})
    # Before version 6, top-k was an activation function of the standard architecture.
    function = config.get("activation_fn_str") or config.get("activation_fn") or "relu"
    options = config.get("activation_fn_kwargs") or config
    is_old_top_k = _known("activation function", function, "relu", "topk") == "topk"
    kind = "topk" if is_old_top_k else config.get("architecture", "standard")
    _known("architecture", "abstopk" if options.get("signed") else kind, "standard", "jumprelu", "topk")
    normalize = config.get("normalize_activations") or "none"
    return {
        "normalize": _known(
            "normalize_activations", normalize, "none", "constant_norm_rescale", "layer_norm"
        ),
        "center": tensors["b_dec"] if config.get("apply_b_dec_to_input", True) else 0.0,
        "threshold": tensors["threshold"] if kind == "jumprelu" else 0.0,
        "k": options["k"] if kind == "topk" else 0,
        "decoder_norm_in": "activation" if config.get("rescale_acts_by_decoder_norm") else None,
        "hook": _stated_hook(config.get("hook_name") or config.get("hook_point")),
    }


def _sparsify(config: Config, tensors: dict[str, Any]) -> Settings:
    if config.get("transcode"):
        raise SteerboardError("it is a transcoder, which reads one place and writes to another")
    activation = "signed" if config.get("signed") else config.get("activation", "topk")
    grouped = _known("activation", activation, "topk", "groupmax") == "groupmax"
    return {"center": tensors["b_dec"], "k": config["k"], "grouped": grouped}


def _gemma_scope(config: Config, tensors: dict[str, Any]) -> Settings:
    _known("architecture", config.get("architecture", "jump_relu"), "jump_relu")
    return {"threshold": tensors["threshold"], "hook": _stated_hook(config.get("hf_hook_point_in"))}


def _llama_scope(config: Config, tensors: dict[str, Any]) -> Settings:
    scale = config["d_model"] ** 0.5 / config["dataset_average_activation_norm"]["in"]
    return {
        "scale": scale,
        "threshold": scale * config["jump_relu_threshold"],
        "decoder_norm_in": "gate",
        "hook": _stated_hook(config["hook_point_in"]),
    }


_GEMMA = r"(?:-(?P<part>mlp|att|transcoders)/)?layer_(?P<layer>\d+)/width_[^/]+/[^/]+/[^/]+$"
_GEMMA_2 = r"(?:(?P<part>mlp_out|attn_out|transcoder)(?:_all)?/)?layer_(?P<layer>\d+)_width_[^/]+/[^/]+$"
_SPARSIFY = r"[/.](?:layers|h)\.(?P<layer>\d+)(?:\.(?P<part>[^/]+))?/[^/]+$"
_GOODFIRE = r"-l(?P<layer>\d+)\.pth?$"

# fmt: off
LAYOUTS = (
    Layout("dictionary_learning", "ae.pt", "config.json",
           "encoder.weight", "decoder.weight.T", "encoder.bias", _dictionary_learning),
    Layout("SAELens", "sae_weights.safetensors", "cfg.json",
           "W_enc.T", "W_dec", "b_enc", _saelens),
    Layout("sparsify", "sae.safetensors", "cfg.json",
           "encoder.weight", "W_dec", "encoder.bias", _sparsify, _SPARSIFY),
    Layout("Gemma Scope", "params.npz", None,
           "W_enc.T", "W_dec", "b_enc", _gemma_scope, _GEMMA),
    Layout("Gemma Scope 2", "params.safetensors", "config.json",
           "w_enc.T", "w_dec", "b_enc", _gemma_scope, _GEMMA_2, config_is_optional=True),
    Layout("Llama Scope", "checkpoints/final.safetensors", "hyperparams.json",
           "encoder.weight", "decoder.weight.T", "encoder.bias", _llama_scope),
    Layout("Goodfire", "*.pt*", None,
           "encoder_linear.weight", "decoder_linear.weight.T", "encoder_linear.bias", lambda *_: {},
           _GOODFIRE),
)
# fmt: on
