"""Text to tokens and back, in the model's own chat format."""

import re
from collections.abc import Iterable, Sequence
from datetime import date
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from harness.errors import SteerboardError
from harness.model.thinking import CHANNEL, MARKS, TAGS, open_mark, split_thinking

Turns = Sequence[tuple[str, str]]  # role, content

# The template arguments that control thinking, with the values that turn it off.
SWITCHES: dict[str, Any] = {
    "enable_thinking": False,
    "thinking": False,
    "thinking_budget": 0,
    "reasoning_effort": "none",
}
# Private characters. One stands in for a special token that a user typed, and one for an answer.
_TYPED, _ANSWER = "\U0010fffd", "\U0010fffc"
_HELLO = [("user", "Hello")]
# Some templates print the date, which would change the answers daily.
_NOW, _TODAY = re.compile(r"""strftime_now\(["'](.*?)["']\)"""), date(2025, 1, 1)


class Chat:
    def __init__(
        self,
        tokenizer: Any,
        template: str | None = None,
        arguments: dict | None = None,
        eos_tokens: Iterable[int] = (),
    ) -> None:
        """`eos_tokens` are those that the model's configs list."""
        self.tokenizer, self._eos_tokens = tokenizer, {tokenizer.eos_token_id, *eos_tokens}
        self.is_plain = not (template or tokenizer.chat_template)
        source = "" if self.is_plain else tokenizer.get_chat_template(template)
        self._template = _NOW.sub(lambda call: repr(_TODAY.strftime(call[1])), source)
        self._marks = [mark for mark in (*TAGS, *TAGS.values(), CHANNEL) if mark in self._template]
        self._arguments = dict(arguments or {})
        self._is_asked_to_think = any(self._arguments.get(name) not in (None, 0, "none") for name in SWITCHES)
        self._switches = {} if self._is_asked_to_think else self._find_switches()
        self._arguments |= self._switches
        special = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        special.sort(key=len, reverse=True)
        self._special = re.compile("|".join(map(re.escape, [*special, _TYPED])))

    def prompt(
        self, system: str, instruction: str, history: Turns = (), final: bool = False
    ) -> tuple[int, ...]:
        """The tokens up to the start of the reply. With `final`, up to the answer, past any thinking."""
        if self.is_plain:
            return self.start + self.encode(self.text(system, instruction, history))
        turns = self._turns(system, instruction, history)
        typed = [match for _, text in turns for match in self._special.findall(text)]
        masked = [(role, self._special.sub(_TYPED, text)) for role, text in turns]
        first, *rest = self._begin(masked, final).split(_TYPED)
        tokens = self.tokenizer.encode(first, add_special_tokens=False)
        for text, piece in zip(typed, rest, strict=True):
            tokens += [*self.encode(text), *self.tokenizer.encode(piece, add_special_tokens=False)]
        return tuple(tokens)

    def text(self, system: str, instruction: str, history: Turns = (), final: bool = False) -> str:
        """The prompt as text, for tools that tokenise it themselves."""
        turns = self._turns(system, instruction, history)
        if self.is_plain:
            return "\n\n".join(text for _, text in turns if text)
        return self._begin(turns, final)

    @cached_property
    def start(self) -> tuple[int, ...]:
        """What goes before plain text. Never empty, so that no word of the text is the attention sink."""
        known = (self.tokenizer.bos_token_id, self.tokenizer.eos_token_id, 0)
        return (next(token for token in known if token is not None),)

    def encode(self, text: str) -> tuple[int, ...]:
        """Text as text: nothing is added, and a typed special token is not one."""
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))

    def read(self, prompt: Sequence[int], tokens: Sequence[int]) -> tuple[str, str | None]:
        """The answer, and any thinking before it."""
        text = open_mark(self.tokenizer.decode(list(prompt[-64:]))) + self.tokenizer.decode(list(tokens))
        answer, thinking = split_thinking(text)
        if answer == text.strip():
            return self.tokenizer.decode(list(tokens), skip_special_tokens=True).strip(), None
        return self._special.sub("", answer).strip(), thinking and self._special.sub("", thinking).strip()

    @cached_property
    def turn_ends(self) -> frozenset[int]:
        """The tokens with which the template ends an answer."""
        answered = [*_HELLO, ("assistant", _ANSWER)]
        conversations = [answered]
        if not self._is_asked_to_think:  # what ends an earlier turn of gpt-oss also ends its thinking
            conversations.append([*answered, *_HELLO])
        tails = [self._probe(turns, reply=False).partition(_ANSWER)[2].lstrip() for turns in conversations]
        added = self.tokenizer.added_tokens_decoder
        return frozenset(
            token for token, text in added.items() if any(tail.startswith(text.content) for tail in tails)
        )

    @property
    def traits(self) -> dict[str, Any]:
        """What decides prompts and replies beyond the plain use of the template. Empty for most models."""
        traits = {
            "template_arguments": self._switches,
            "thinking_marks": self._marks,
            "answer_opening": self._answer_opening,
            "unlisted_turn_ends": sorted(self.turn_ends - self._eos_tokens),
        }
        return {name: value for name, value in traits.items() if value}

    def _find_switches(self) -> dict[str, Any]:
        """The arguments that turn this template's thinking off."""
        if CHANNEL in self._marks:  # gpt-oss has no lower effort, and is sent to its final channel
            return {"reasoning_effort": "low"}
        usual = self._probe(_HELLO)
        for name, off in SWITCHES.items():
            if name in self._template and self._probe(_HELLO, **{name: off}) not in ("", usual):
                return {name: off}
        return {}

    @cached_property
    def _answer_opening(self) -> str:
        """What the template puts between the prompt and an answer, such as the name of a channel."""
        prompt = self._probe(_HELLO)
        before, found, _ = self._probe([*_HELLO, ("assistant", _ANSWER)], reply=False).partition(_ANSWER)
        if not found or not before.startswith(prompt) or open_mark(prompt):
            return ""
        opening = before.removeprefix(prompt)
        return opening if opening.strip() else ""

    def _begin(self, turns: Turns, final: bool) -> str:
        try:
            text = self._render(turns)
            if final or not self._is_asked_to_think:
                text += self._answer_opening
            if final and open_mark(text):
                answered = self._render([*turns, ("assistant", _ANSWER)], reply=False)
                text = answered.rpartition(_ANSWER)[0] or text
                text += MARKS.get(open_mark(text), "")
        except TemplateError as error:
            raise SteerboardError(
                f"the model's chat template refuses {turns[-1][1][:40]!r}: {error}"
            ) from None
        return text

    @cached_property
    def _has_system_role(self) -> bool:
        return _TYPED in self._probe([("system", _TYPED), *_HELLO])

    def _turns(self, system: str, instruction: str, history: Turns) -> Turns:
        turns = [*history, ("user", instruction)]
        if turns[0][0] == "system":
            system = f"{system}\n\n{turns.pop(0)[1]}".strip()
        if system and (self.is_plain or self._has_system_role):
            turns.insert(0, ("system", system))
        elif system:
            turns[0] = (turns[0][0], f"{system}\n\n{turns[0][1]}")
        return turns

    def _probe(self, turns: Turns, reply: bool = True, **arguments: Any) -> str:
        """What the template makes of these turns, or "" if it refuses them."""
        try:
            return "" if self.is_plain else self._render(turns, reply, **arguments)
        except TemplateError:
            return ""

    def _render(self, turns: Turns, reply: bool = True, **arguments: Any) -> str:
        return self.tokenizer.apply_chat_template(
            [{"role": role, "content": text} for role, text in turns],
            chat_template=self._template,
            tokenize=False,
            add_generation_prompt=reply,
            **(self._arguments | arguments),
        )
