"""Templates in the manner of the published ones, on a model that is scripted to give one reply."""

from itertools import pairwise

import pytest
import torch
from tiny import tiny_module

import harness
from harness.config.models import ModelSpec
from harness.model.chat import Chat
from harness.model.loading import chat_traits
from harness.model.model import Model
from harness.records import CRITERIA, Example, Item


def template(answer="", reply="", end="<|im_end|>", head=""):
    """`answer` goes before a given answer, and `reply` before one that is to be generated."""
    return (
        head + "{% for m in messages %}<|im_start|>{{ m.role }}:"
        "{% if m.role == 'assistant' %}" + answer + "{% endif %}{{ m.content }}" + end + "{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant:" + reply + "{% endif %}"
    )


EMPTY, FINAL = "<think></think>", "<|channel|>final<|message|>"
QWEN3 = template(EMPTY, "{% if enable_thinking is false %}" + EMPTY + "{% endif %}")
QWEN3_5 = template(EMPTY, "<think>{% if enable_thinking is false %}</think>{% endif %}")
ALWAYS = template("", "<think>")
GPT_OSS = template(FINAL, head="Effort: {{ reasoning_effort | default('medium') }}")
ON = {"enable_thinking": True}


@pytest.mark.parametrize(
    ("source", "arguments", "reply", "answer"),
    [
        (QWEN3, {}, EMPTY, EMPTY),
        (QWEN3, ON, "", EMPTY),
        (QWEN3_5, {}, EMPTY, EMPTY),
        (QWEN3_5, ON, "<think>", EMPTY),
        (ALWAYS, {}, "<think>", ""),
        (template("<think>", "<think>"), {}, "<think>", EMPTY),
        (GPT_OSS, {}, FINAL, FINAL),
        (GPT_OSS, {"enable_thinking": False}, FINAL, FINAL),
        (GPT_OSS, {"reasoning_effort": "high"}, "", FINAL),
    ],
)
def test_thinking_is_off_unless_asked_for_and_closed_before_an_example(
    byte_tokenizer, source, arguments, reply, answer
):
    model = Model(tiny_module(vocab_size=259), Chat(byte_tokenizer, source, arguments))
    assert byte_tokenizer.decode(model.prompt(Item("Hi"))).endswith(
        f"Hi<|im_end|><|im_start|>assistant:{reply}"
    )
    prompt, _ = model.encode(Example("Hello.", 1, "Hi"))
    assert byte_tokenizer.decode(prompt).endswith(f"Hi<|im_end|><|im_start|>assistant:{answer}")


@pytest.mark.parametrize(
    ("source", "arguments"),
    [
        (GPT_OSS, {"reasoning_effort": "low"}),
        (template(head="{% if thinking_budget == 0 %}Be quick.{% endif %}"), {"thinking_budget": 0}),
        (template(head="{% if thinking is not false %}Think.{% endif %}"), {"thinking": False}),
        (template(head="{% if enable_thinking %}Think.{% endif %}"), None),
    ],
)
def test_the_traits_name_the_switch(byte_tokenizer, source, arguments):
    assert Chat(byte_tokenizer, source).traits.get("template_arguments") == arguments


def test_thinking_that_the_prompt_opened_with_a_budget_is_not_the_answer(byte_tokenizer):
    opening = "{% if thinking_budget == 0 %}<seed:think><seed:cot_budget_reflect>{% endif %}"
    chat = Chat(byte_tokenizer, template(reply=opening))
    assert chat.read(chat.prompt("", "Hi"), chat.encode("No budget.")) == ("", "No budget.")
    assert chat.text("", "Hi", final=True).endswith("assistant:")


def scripted(folder, tokenizer, source, script):
    """Its blocks add nothing, and its head maps each token of the script to the next."""
    tokenizer.add_tokens([word for word in script if word.startswith("<|")], special_tokens=True)
    tokenizer.add_tokens([word for word in script if len(word) > 1 and not word.startswith("<|")])
    tokenizer.chat_template = source
    module = tiny_module(vocab_size=len(tokenizer)).requires_grad_(False)
    for block in module.model.layers:
        block.self_attn.o_proj.weight.zero_()
        block.mlp.down_proj.weight.zero_()
    module.lm_head.weight.zero_()
    for number, (token, following) in enumerate(pairwise(tokenizer.convert_tokens_to_ids(script))):
        module.model.embed_tokens.weight[token] = torch.eye(32)[number]
        module.lm_head.weight[following, number] = 10
    module.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


THINKS = [":", "<think>", "Paris?", "</think>", "Boil it.", "<|im_end|>"]


@pytest.mark.parametrize(
    ("source", "arguments", "script", "thinking"),
    [
        (QWEN3, {}, THINKS, None),
        (QWEN3, ON, THINKS, "Paris?"),
        (ALWAYS, {}, THINKS, "Paris?"),
        (GPT_OSS, ON, [":", "<|channel|>", "final", "<|message|>", "Boil it.", "<|im_end|>"], None),
        (template(end="<|over|>"), {}, [":", "Boil it.", "<|over|>", "And then?", "<|im_end|>"], None),
    ],
)
def test_a_run_keeps_the_answer_alone(tmp_path, byte_tokenizer, source, arguments, script, thinking):
    name = scripted(tmp_path / "model", byte_tokenizer, source, script)
    config = {
        "model": {"name": name, "dtype": "float32", "chat_template_args": arguments},
        "judge": "none",
        "generation": {"max_new_tokens": 8, "temperature": 0},
        "concepts": ["tea"],
        "methods": {"baseline": {}},
        "tasks": {"everyday": {"limit": 1, "metrics": ["rep3"]}},
    }
    [sample] = harness.run(config, tmp_path / "out").run.samples
    assert (sample.answer, sample.thinking) == ("Boil it.", thinking)
    assert chat_traits(ModelSpec(name=name, chat_template_args=arguments))


class Silent(harness.Scorer):
    def __init__(self, name):
        self.name = name

    def key(self, answer):
        return [answer.text]

    def score(self, answers):
        raise AssertionError("thinking is never judged")


def test_tuning_says_that_the_answers_never_left_their_thinking(tmp_path, byte_tokenizer):
    @harness.judge_kind("unasked")
    class Unasked(harness.JudgeSettings):
        def scorers(self):
            return tuple(map(Silent, CRITERIA))

        def identity(self):
            return {}

    config = {
        "model": {"name": scripted(tmp_path / "model", byte_tokenizer, ALWAYS, THINKS), "dtype": "float32"},
        "judge": {"kind": "unasked"},
        "generation": {"max_new_tokens": 1, "temperature": 0},
        "concepts": ["tea"],
        "methods": {"prompt": {"template": {"sweep": ["lead", "direct"]}}},
        "tasks": {"everyday": {"limit": 1, "metrics": ["rep3"]}},
    }
    with pytest.raises(harness.SteerboardError, match="to choose by: the answer never left its thinking"):
        harness.run(config, tmp_path / "out")
