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
from harness.records import Concept
from harness.steering import Steering


@method("llm_prompt")
class LlmPrompt(Prompt):
    """Another model writes the steering prompt, once for each concept."""

    writer: Any = None
    """An endpoint or a chat model, named as a judge is. By default, the config's."""
    template: TemplateSource = Field("write_prompt", validate_default=True)
    """What the writer is asked. It may use `concept`, `kind`, `keywords` and `goal`."""
    max_tokens: PositiveInt = 256
    place: Literal["system", "instruction"] = "instruction"

    steering_options: ClassVar = frozenset({"place"})
    fits_on_examples: ClassVar = False
    _writer: Writer = PrivateAttr()

    @model_validator(mode="after")
    def _find_writer(self, info: ValidationInfo) -> Self:
        if self.writer is None:
            raise problem("this row needs a `writer`, here or at the top of the config, such as gpt-4o-mini")
        self._writer = checked(load_writer, "writer", self.writer, info)
        return self

    def keyed(self, layer: Callable[[int | None], int]) -> dict[str, Any]:
        return super().keyed(layer) | {"writer": self._writer.identity}

    @classmethod
    def fit_many(cls, model: Any, jobs: Sequence[tuple[Self, Concept]]) -> Iterator[Any]:
        """The weights are the prompt's bytes."""
        import torch

        for _, group in groupby(jobs, key=lambda job: (job[0].writer, job[0].max_tokens)):
            parts, concepts = zip(*group, strict=True)
            requests = list(map(cls.text, parts, concepts))
            with closing(parts[0]._writer) as writer:
                texts = writer.write(requests, parts[0].max_tokens, temperature=0, seed=model.seed)
            for concept, text in zip(concepts, texts, strict=True):
                if not text.strip():
                    raise SteerboardError(f"the writer gave an empty prompt for '{concept.name}'")
                yield {"text": torch.tensor(list(text.strip().encode(errors="replace")), dtype=torch.uint8)}

    def steer(self, model: Any, concept: Concept, weights: Any) -> Steering:
        text = bytes(weights["text"].tolist()).decode()
        return replace(self.placed(text), settings={"prompt": text})
