"""Loads a model from the hub or a folder."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import constants, hf_hub_download
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from harness.config.models import ModelSpec
from harness.errors import SteerboardError
from harness.model.chat import Chat
from harness.model.hub_kernels import without_hub_kernels
from harness.model.model import Model, eos_tokens


def describe(spec: ModelSpec) -> dict[str, Any]:
    """What the spec stands for today, on this hardware. No weights are read."""
    with _explained(spec.name):
        revision = _commit(spec.name, "config.json", spec.revision)
        config = transformers.AutoConfig.from_pretrained(
            spec.name, revision=revision, trust_remote_code=spec.trust_remote_code
        )
    with _explained(spec.adapter or ""):
        adapter = spec.adapter and _commit(spec.adapter, "adapter_config.json", None)
    depth = config.get_text_config().num_hidden_layers
    return {"revision": revision, "adapter_revision": adapter, "dtype": _dtype(spec), "depth": depth}


def chat_traits(spec: ModelSpec) -> dict[str, Any]:
    """`Chat.traits` of the spec's model. No weights are read."""
    source = {"revision": spec.revision, "trust_remote_code": spec.trust_remote_code}
    with _explained(spec.name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(spec.name, **source)
        config = transformers.AutoConfig.from_pretrained(spec.name, **source)
    generation = transformers.GenerationConfig.from_model_config(config)
    with suppress(OSError):  # the file is optional
        generation = transformers.GenerationConfig.from_pretrained(spec.name, revision=spec.revision)
    return _chat(spec, tokenizer, config, generation).traits


def load_model(
    spec: ModelSpec, system_prompt: str | None = None, seed: int = 0, adapter_revision: str | None = None
) -> Model:
    source = {"revision": spec.revision, "trust_remote_code": spec.trust_remote_code}
    # On a GPU, transformers would otherwise fetch compiled code from the hub and run it.
    options = {"dtype": _dtype(spec), "device_map": _device(spec), "use_kernels": False}
    transformers.logging.disable_progress_bar()
    with _explained(spec.name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(spec.name, **source)
        module, report = transformers.AutoModelForCausalLM.from_pretrained(
            spec.name, output_loading_info=True, **options, **source
        )
    if missing := sorted(report["missing_keys"]):
        raise SteerboardError(f"{spec.name} lacks weights, such as {missing[0]}, which would be random")
    if spec.adapter:
        from peft import PeftModel

        with _explained(spec.adapter):
            module = PeftModel.from_pretrained(module, spec.adapter, revision=adapter_revision)
        module = module.merge_and_unload()
    chat = _chat(spec, tokenizer, module.config, module.generation_config)
    return Model(module.eval().requires_grad_(False), chat, system_prompt, seed)


@contextmanager
def borrowed(
    module: Any, tokenizer: Any, spec: ModelSpec, system_prompt: str | None, seed: int
) -> Iterator[Model]:
    """A model that the user loaded. Its modes, and which of its weights train, are put back afterwards."""
    if tokenizer is None and not module.name_or_path:
        raise SteerboardError("this model names no tokenizer; pass one as `tokenizer`")
    with _explained(f"the tokenizer of {module.name_or_path}"):
        tokenizer = tokenizer or transformers.AutoTokenizer.from_pretrained(module.name_or_path)
    chat = _chat(spec, tokenizer, module.config, module.generation_config)
    modes = [(part, part.training) for part in module.modules()]
    trained = [(weight, weight.requires_grad) for weight in module.parameters()]
    try:
        with without_hub_kernels(module):
            yield Model(module.eval().requires_grad_(False), chat, system_prompt, seed)
    finally:
        for part, is_training in modes:
            part.training = is_training
        for weight, is_trained in trained:
            weight.requires_grad_(is_trained)


def _chat(spec: ModelSpec, tokenizer: Any, config: Any, generation: Any) -> Chat:
    template = spec.chat_template.read_text(encoding="utf-8-sig") if spec.chat_template else None
    return Chat(
        tokenizer, template, spec.chat_template_args, eos_tokens(config.get_text_config(), generation)
    )


def _commit(name: str, file: str, revision: str | None) -> str | None:
    return None if Path(name).is_dir() else Path(hf_hub_download(name, file, revision=revision)).parent.name


def _device(spec: ModelSpec) -> str:
    if spec.device.startswith("cuda") and not torch.cuda.is_available():
        raise SteerboardError(f"device '{spec.device}' was asked for, but torch finds no GPU")
    return "cpu" if spec.device == "auto" and not torch.cuda.is_available() else spec.device


def _dtype(spec: ModelSpec) -> str:
    if spec.dtype != "auto":
        return spec.dtype
    if _device(spec).startswith(("auto", "cuda")):
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = any(
            torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16", "bf16")
        )
    return "bfloat16" if is_native else "float32"


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        causes = (error, error.__cause__)
        if any(isinstance(cause, GatedRepoError) for cause in causes):
            step = f"accept its licence at {constants.ENDPOINT}/{name}, then run `hf auth login`"
            raise SteerboardError(f"{name} is a gated model: {step}") from None
        if any(isinstance(cause, RepositoryNotFoundError) for cause in causes):
            step = "Check the spelling; for a private model, run `hf auth login`."
            raise SteerboardError(f"'{name}' is neither a folder nor a model on the hub. {step}") from None
        if "trust_remote_code" in str(error):
            step = "If you trust it, write model: {name: ..., trust_remote_code: true}."
            raise SteerboardError(f"{name} needs to run code of its own. {step}") from None
        raise SteerboardError(f"cannot load {name}: {error}") from None
