"""Separates a reply's thinking from its answer."""

import re

TAGS = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",  # Mistral
    "<|channel>thought": "<channel|>",  # Gemma 4
    "<seed:think>": "</seed:think>",
}
# gpt-oss writes a series of messages, each on a channel. The final channel holds the answer.
CHANNEL = "<|channel|>"
ANALYSIS, FINAL = f"{CHANNEL}analysis<|message|>", f"{CHANNEL}final<|message|>"
MARKS = TAGS | {ANALYSIS: FINAL}

_MESSAGE_END = re.compile(r"<\|(?:end|return|call|start)\|>")
_WITHOUT_SPECIAL_TOKENS = re.compile(r"analysis(\S.*?)assistantfinal(.*)", re.DOTALL)
_SENTENCE_GOES_ON = re.compile(r" +[a-z(]|[.,;:!?)]|$")
_QUOTES = tuple("`'\"*\u2018\u2019\u201c\u201d")


def split_thinking(text: str) -> tuple[str, str | None]:
    """The answer, and the thinking before it, if any. A reply that never leaves its thinking gives ""."""
    text = text.strip()
    for opening, closing in TAGS.items():
        if text.startswith(opening):
            thinking, _, answer = text.removeprefix(opening).partition(closing)
            if answer.lstrip().startswith(opening):
                answer, more = split_thinking(answer)
                thinking = f"{thinking.strip()}\n{more}"
            return answer.strip(), thinking.strip()
    if text.removeprefix("<|start|>assistant").startswith(CHANNEL):
        return _split_channels(text)
    if match := _WITHOUT_SPECIAL_TOKENS.fullmatch(text):
        return match[2].strip(), match[1].strip()
    for opening, closing in MARKS.items():
        # The prompt may have opened the thinking, so that the reply only closes it.
        before, found, after = text.partition(closing)
        if found and opening not in before and not _is_mention(before, after):
            return split_thinking(opening + text)
    return text, None


def open_mark(prompt: str) -> str:
    """The mark with which a prompt ends by opening the thinking, or ""."""
    prompt = prompt.rstrip().removesuffix("<seed:cot_budget_reflect>")
    return next((opening for opening in MARKS if prompt.endswith(opening)), "")


def _split_channels(text: str) -> tuple[str, str | None]:
    answers, thoughts = [], []
    for message in text.split(CHANNEL)[1:]:
        header, _, content = message.partition("<|message|>")
        content = _MESSAGE_END.split(content)[0].strip()
        if header.startswith("final"):
            answers.append(content)
        else:
            thoughts.append(content)
    return answers[0] if answers else "", "\n".join(thoughts) if thoughts else None


def _is_mention(before: str, after: str) -> bool:
    """Whether the tag between two texts is talked about: quoted, in a code block, or a word of a sentence."""
    is_quoted = before.endswith(_QUOTES) and after.startswith(_QUOTES)
    is_code = before.count("```") % 2 == 1
    is_word = before[-1:] in ("", " ", "(") and _SENTENCE_GOES_ON.match(after) is not None
    return is_quoted or is_code or is_word
