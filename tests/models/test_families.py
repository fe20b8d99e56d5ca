"""Each family, with each kind of steering, answers as the stock model does under a plain hook."""

from contextlib import ExitStack
from operator import attrgetter

import pytest
import torch
import transformers
from checkpoints import random_sae, save_sae
from tiny import SIZES
from torch.nn.functional import normalize

from harness.config.decoding import Decoding
from harness.config.models import ModelSpec
from harness.engine.backend import open_backend
from harness.engine.request import Continuation, Request
from harness.errors import SteerboardError
from harness.methods.base import method
from harness.model.loading import load_model
from harness.records import Concept, Example, Item

WINDOWS = {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"] * 2}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
LINEAR = {
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
PER_LAYER = {"vocab_size_per_layer_input": 259, "hidden_size_per_layer_input": 8, "num_kv_shared_layers": 2}
# As in Gemma 4 E2B, the default layer is the first that takes its keys from an earlier one.
SHARED_KEYS = {
    "num_hidden_layers": 6,
    "num_kv_shared_layers": 4,
    "layer_types": WINDOWS["layer_types"][:2] * 3,
}
TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
# These families are published with a vision tower.
VISION = {
    "llama4": TOWER | {"vision_output_dim": 16, "projector_input_dim": 16, "projector_output_dim": 16},
    "gemma3": TOWER,
    "gemma4": TOWER | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 16},
    "qwen3_5": {
        "hidden_size": 16,
        "intermediate_size": 16,
        "depth": 1,
        "num_heads": 2,
        "out_hidden_size": 32,
    },
    "mistral3": TOWER,
}
STEERED = {
    "llama": {},
    "llama4": {**EXPERTS, "intermediate_size_mlp": 64, "attention_chunk_size": 16},
    "gemma2": WINDOWS,
    "gemma3": WINDOWS,
    "gemma4": {**WINDOWS, **PER_LAYER, **SHARED_KEYS, "global_head_dim": 16},
    "qwen3": {},
    "qwen3_5": LINEAR,
    "gpt_oss": {**WINDOWS, **EXPERTS},
    "mistral3": {},
    "olmo2": {},
    "olmo3": WINDOWS,
}
REFUSED = {
    "qwen4_text": {**LINEAR, "hc_lowrank": 4, "indexer_head_dim": 8},
    "gemma3n_text": {**WINDOWS, **PER_LAYER, "laurel_rank": 4, "activation_sparsity_pattern": [0.0] * 4},
}
EXAMPLES = (Example("Tea is hot.", 1, "Hi"), Example("Ice is not.", 0, "Hi"), Example("More tea.", 1, "So?"))
TEA = Concept("tea", examples=EXAMPLES)
QUESTIONS, NEW_TOKENS, STRENGTH = ("Why?", "Name a warm drink."), 4, 0.8


def save(folder, tokenizer, family, changes):
    """Returns the stock model."""
    torch.manual_seed(0)
    sizes = SIZES | {"vocab_size": 259, "pad_token_id": 0} | changes
    maker = transformers.AutoModelForCausalLM
    if family in VISION:
        sizes = {"text_config": sizes, "vision_config": dict(VISION[family])}
        maker = transformers.AutoModelForImageTextToText
    stock = maker.from_config(transformers.AutoConfig.for_model(family, **sizes)).eval().requires_grad_(False)
    stock.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return stock


def text_part(stock, path):
    parts = stock.named_modules()
    return next(part for name, part in parts if name.endswith(f"layers.{path}") and "vision" not in name)


def stock_answers(stock, tokenizer, system, hooks):
    """Each question's greedy answer, and the log-probabilities of all their tokens."""
    answers, chances = [], []
    for question in QUESTIONS:
        turns = [{"role": "system", "content": system}, {"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
        answer = []
        with ExitStack() as stack:
            for part, hook in hooks.items():
                stack.enter_context(part.register_forward_hook(hook))
            for _ in range(NEW_TOKENS):
                best = stock(torch.tensor([prompt + answer])).logits[0, -1].log_softmax(dim=0).max(dim=0)
                answer.append(best.indices.item())
                chances.append(best.values.item())
        answers.append(tuple(answer))
    return answers, chances


def our_answers(model, backend, steering):
    prompts = [model.prompt(Item(question), steering) for question in QUESTIONS]
    decoding = Decoding(max_new_tokens=NEW_TOKENS, temperature=0)
    how = {"edits": steering.edits, "adapter": steering.adapter}
    completions = backend.generate([Request(prompt, decoding, **how) for prompt in prompts])
    answers = [done.tokens for done in sorted(completions, key=attrgetter("index"))]
    likelihoods = backend.likelihoods(
        [Continuation(*pair, **how) for pair in zip(prompts, answers, strict=True)]
    )
    return answers, [p for one in sorted(likelihoods, key=attrgetter("index")) for p in one.log_probabilities]


def stock_diffmean(stock, model, block):
    states = {0: [], 1: []}
    for example in EXAMPLES:
        prompt, text = model.encode(example)
        seen = []
        with block.register_forward_hook(lambda _, __, hidden, seen=seen: seen.append(hidden)):
            stock(torch.tensor([prompt + text]))
        states[example.label].append(seen[0][0, len(prompt) :])
    return normalize(torch.cat(states[1]).mean(dim=0) - torch.cat(states[0]).mean(dim=0), dim=0)


def lora_hooks(stock, weights, scale):
    hooks = {}
    for name in (name for name in weights if ".lora_A." in name):
        change = scale * weights[name.replace("lora_A", "lora_B")] @ weights[name]
        part = text_part(stock, name.partition(".lora_A.")[0].partition("layers.")[2])
        hooks[part] = lambda _, inputs, output, change=change: output + inputs[0] @ change.T
    return hooks


@pytest.mark.parametrize("family", STEERED)
def test_a_prompt_a_vector_an_sae_and_lora(tmp_path, byte_tokenizer, family):
    stock = save(tmp_path, byte_tokenizer, family, STEERED[family])
    model = load_model(ModelSpec(name=str(tmp_path), dtype="float32", device="cpu"), system_prompt="Hi.")
    backend, layer = open_backend(model.module, ()), model.layer(None)
    block = text_part(stock, layer)
    _, plain = stock_answers(stock, byte_tokenizer, "Hi.", {})

    def fitted(name, **options):
        chosen = method.find(name)(**options)
        weights = chosen.fit(model, TEA)
        return chosen.steer(model, TEA, weights), weights

    def check(steering, hooks):
        answers, chances = our_answers(model, backend, steering)
        expected = stock_answers(stock, byte_tokenizer, f"Hi. {steering.system}".strip(), hooks)
        assert answers == expected[0]
        assert chances == pytest.approx(expected[1], abs=1e-4)
        assert chances != pytest.approx(plain, abs=1e-3)

    def adding(unit):
        return {block: lambda _, __, hidden: hidden + STRENGTH * model.norms[layer] * unit}

    check(fitted("prompt", template="steer")[0], {})
    check(fitted("diffmean", strength=STRENGTH)[0], adding(stock_diffmean(stock, model, block)))
    steering, weights = fitted("sae_auroc", sae=save_sae(tmp_path, layer=layer), strength=STRENGTH)
    check(steering, adding(normalize(random_sae(layer)[1])[weights["features"][0]]))
    steering, weights = fitted("lora", epochs=2, lr=0.05, rank=4, alpha=32)
    hooks = lora_hooks(stock, weights, scale=32 / 4)
    assert len(hooks) == 4
    check(steering, hooks)


@pytest.mark.parametrize("family", REFUSED)
def test_several_residual_streams_are_refused_unless_the_model_only_judges(tmp_path, byte_tokenizer, family):
    save(tmp_path, byte_tokenizer, family, REFUSED[family])
    spec = ModelSpec(name=str(tmp_path), dtype="float32", device="cpu")
    with pytest.raises(SteerboardError, match="several residual streams"):
        load_model(spec)
    assert load_model(spec, steered=False).depth == 4
