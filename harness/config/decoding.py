"""How tokens are drawn. Nothing else has a say: a checkpoint's own sampling defaults are ignored."""

from typing import Self

from pydantic import Field

from harness.config.base import Strict


class Decoding(Strict):
    """How tokens are drawn."""

    max_new_tokens: int = Field(128, ge=1)
    """The longest answer, in tokens."""
    temperature: float = Field(1.0, ge=0)
    """The temperature of sampling. 0 is greedy."""
    top_k: int = Field(0, ge=0)
    """Samples among this many of the likeliest tokens. 0 keeps every token."""
    top_p: float = Field(1.0, gt=0, le=1)
    """Samples among the likeliest tokens that together have this probability."""
    repetition_penalty: float = Field(1.0, gt=0)
    """Makes repeated tokens less likely. As in transformers, the prompt's tokens count too."""

    def updated(self, changes: "Decoding") -> Self:
        """These settings, overridden by those that `changes` states."""
        return self.model_copy(update=changes.model_dump(exclude_unset=True))
