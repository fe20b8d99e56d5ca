"""steerboard chat."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from harness.errors import SteerboardError

if TYPE_CHECKING:
    from harness.records import Item
    from harness.runner.rows import Recipe
    from harness.runner.workbench import Workbench
    from harness.steering import Steering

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
    from harness.api import open_row
    from harness.progress import say

    with open_row(folder, row, concept, model) as (bench, recipe):
        talk = Conversation(bench, recipe, max_new_tokens)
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
    def __init__(self, bench: Workbench, recipe: Recipe, max_new_tokens: int) -> None:
        self.bench, self.recipe, self.steering = bench, recipe, bench.fitter.steering(recipe)
        decoding = bench.config.generation.updated(recipe.generation)
        self.decoding = decoding.model_copy(update={"max_new_tokens": max_new_tokens})
        self.history: tuple[tuple[str, str], ...] = ()
        self.last: Item | None = None

    def describe(self) -> str:
        settings = "".join(f", {name} {value}" for name, value in self.steering.settings.items())
        return f"{self.recipe.row} on {self.bench.spec.title}, for {self.recipe.concept.name}{settings}"

    def take(self, line: str) -> str | None:
        """Answers a message, or obeys a command and returns its reply."""
        from harness.records import Item
        from harness.steering import Steering

        command, *arguments = line.split()
        if command == "/strength":
            self._set_strength(arguments)
            return self.describe()
        if command == "/reset":
            self.history, self.last = (), None
        elif command == "/unsteered":
            if self.last is None:
                return "There is no message yet."
            self._stream(self.last, Steering())
        elif command.startswith("/"):
            return HELP
        else:
            answer = self._stream(item := Item(line, self.history), self.steering)
            self.history, self.last = (*self.history, ("user", line), ("assistant", answer)), item
        return None

    def _set_strength(self, arguments: list[str]) -> None:
        from harness.config.source import Source

        if not any("strength" in type(part).model_fields for part in self.recipe.methods):
            raise SteerboardError("this row has no strength")
        if not arguments:
            raise SteerboardError("give a number, such as /strength 0.4")
        typed = Source({"strength": arguments[0] if len(arguments) == 1 else arguments})
        recipe = replace(self.recipe, methods=tuple(part.changed(typed) for part in self.recipe.methods))
        self.steering, self.recipe = self.bench.fitter.steering(recipe), recipe

    def _stream(self, item: Item, steering: Steering) -> str:
        from harness.engine.request import Request
        from harness.progress import printable
        from harness.runner.answering import seed_of

        model, tokens, printed = self.bench.model, [], 0
        prompt = model.prompt(item, steering, self.decoding.max_new_tokens)

        def show(_: int, token: int) -> None:
            nonlocal printed
            tokens.append(token)
            text = model.tokenizer.decode(tokens, skip_special_tokens=True)
            if not text.endswith("\ufffd"):  # the rest of a character is still to come
                print(printable(text[printed:]), end="", file=sys.stdout, flush=True)
                printed = len(text)

        request = Request(prompt, self.decoding, steering.edits, seed_of(model.seed, item), steering.program)
        [done] = self.bench.generate([request], steering.adapter, show)
        print()
        return model.chat.read(prompt, done.tokens)[0]
