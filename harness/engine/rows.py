"""A request or a continuation, while a back end works on it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from torch import Tensor, nn

from harness.engine.memory import out_of_memory
from harness.engine.request import Completion, Continuation, OnToken, Request, RowError
from harness.model.edits import EditError, Editor
from harness.model.memories import Remembered

Job = TypeVar("Job", Request, Continuation)
NO_TOKEN = -1  # is drawn from logits that are not finite
NOT_FINITE = "The model's logits are not finite. Lower the strength, or use bfloat16 or float32."


@dataclass(eq=False)
class Row(Generic[Job]):
    index: int
    job: Job
    answer: list[int] = field(default_factory=list)  # the tokens that follow the prompt, so far
    remembered: Remembered = field(default_factory=dict)
    is_twin: bool = False  # it runs the prompt that the row before it is contrasted with
    twins: list["Row[Any]"] = field(init=False, default_factory=list)  # at most one

    def __post_init__(self) -> None:
        if contrast := self.job.contrast:
            job = replace(self.job, prompt=contrast.prompt, contrast=None)
            self.twins.append(Row(self.index, job, answer=self.answer, is_twin=True))

    @property
    def length(self) -> int:
        return len(self.job.prompt) + len(self.answer)

    @property
    def final_length(self) -> int:
        """The most that it may reach."""
        if isinstance(self.job, Request):
            return len(self.job.prompt) + self.job.decoding.max_new_tokens
        return self.length


def with_twins(rows: Iterable[Row[Any]]) -> list[Row[Any]]:
    return [one for row in rows for one in (row, *row.twins)]


def advance(
    row: Row[Request], token: int, stops: Collection[int], on_token: OnToken | None
) -> Completion | None:
    """Adds a token to the answer, and returns the answer if that ends it."""
    if token == NO_TOKEN:
        raise RowError(row.index, NOT_FINITE)
    if token in stops:
        return Completion(row.index, tuple(row.answer), "stop")
    row.answer.append(token)
    if on_token:
        on_token(row.index, token)
    if row.job.until and row.job.until(row.answer):
        return Completion(row.index, tuple(row.answer), "stop")
    if len(row.answer) == row.job.decoding.max_new_tokens:
        return Completion(row.index, tuple(row.answer), "length")
    return None


def editor_for(blocks: nn.ModuleList, rows: Sequence[Row]) -> Editor:
    with blaming(rows):
        edits, lengths = [row.job.edits for row in rows], [len(row.job.prompt) for row in rows]
        return Editor(blocks, edits, lengths, [row.remembered for row in rows])


@contextmanager
def blaming(rows: Sequence[Row]) -> Iterator[None]:
    """Reports the failure of an edit as that of its row. `rows` are those of the editor."""
    try:
        yield
    except EditError as error:
        if error.__cause__ and out_of_memory(error.__cause__):
            raise error.__cause__ from None
        raise RowError(rows[error.row].index, str(error)) from error


def require_finite(values: Tensor, rows: Sequence[Row]) -> None:
    """Blames the first row whose value is not finite."""
    if bad := (~values.isfinite()).nonzero().flatten().tolist():
        raise RowError(rows[bad[0]].index, NOT_FINITE)


def smaller_batch(error: Exception, rows: Sequence[Row], limit: int) -> int:
    """How many rows to try after `rows`, of at most `limit`, ran out of memory. Raises other errors."""
    if not out_of_memory(error):
        raise error
    if limit == 1:
        message = (
            f"Out of memory on a single row of {rows[0].length} tokens. Shorten it, or use a smaller model."
        )
        raise RowError(rows[0].index, message) from error
    return max(1, len(rows) // 2)
