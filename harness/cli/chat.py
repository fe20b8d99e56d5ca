"""steerboard chat."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from harness.errors import SteerboardError

if TYPE_CHECKING:
    from harness.records import Item
    from harness.runner.variants import Variant

HELP = """/strength X [Y ...]  steer at another strength, in the row's unit
/unsteered           answer the last message again, without steering
/reset               forget the conversation
/quit                leave"""


def chat(
    folder: Annotated[Path, typer.Argument(help="The results of a finished run.")],
    row: Annotated[str, typer.Argument(help="One of its methods.")],
    concept: Annotated[str | None, typer.Option(help="Needed where the run has several.")] = None,
    model: Annotated[str | None, typer.Option(help="Needed where the run has several.")] = None,
    max_new_tokens: Annotated[int, typer.Option(min=1)] = 256,
) -> None:
    """Talk to a row of a run, at its tuned strength."""
    from harness.progress import say
    from harness.runner.reopen import open_variant

    talk = Conversation(open_variant(folder, row, concept, model), max_new_tokens)
    say(f"{talk.describe()}\n{HELP}")
    while True:
        try:
            line = input("> ").strip()
        except (EOFError, KeyboardInterrupt):
            return
        if line == "/quit":
            return
        try:
            if line and (reply := talk.take(line)):
                say(reply)
        except SteerboardError as error:
            say(f"Error: {error}")
        except KeyboardInterrupt:
            say("\n(stopped)")


class Conversation:
    def __init__(self, variant: Variant, max_new_tokens: int) -> None:
        self.variant = variant
        self.decoding = variant.decoding.model_copy(update={"max_new_tokens": max_new_tokens})
        self.history: tuple[tuple[str, str], ...] = ()
        self.last: Item | None = None

    def describe(self) -> str:
        recipe = self.variant.recipe
        settings = "".join(f", {name} {value}" for name, value in self.variant.settings.items())
        return f"{recipe.row}, for {recipe.concept.name}{settings}"

    def take(self, line: str) -> str | None:
        """Answers a message, or obeys a command and returns its reply."""
        from harness.records import Item

        command, *arguments = line.split()
        if command == "/strength":
            if not arguments:
                raise SteerboardError("give a number, such as /strength 0.4")
            typed: Any = arguments[0] if len(arguments) == 1 else arguments
            self.variant = self.variant.with_strength(typed)
            return self.describe()
        if command == "/reset":
            self.history, self.last = (), None
        elif command == "/unsteered":
            if self.last is None:
                return "There is no message yet."
            self._stream(self.last, self.variant.unsteered())
        elif command.startswith("/"):
            return HELP
        else:
            self.last = Item(line, self.history)
            answer = self._stream(self.last, self.variant)
            self.history = (*self.history, ("user", line), ("assistant", answer))
        return None

    def _stream(self, item: Item, variant: Variant) -> str:
        from harness.escaping import visible
        from harness.tasks.requests import Sampling

        tokens, printed = [], 0

        def show(_: int, token: int) -> None:
            nonlocal printed
            tokens.append(token)
            text = variant.tokenizer.decode(tokens, skip_special_tokens=True)
            if not text.endswith("\ufffd"):  # the rest of a character is still to come
                print(visible(text[printed:]), end="", file=sys.stdout, flush=True)
                printed = len(text)

        [answer] = variant.answer([item], Sampling(self.decoding, variant.recipe.seed), show)
        print()
        return answer.text
