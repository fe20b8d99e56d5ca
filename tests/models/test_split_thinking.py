import pytest

from harness.model.thinking import split_thinking

ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"


@pytest.mark.parametrize(
    "reply",
    [
        "<think>Paris?</think>Boil it.",
        "\n<think>\nParis?\n</think>\n\nBoil it.",
        "Paris?</think>Boil it.",
        "Paris?\n</think>\n\nBoil it.",
        "Paris? </think> Boil it.",
        "[THINK]Paris?[/THINK]Boil it.",
        "<|channel>thought\nParis?<channel|>Boil it.",
        "<seed:think>Paris?</seed:think>Boil it.",
        "<think></think><think>Paris?</think>Boil it.",
        f"{ANALYSIS}Paris?{FINAL}Boil it.<|return|>",
        f"<|start|>assistant{ANALYSIS}Paris?{FINAL}Boil it.",
        f"Paris?{FINAL}Boil it.",
        "analysisParis?assistantfinalBoil it.",
    ],
)
def test_every_format_gives_the_same_answer(reply):
    assert split_thinking(reply) == ("Boil it.", "Paris?")


@pytest.mark.parametrize(
    "opening",
    ["<think>", "[THINK]", "<|channel>thought\n", "<seed:think>", ANALYSIS, "<think></think><think>"],
)
def test_unfinished_thinking_is_no_answer(opening):
    assert split_thinking(f"{opening}Paris, or") == ("", "Paris, or")


def test_a_final_channel_alone_has_no_thinking():
    assert split_thinking("<|channel|>final<|message|>Boil it.<|return|>") == ("Boil it.", None)


@pytest.mark.parametrize(
    "answer",
    [
        "Qwen writes <think> first and </think> when it is done.",
        "It writes <think>, then\n</think>\nThen it answers.",
        "Split the text at `</think>` and keep the rest.",
        'Use text.split("</think>")[-1].',
        "The tag </think> ends the reasoning.",
        "</think> is a closing tag.",
        "It ends with [/THINK].",
        "It ends with </think>",
        "Like this:\n```\n</think>\n```\nDone.",
        "The answer follows <|channel|>final<|message|> in that format.",
        "analysis is the first step.",
    ],
)
def test_talk_about_the_tags_is_not_cut(answer):
    assert split_thinking(answer) == (answer, None)
