"""The one error that users are meant to read, and failures as values."""

import errno
import sqlite3
import sysconfig
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")


class SteerboardError(Exception):
    """A fault that the user can mend. The command prints it without a traceback."""


def did_you_mean(typed: object, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence that points from a mistyped name to the nearest real one, or lists them all."""
    names = {name.casefold(): name for name in known}
    if nearest := get_close_matches(str(typed).casefold(), names, n=1, cutoff=cutoff):
        return f"Did you mean '{names[nearest[0]]}'?"
    return f"Choose from: {', '.join(sorted(names.values()))}." if names else "There are none."


@dataclass(frozen=True)
class Failure:
    """Stands in for a result that a method or a task could not give. The rest of the run goes on."""

    reason: str


NOT_YET = Failure("this has not been computed yet")  # in a preview, which computes nothing


def attempt(work: Callable[..., Result], *arguments: Any) -> Result | Failure:
    """The work's result, or its error as a value. A full disk would fail everything, so it is raised."""
    try:
        return work(*arguments)
    except SteerboardError as error:
        return Failure(str(error))
    except Exception as error:
        if isinstance(error, sqlite3.Error) or getattr(error, "errno", None) in (errno.ENOSPC, errno.EFBIG):
            raise
        where = _blamed_frame(error)
        return Failure(f"{type(error).__name__}: {error} ({Path(where.filename).name}:{where.lineno})")


def _blamed_frame(error: Exception) -> traceback.FrameSummary:
    """The last line of the user's own code that led to the error, or else the line that raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    libraries = [str(Path(__file__).parent), sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")]
    for frame in reversed(frames):
        file = Path(frame.filename)
        if file.is_file() and not any(map(file.is_relative_to, libraries)):
            return frame
    return frames[-1]


def or_raise(result: Result | Failure) -> Result:
    """For work that stands alone, where a failure is an error."""
    if isinstance(result, Failure):
        raise SteerboardError(result.reason)
    return result
