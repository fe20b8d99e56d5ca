"""The local judge's models give on a GPU what they give on the CPU. They are tiny and random here."""

from functools import cache

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    BertConfig,
    BertModel,
    DebertaV2Config,
    DebertaV2ForSequenceClassification,
    PreTrainedTokenizerFast,
)

from harness.judges.local import entailment, meaning
from harness.judges.local.models import device

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
TEXTS = ["owls hunt", "owls hunt at night. " * 30, "night"]
SIZES = {"vocab_size": 7, "hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32}


def test_a_gpu_reads_as_the_cpu_does(monkeypatch):
    vocabulary = ["[UNK]", "[CLS]", "[SEP]", "owls", "hunt", "at", "night"]
    words = Tokenizer(models.WordLevel({word: id for id, word in enumerate(vocabulary)}, "[UNK]"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, cls_token="[CLS]", sep_token="[SEP]")
    relative = {"relative_attention": True, "position_buckets": 256, "position_biased_input": False}
    classifier = DebertaV2ForSequenceClassification(
        DebertaV2Config(**SIZES, **relative, pooler_hidden_size=32, num_hidden_layers=12)
    ).eval()
    encoder = BertModel(BertConfig(**SIZES)).eval()
    monkeypatch.setattr(entailment, "classifier", lambda: (classifier.to(device()), tokenizer))
    monkeypatch.setattr(meaning, "encoder", lambda: (encoder.to(device()), tokenizer))

    def read():
        monkeypatch.setattr(entailment, "_positions", cache(entailment._positions.__wrapped__))
        found = zip(
            entailment.entailments([(text, "owls") for text in TEXTS]), meaning.meanings(TEXTS), strict=True
        )
        return np.array(
            [[one.log_odds, *one.states, *one.statement_states, *other.whole] for one, other in found]
        )

    on_gpu = read()
    assert classifier.device.type == "cuda"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert on_gpu == pytest.approx(read(), abs=1e-4)
