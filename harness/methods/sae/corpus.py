"""The text that an SAE is trained on. It holds no instruction of any task."""

from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path

import torch

from harness.config.decoding import Decoding
from harness.data import formats
from harness.data.tables import read_table
from harness.engine.backend import open_backend
from harness.engine.request import Request
from harness.errors import SteerboardError
from harness.methods.sae.source import OWN_CORPUS, Training
from harness.model.model import Model, Weights
from harness.progress import track
from harness.records import Example

PASSAGE = 128  # tokens
OPENING = 4  # the tokens of a passage from which the model writes another
WRITING = Decoding(max_new_tokens=64, temperature=1.0, top_p=0.95)


def training_text(model: Model, options: Training) -> list[Example]:
    """Passages that come to `options.tokens` tokens, or the whole of a shorter corpus of the user's."""
    passages = list(_cut(model, _paragraphs(options.corpus or OWN_CORPUS), options.tokens))
    if not passages:
        raise SteerboardError(f"{options.corpus} holds no text")
    if not options.corpus and (lacking := options.tokens - sum(map(len, passages))):
        openings = [passage[:OPENING] for passage in passages]
        key = ["sae text", Path(__file__).read_text(encoding="utf-8"), openings, lacking, model.seed]
        written = model.remember(key, lambda: _write(model, openings, lacking))
        passages += [part.tolist() for part in written["tokens"].split(written["lengths"].tolist())]
    texts = (model.tokenizer.decode(list(passage), skip_special_tokens=True) for passage in passages)
    return [Example(text, 0) for text in texts if text.strip()]


def _paragraphs(file: Path) -> list[str]:
    if file.suffix.lower() not in (".txt", ".md", ""):
        return [row.text("text", may_be_empty=True) for row in read_table(file, ["text"])]
    if file.stat().st_size > formats.MAX_BYTES:
        raise SteerboardError(f"{file}: a data file may have at most {formats.MAX_BYTES:,} bytes")
    return formats.read_text(file).split("\n\n")


def _cut(model: Model, paragraphs: Iterable[str], budget: int) -> Iterator[tuple[int, ...]]:
    length = min(PASSAGE, model.context // 2)
    for paragraph in paragraphs:
        tokens = model.chat.encode(paragraph.strip()[: 20 * budget])[:budget]
        yield from (tokens[start : start + length] for start in range(0, len(tokens), length))
        if not (budget := budget - len(tokens)):
            return


def _write(model: Model, openings: list[tuple[int, ...]], tokens: int) -> Weights:
    backend, numbers = open_backend(model.module, model.stop_tokens), count()
    passages: list[tuple[int, ...]] = []
    while (lacking := tokens - sum(map(len, passages))) > 0:
        chosen = [next(numbers) for _ in range(1 + lacking // WRITING.max_new_tokens)]
        starts = [openings[number % len(openings)] for number in chosen]
        requests = [
            Request(model.chat.start + start, WRITING, seed=(model.seed << 30) + number)
            for start, number in zip(starts, chosen, strict=True)
        ]
        done = track(backend.generate(requests), len(requests), "Writing text for the SAE")
        passages += [starts[one.index] + one.tokens for one in sorted(done, key=lambda one: one.index)]
    return {
        "tokens": torch.tensor([token for passage in passages for token in passage]),
        "lengths": torch.tensor([len(passage) for passage in passages]),
    }
