"""Saves a model with random weights, for `python -m bench --model FOLDER`."""

import sys

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from bench.cases import SMOL

SMALL = {"hidden_size": 512, "num_hidden_layers": 12, "vocab_size": 49152, "eos_token_id": 2}
SHAPES = {
    "llama-8b": {
        "model_type": "llama",
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "vocab_size": 128256,
        "max_position_embeddings": 8192,
    },
    "smol-135m": {
        "model_type": "llama",
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": 30,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "vocab_size": 49152,
        "tie_word_embeddings": True,
    },
    "bloom-small": {"model_type": "bloom", **SMALL, "n_head": 8},
    # These two keep their families' sizes of head and numbers of experts.
    "qwen3.5-small": {
        "model_type": "qwen3_5_text",
        **SMALL,
        "intermediate_size": 1792,
        "num_attention_heads": 4,
        "num_key_value_heads": 1,
        "linear_num_key_heads": 8,
        "linear_num_value_heads": 8,
    },
    "gpt-oss-small": {
        "model_type": "gpt_oss",
        **SMALL,
        "intermediate_size": 512,
        "num_attention_heads": 16,
        "num_key_value_heads": 2,
        "num_local_experts": 32,
    },
}


def save(shape, folder):
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        module = AutoModelForCausalLM.from_config(AutoConfig.for_model(**SHAPES[shape]), dtype=torch.bfloat16)
    module.save_pretrained(folder, max_shard_size="5GB")  # as Llama 3.1 8B is published
    AutoTokenizer.from_pretrained(SMOL.format("135M")).save_pretrained(folder)


if __name__ == "__main__":
    save(*sys.argv[1:])
