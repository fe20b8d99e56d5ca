"""The published checkpoint layouts: their files, their tensors, and what their settings mean."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harness.errors import SteerboardError

Hook = tuple[int | None, str]  # a block, and the part of it that is read ("" for the block's own output)
Config = dict[str, Any]
Settings = dict[str, Any]  # fields of an Autoencoder, and perhaps `hook`

# What the MLP adds to the residual stream. In Gemma and OLMo, that is the output of the norm after it.
MLP_OUT = "mlp_out"
_TRANSCODER = "it is a transcoder, which reads one place and writes to another"
# What these releases' own configs leave out. SAELens adds it from a list when it loads them by name.
_CENTERED = {"model_from_pretrained_kwargs": {"center_writing_weights": True}}
_SAELENS_CORRECTIONS: dict[str, Config] = {
    "GPT2-Small-SAEs-Reformatted": _CENTERED,
    "GPT2-Small-Feature-Splitting-Experiment-Layer-8": _CENTERED,
    "gpt2-small-mlp-out-saes": _CENTERED,
    "Mistral-7B-Residual-Stream-SAEs": {"normalize_activations": "constant_norm_rescale"},
}


@dataclass(frozen=True)
class Layout:
    name: str
    weights: str  # a pattern, below the checkpoint's folder
    config: str | None
    encoder: str  # a name that ends in .T is stored as [width, features]
    decoder: str
    bias: str
    settings: Callable[[Config, dict[str, Any]], Settings]
    path: str | None = None  # its named groups find, in the path, settings that no config states
    config_is_optional: bool = False


def hook_in_path(in_path: dict[str, str]) -> Hook | None:
    if "layer" not in in_path:
        return None
    return (int(in_path["layer"]), MLP_OUT if "mlp_out" in in_path else in_path.get("part", ""))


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
    known = {"hook_resid_post": "", "output": "", "hook_mlp_out": MLP_OUT}
    return (layer, known.get(part, part.removesuffix(".output")))


def _dictionary_learning(config: Config, tensors: dict[str, Any]) -> Settings:
    trainer = config["trainer"]
    kind = _known("dict_class", trainer["dict_class"], "BatchTopKSAE", "AutoEncoderTopK")
    gate = {"threshold": tensors["threshold"]} if kind == "BatchTopKSAE" else {"k": trainer["k"]}
    module = trainer.get("submodule_name") or ""
    part = module if re.search("mlp|att|embed", module) else ""
    hook = (trainer["layer"], MLP_OUT if part.startswith(MLP_OUT) else part)
    return {"center": tensors["b_dec"], "hook": hook, **gate}


def _saelens(config: Config, tensors: dict[str, Any]) -> Settings:
    config = config | (config.get("metadata") or {}) | _SAELENS_CORRECTIONS.get(config.get("release", ""), {})
    if "scaling_factor" in tensors and not (tensors["scaling_factor"] == 1).all():
        raise SteerboardError("it was fine-tuned with a `scaling_factor`")
    # Before version 6, top-k was an activation function of the standard architecture.
    function = config.get("activation_fn_str") or config.get("activation_fn") or "relu"
    options = config.get("activation_fn_kwargs") or config
    is_old_top_k = _known("activation function", function, "relu", "topk") == "topk"
    kind = "topk" if is_old_top_k else config.get("architecture", "standard")
    _known("architecture", "abstopk" if options.get("signed") else kind, "standard", "jumprelu", "topk")
    normalize = config.get("normalize_activations") or "none"
    return {
        "zero_mean": normalize != "layer_norm" and _is_centered(config),
        "normalize": _known(
            "normalize_activations", normalize, "none", "constant_norm_rescale", "layer_norm"
        ),
        "center": tensors["b_dec"] if config.get("apply_b_dec_to_input", True) else 0.0,
        "threshold": tensors["threshold"] if kind == "jumprelu" else 0.0,
        "k": options["k"] if kind == "topk" else 0,
        "decoder_norm_in": "activation" if config.get("rescale_acts_by_decoder_norm") else None,
        "hook": _stated_hook(config.get("hook_name") or config.get("hook_point")),
    }


def _is_centered(config: Config) -> bool:
    """Whether TransformerLens removed the mean of each state, which a model with LayerNorm ignores."""
    loading = config.get("model_from_pretrained_kwargs")
    if loading is None and config.get("model_name") == "gpt2-small":
        raise SteerboardError(
            "its config does not say whether it was trained on centred states, as early SAEs for GPT-2 were. "
            'Add "model_from_pretrained_kwargs": {"center_writing_weights": true}, or false, to its cfg.json.'
        )
    return bool(loading and loading.get("center_writing_weights"))


def _sparsify(config: Config, tensors: dict[str, Any]) -> Settings:
    if config.get("transcode"):
        raise SteerboardError(_TRANSCODER)
    if config.get("skip_connection"):
        raise SteerboardError("it has a skip connection, so its features do not add up to what it reads")
    activation = "signed" if config.get("signed") else config.get("activation", "topk")
    grouped = _known("activation", activation, "topk", "groupmax") == "groupmax"
    return {"center": tensors["b_dec"], "k": config["k"], "grouped": grouped}


def _gemma_scope(config: Config, tensors: dict[str, Any]) -> Settings:
    _known("architecture", config.get("architecture", "jump_relu"), "jump_relu")
    reads = config.get("hf_hook_point_in")
    if "transcoder" in config or config.get("hf_hook_point_out") not in (None, reads):
        raise SteerboardError(_TRANSCODER)
    return {"threshold": tensors["threshold"], "hook": _stated_hook(reads)}


def _qwen_scope(config: Config, tensors: dict[str, Any]) -> Settings:
    if "k" not in config:
        raise SteerboardError("only its repository's name gives k. Keep it in a folder that ends in L0_{k}.")
    return {"k": int(config["k"])}


def _llama_scope(config: Config, tensors: dict[str, Any]) -> Settings:
    if config.get("hook_point_out") not in (None, config["hook_point_in"]):
        raise SteerboardError(_TRANSCODER)
    scale = config["d_model"] ** 0.5 / config["dataset_average_activation_norm"]["in"]
    return {
        "scale": scale,
        "threshold": scale * config["jump_relu_threshold"],
        "decoder_norm_in": "gate",
        "hook": _stated_hook(config["hook_point_in"]),
    }


_CACHED = r"(?:/snapshots/\w+)?"  # follows a repository's name in the hub's cache
_SAELENS = f"(?P<release>{'|'.join(_SAELENS_CORRECTIONS)})/"
_GEMMA = (
    rf"(?:-(?:(?P<mlp_out>mlp)|(?P<part>att)|(?P<transcoder>transcoders)){_CACHED}/)?"
    r"layer_(?P<layer>\d+)/width_[^/]+/[^/]+/[^/]+$"
)
_GEMMA_2 = (
    r"(?:(?:(?P<mlp_out>mlp_out)|(?P<part>attn_out)|(?P<transcoder>transcoder))(?:_all)?/)?"
    r"layer_(?P<layer>\d+)_width_[^/]+/[^/]+$"
)
_QWEN = rf"(?:L0_(?P<k>\d+){_CACHED}/)?layer(?P<layer>\d+)\.sae\.pt$"
_SPARSIFY = r"[/.](?:layers|h)\.(?P<layer>\d+)(?:\.(?P<part>[^/]+))?/[^/]+$"
_GOODFIRE = r"-l(?P<layer>\d+)\.pth?$"

# fmt: off
LAYOUTS = (
    Layout("dictionary_learning", "ae.pt", "config.json",
           "encoder.weight", "decoder.weight.T", "encoder.bias", _dictionary_learning),
    Layout("SAELens", "sae_weights.safetensors", "cfg.json",
           "W_enc.T", "W_dec", "b_enc", _saelens, _SAELENS),
    Layout("sparsify", "sae.safetensors", "cfg.json",
           "encoder.weight", "W_dec", "encoder.bias", _sparsify, _SPARSIFY),
    Layout("Gemma Scope", "params.npz", None,
           "W_enc.T", "W_dec", "b_enc", _gemma_scope, _GEMMA),
    Layout("Gemma Scope 2", "params.safetensors", "config.json",
           "w_enc.T", "w_dec", "b_enc", _gemma_scope, _GEMMA_2, config_is_optional=True),
    Layout("Llama Scope", "checkpoints/final.safetensors", "hyperparams.json",
           "encoder.weight", "decoder.weight.T", "encoder.bias", _llama_scope),
    Layout("Qwen-Scope", "layer*.sae.pt", None,
           "W_enc", "W_dec.T", "b_enc", _qwen_scope, _QWEN),
    Layout("Goodfire", "*.pt*", None,
           "encoder_linear.weight", "decoder_linear.weight.T", "encoder_linear.bias", lambda *_: {},
           _GOODFIRE),
)
# fmt: on
