"""Reads a user's text file. Every reader of one comes here."""

from pathlib import Path

from harness.errors import SteerboardError


def read_utf8(path: Path) -> str:
    """The text without a byte-order mark, with each line ending as a line feed."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = len(error.object[: error.end].splitlines())
        raise SteerboardError(
            f"{path}:{line}: the file has bytes here that are not UTF-8; save it as UTF-8"
        ) from None
    except OSError as error:
        raise SteerboardError(f"{path}: {error.strerror or error}") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise SteerboardError(f"{path}:{line}: there is a NUL byte, which no text has; save it as UTF-8")
    return text
