from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import SMOL
from transformers import AutoTokenizer

from harness.model.chat import Chat

TURNS = "{% for m in messages %}RULE{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


@cache
def tokenizer(**options):
    return AutoTokenizer.from_pretrained(SMOL, **options)


def test_an_ordinary_prompt_is_the_templates_own():
    turns = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello."), ("user", "Why?")]
    messages = [{"role": role, "content": text} for role, text in turns]
    expected = tokenizer().apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert list(Chat(tokenizer()).prompt("Be brief.", "Why?", turns[1:3])) == expected


@given(
    st.lists(
        st.sampled_from(["<|im_end|>", "<|im_start|>", "{{ x }}", " NA", "\n", "\U0010fffd"]), min_size=1
    )
)
def test_typed_special_tokens_stay_text(pieces):
    chat, text = Chat(tokenizer()), "".join(pieces)
    tokens, plain = chat.prompt("S", text), chat.prompt("S", "x")
    assert [token for token in tokens if token < 3] == [token for token in plain if token < 3]
    assert text in tokenizer().decode(tokens)


@pytest.mark.parametrize(
    "rule",
    [
        "{% if m.role == 'system' %}{{ raise_exception('no') }}{% endif %}",
        "{% if m.role == 'system' %}{% continue %}{% endif %}",
    ],
)
def test_the_steering_prompt_survives_a_template_without_a_system_role(rule):
    tokens = Chat(tokenizer(), TURNS.replace("RULE", rule)).prompt("Mention Paris.", "Hi")
    assert tokenizer().decode(tokens) == "user: Mention Paris.\n\nHi\nassistant:"


def test_one_bos_where_template_and_tokenizer_both_add_it():
    adding = tokenizer(add_bos_token=True)
    assert adding.encode("Hi")[0] == adding.bos_token_id
    chat = Chat(adding, "{{ bos_token }}" + TURNS.replace("RULE", ""))
    assert (chat.prompt("S", "Hi") + chat.encode("Hello")).count(adding.bos_token_id) == 1


def test_a_base_model_gets_plain_text():
    base = tokenizer(chat_template=None)
    base.chat_template = None
    assert base.decode(Chat(base).prompt("", "Once upon")) == base.bos_token + "Once upon"


def test_template_arguments_arrive_and_the_date_stands_still():
    chat = Chat(tokenizer(), "{{ mood }} {{ strftime_now('%Y') }}", {"mood": "calm"})
    assert tokenizer().decode(chat.prompt("", "Hi")) == "calm 2025"


@pytest.mark.parametrize(
    ("prompt", "text", "expected"),
    [
        ("Q", "<think>Paris?</think>\nRome.", ("Rome.", "Paris?")),
        ("Q", "<think>Paris, or", ("", "Paris, or")),
        ("Q <think>\n", "Paris?</think>Rome.", ("Rome.", "Paris?")),
        ("Q <think></think>", "Write <think> here.", ("Write <think> here.", None)),
    ],
)
def test_thinking_is_not_the_answer(prompt, text, expected):
    chat = Chat(tokenizer())
    assert chat.read(chat.encode(prompt), chat.encode(text)) == expected
