"""Loads a model from the hub or a folder."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import constants, hf_hub_download
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from harness.config.models import ModelSpec
from harness.config.utf8 import read_utf8
from harness.errors import SteerboardError
from harness.model.capture import capture
from harness.model.chat import Chat
from harness.model.hub_kernels import without_hub_kernels
from harness.model.model import Model, eos_tokens
from harness.progress import say


def describe(spec: ModelSpec) -> dict[str, Any]:
    """What the spec stands for today, on this hardware. No weights are read."""
    with _explained(spec.name):
        revision = _commit(spec.name, "config.json", spec.revision)
    depth = _config(spec).get_text_config().num_hidden_layers
    with _explained(spec.adapter or ""):
        adapter = spec.adapter and _commit(spec.adapter, "adapter_config.json", None)
    return {"revision": revision, "adapter_revision": adapter, "dtype": _dtype(spec), "depth": depth}


def chat_traits(spec: ModelSpec) -> dict[str, Any]:
    """`Chat.traits` of the spec's model. No weights are read."""
    config = _config(spec)
    generation = transformers.GenerationConfig.from_model_config(config)
    with suppress(OSError):  # the file is optional
        generation = transformers.GenerationConfig.from_pretrained(spec.name, revision=spec.revision)
    return _chat(spec, _tokenizer(spec), config, generation).traits


def load_model(
    spec: ModelSpec,
    system_prompt: str | None = None,
    seed: int = 0,
    adapter_revision: str | None = None,
    steered: bool = True,
) -> Model:
    """A model that is not `steered`, such as a judge, may have any architecture."""
    config, tokenizer = _config(spec), _tokenizer(spec)
    module = _module(spec, config)
    if spec.adapter:
        from peft import PeftModel

        with _explained(spec.adapter):
            module = PeftModel.from_pretrained(module, spec.adapter, revision=adapter_revision)
        module = module.merge_and_unload()
    chat = _chat(spec, tokenizer, module.config, module.generation_config)
    model = Model(module.eval().requires_grad_(False), chat, system_prompt, seed)
    _check_vocabulary(model, spec.name)
    if steered:
        _check_one_stream(model, spec.name)
    return model


@contextmanager
def borrowed(
    module: Any, tokenizer: Any, spec: ModelSpec, system_prompt: str | None, seed: int
) -> Iterator[Model]:
    """A model that the user loaded. Its modes, and which of its weights train, are put back afterwards."""
    if tokenizer is None or type(tokenizer).__name__ == "MistralCommonBackend":
        if not module.name_or_path:
            raise SteerboardError("this model names no tokenizer; pass one from transformers as `tokenizer`")
        tokenizer = _tokenizer(spec.model_copy(update={"name": module.name_or_path}))
    chat = _chat(spec, tokenizer, module.config, module.generation_config)
    modes = [(part, part.training) for part in module.modules()]
    trained = [(weight, weight.requires_grad) for weight in module.parameters()]
    try:
        with without_hub_kernels(module):
            model = Model(module.eval().requires_grad_(False), chat, system_prompt, seed)
            _check_vocabulary(model, type(module).__name__)
            _check_one_stream(model, type(module).__name__)
            yield model
    finally:
        for part, is_training in modes:
            part.training = is_training
        for weight, is_trained in trained:
            weight.requires_grad_(is_trained)


def _config(spec: ModelSpec) -> Any:
    with _explained(spec.name):
        return transformers.AutoConfig.from_pretrained(
            spec.name, revision=spec.revision, trust_remote_code=spec.trust_remote_code
        )


