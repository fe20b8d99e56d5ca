"""The answers that report.html carries: all of them, or a sample that keeps the page quick."""

import random
from collections import defaultdict
from itertools import zip_longest
from typing import Any

from harness.report.text import visible
from harness.stats.metrics import in_column_order
from harness.stats.run import Run, Sample

BUDGET = 8_000_000  # characters
OVERHEAD = 200  # of an answer's names and scores


def browser_data(run: Run) -> dict[str, Any]:
    items: dict[tuple[str, ...], list[Sample]] = defaultdict(list)
    for sample in run.samples:
        items[sample.model, sample.task, sample.concept, sample.instruction].append(sample)
    kept = _within_budget(items)
    return {
        "total": len(run.samples),
        "scores": [visible(n) for n in in_column_order(list({n: 0 for s in run.samples for n in s.scores}))],
        "items": [
            dict(zip(("model", "task", "concept", "instruction"), map(visible, key), strict=True))
            | {"answers": [_answer(sample) for sample in samples]}
            for key, samples in items.items()
            if key in kept
        ],
    }


def _within_budget(items: dict[tuple[str, ...], list[Sample]]) -> set[tuple[str, ...]]:
    """Whole instructions, drawn at random from each model, task and concept in turn."""
    keys = list(items)
    random.Random(0).shuffle(keys)
    strata = defaultdict(list)
    for key in keys:
        strata[key[:3]].append(key)
    kept, room = set(), BUDGET
    for key in (key for turn in zip_longest(*strata.values()) for key in turn if key):
        if room <= 0:
            break
        kept.add(key)
        texts = [text for s in items[key] for text in (s.answer, s.thinking or "", *s.reasoning.values())]
        room -= len(key[3]) + sum(map(len, texts)) + OVERHEAD * len(items[key])
    return kept


def _answer(sample: Sample) -> dict[str, Any]:
    remarks = {
        **{f"Judge on {name}": text for name, text in sample.reasoning.items()},
        **{f"Why {name} is unscored": text for name, text in sample.unscored.items()},
        "Strong judge": ", ".join(f"{n} {v:.3g}" for n, v in (sample.audited or {}).items() if v is not None),
        "The model's thinking": sample.thinking,
    }
    return {
        "method": visible(sample.method),
        "sample": sample.sample,
        "text": visible(sample.answer),
        "cut": sample.finish_reason == "length",
        "scores": {visible(name): value and round(value, 4) for name, value in sample.scores.items()},
        "remarks": [[visible(title), visible(text)] for title, text in remarks.items() if text],
    }
