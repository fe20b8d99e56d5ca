from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, PositiveInt, PrivateAttr, ValidationInfo, model_validator

from harness.config.base import problem
from harness.config.templates import TemplateSource
from harness.errors import SteerboardError
from harness.judges import Writer, load_writer
from harness.methods.asking import checked
from harness.methods.base import method
from harness.methods.prompt import Prompt
from harness.records import KINDS, Concept
from harness.steering import Steering


@method("llm_prompt")
class LlmPrompt(Prompt):
    """Another model writes the steering prompt, once for each concept."""

    writer: Any = None
    """A server or a chat model, named as a judge is. By default, the config's."""
    template: TemplateSource = Field("write_prompt", validate_default=True)
    """What the writer is asked. It may use `concept`, `kind`, `keywords` and `goal`."""
    max_tokens: PositiveInt = 256
    """The longest prompt that it may write."""
    place: Literal["system", "instruction"] = "instruction"
    """The prompt goes after the `system` prompt, or before the `instruction`."""

    steering_options: ClassVar = frozenset({"place"})
    fits_on_examples: ClassVar = False
    ignores_examples_of = KINDS
    _writer: Writer = PrivateAttr()
    # By concept and seed. After a fault the runner fits each concept again, which stores these.
    _replies: dict[tuple[str, int], str] = PrivateAttr(default_factory=dict)

    @model_validator(mode="after")
    def _find_writer(self, info: ValidationInfo) -> Self:
        if self.writer is None:
            raise problem("this row needs a `writer`, here or at the top of the config, such as gpt-4o-mini")
        self._writer = checked(load_writer, "writer", self.writer, info)
        return self

    @property
    def author(self) -> Writer:
        """What `writer` names."""
        return self._writer

    def keyed(self, layer: Callable[[int | None], int]) -> dict[str, Any]:
        return super().keyed(layer) | {"writer": self._writer.identity}

    @classmethod
    def fit_many(cls, model: Any, jobs: Sequence[tuple[Self, Concept]]) -> Iterator[Any]:
        """The weights are the prompt's bytes."""
        import torch

        for _, group in groupby(jobs, key=lambda job: (job[0].writer, job[0].max_tokens)):
            own = list(group)
            cls._write_missing(own, model.seed)
            for part, concept in own:
                text = part._replies[concept.name, model.seed]
                if not text.strip():
                    raise SteerboardError(f"the writer gave an empty prompt for '{concept.name}'")
                yield {"text": torch.tensor(list(text.strip().encode(errors="replace")), dtype=torch.uint8)}

    @classmethod
    def _write_missing(cls, jobs: Sequence[tuple[Self, Concept]], seed: int) -> None:
        missing = [(part, concept) for part, concept in jobs if (concept.name, seed) not in part._replies]
        if not missing:
            return

        def keep(index: int, text: str) -> None:
            part, concept = missing[index]
            part._replies[concept.name, seed] = text

        first, requests = jobs[0][0], [part.text(concept) for part, concept in missing]
        with closing(first.author) as writer:
            writer.write(requests, first.max_tokens, temperature=0, seed=seed, keep=keep)

    def steer(self, model: Any, concept: Concept, weights: Any) -> Steering:
        text = bytes(weights["text"].tolist()).decode()
        return replace(self.placed(text), settings={"prompt": text})