def _module(spec: ModelSpec, config: Any) -> Any:
    loader: Any = transformers.AutoModelForCausalLM
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or config.is_encoder_decoder
    if not is_causal and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        loader = transformers.AutoModelForImageTextToText  # Mistral 3 has no class for text alone
    device, dtype = _device(spec), _dtype(spec)
    say(f"Loading {spec.title} in {dtype} on {_device_name(spec)}")
    transformers.logging.disable_progress_bar()
    with _explained(spec.name):
        try:
            module, report = loader.from_pretrained(
                spec.name,
                revision=spec.revision,
                trust_remote_code=spec.trust_remote_code,
                dtype=dtype,
                device_map=device,
                use_kernels=False,  # on a GPU, transformers would fetch compiled code from the hub and run it
                output_loading_info=True,
            )
        except (ImportError, RuntimeError) as error:
            if not hasattr(config, "quantization_config"):
                raise
            raise SteerboardError(f"{spec.name} is quantised, and cannot be loaded here: {error}") from None
    if missing := sorted(report["missing_keys"]):
        raise SteerboardError(f"{spec.name} lacks weights, such as {missing[0]}, which would be random")
    if offloaded := {"cpu", "disk"} & set(getattr(module, "hf_device_map", {}).values()) - {device}:
        say(f"{spec.title} does not fit on the GPU. Part of it is on {' and '.join(sorted(offloaded))}.")
    return module


def _tokenizer(spec: ModelSpec) -> Any:
    """Always one with a Jinja template, if any. Those of `mistral-common` have none, and are converted."""
    from transformers.integrations.mistral.tokenizer import convert_tekken_tokenizer

    def file(name: str) -> str | None:
        with suppress(OSError):
            return transformers.utils.cached_file(spec.name, name, revision=spec.revision)
        return None

    with _explained(spec.name):
        if not file("tokenizer_config.json") and (tekken := file("tekken.json")):
            file("chat_template.jinja")  # the converter looks for it beside the vocabulary
            tokenizer = convert_tekken_tokenizer(tekken)
            if not (tokenizer.chat_template or spec.chat_template):
                raise SteerboardError(f"{spec.name} needs a `chat_template`, or: pip install mistral-common")
            return tokenizer
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            spec.name, revision=spec.revision, trust_remote_code=spec.trust_remote_code, mistral_format=False
        )
        if not tokenizer.chat_template and (processors := file("chat_template.json")):
            tokenizer.chat_template = json.loads(Path(processors).read_bytes()).get("chat_template")
    # Without its files, transformers makes a tokenizer that knows only the special tokens.
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise SteerboardError(f"{spec.name} has no tokenizer files. Save the tokenizer beside the weights.")
    return tokenizer


def _chat(spec: ModelSpec, tokenizer: Any, config: Any, generation: Any) -> Chat:
    template = read_utf8(spec.chat_template) if spec.chat_template else None
    return Chat(
        tokenizer, template, spec.chat_template_args, eos_tokens(config.get_text_config(), generation)
    )


def _check_vocabulary(model: Model, name: str) -> None:
    """Added tokens are checked where a text uses them, as Gemma 3 has one that its embedding lacks."""
    if model.tokenizer.vocab_size > model.vocabulary:
        raise SteerboardError(
            f"the tokenizer of {name} has {model.tokenizer.vocab_size:,} tokens, but its embedding has only "
            f"{model.vocabulary:,}. Use the tokenizer that the model was trained with."
        )


def _check_one_stream(model: Model, name: str) -> None:
    [(_, states)] = capture(model.module, [(0, 0)], [(0, "")])
    if states[0, ""].shape != (2, model.width):
        raise SteerboardError(
            f"{name} cannot be steered: its blocks pass on several residual streams, "
            "and the methods are defined for one vector at each token"
        )


def _commit(name: str, file: str, revision: str | None) -> str | None:
    return None if Path(name).is_dir() else Path(hf_hub_download(name, file, revision=revision)).parent.name


def _device(spec: ModelSpec) -> str:
    if spec.device.startswith("cuda") and not torch.cuda.is_available():
        raise SteerboardError(f"device '{spec.device}' was asked for, but torch finds no GPU")
    return "cpu" if spec.device == "auto" and not torch.cuda.is_available() else spec.device


def _device_name(spec: ModelSpec) -> str:
    if spec.device == "auto" and torch.cuda.is_available():
        return ", ".join(torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count()))
    if spec.device == "auto" and shutil.which("nvidia-smi"):
        build = f"is built for CUDA {torch.version.cuda}" if torch.version.cuda else "is built without CUDA"
        return f"the CPU. There is an NVIDIA driver, but torch {torch.__version__} {build} and finds no GPU."
    return "the CPU" if _device(spec) == "cpu" else spec.device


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
    except (OSError, ValueError, ImportError) as error:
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
