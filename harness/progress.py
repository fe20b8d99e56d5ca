"""Shows long work, and the time left, on standard error, and keeps text fit for any terminal."""

import codecs
import io
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn

from harness.escaping import visible

Step = TypeVar("Step")
BAR_SECONDS = 0.1
LOG_SECONDS = 30  # between lines in a log, where no bar can be drawn
STAND_INS = str.maketrans(
    "\N{DAGGER}\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}\N{MULTIPLICATION SIGN}\N{HORIZONTAL ELLIPSIS}", "+---x."
)  # of the same width, so that a table's columns stay in line

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def _stand_in(error: Any) -> tuple[str, int]:
    lacking = error.object[error.start].translate(STAND_INS)
    return lacking.encode("ascii", "backslashreplace").decode(), error.start + 1


codecs.register_error("stand_in", _stand_in)


@contextmanager
def with_stand_ins(*streams: object) -> Iterator[None]:
    """Meanwhile, a character that a stream's encoding lacks is written in ASCII instead of raising."""
    with ExitStack() as stack:
        for stream in streams:
            if isinstance(stream, io.TextIOWrapper):
                stack.callback(stream.reconfigure, errors=stream.errors)
                stream.reconfigure(errors="stand_in")
        yield


def say(message: str) -> None:
    console.print(visible(message))


@contextmanager
def meter(total: int, title: str) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with each piece of work done, in steps or in parts of one."""
    started = shown = time.monotonic()
    columns = (TextColumn("{task.description}", markup=False), *Progress.get_default_columns()[1:])
    is_live, done = console.is_terminal or console.is_jupyter, 0.0

    def advance(amount: float) -> None:
        nonlocal done, shown
        done += amount
        if done and (now := time.monotonic()) - shown > (BAR_SECONDS if is_live else LOG_SECONDS):
            shown = now
            bar.update(task, completed=done)
            if not is_live:
                left = (now - started) * (total - done) / done
                say(f"{title}: {done:.0f}/{total}, about {left:.0f} s left")

    with Progress(
        *columns, MofNCompleteColumn(), console=console, transient=True, disable=not is_live
    ) as bar:
        task = bar.add_task(title, total=total)
        yield advance
    if (seconds := time.monotonic() - started) >= 1:
        say(f"{title}: {total} in {seconds:.0f} s")


def track(steps: Iterable[Step], total: int, title: str) -> Iterator[Step]:
    with meter(total, title) as advance:
        for step in steps:
            yield step
            advance(1)
