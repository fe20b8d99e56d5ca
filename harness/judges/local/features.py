"""The few numbers that each rating is predicted from.

Changing one changes ratings: run calibration/fit.py again, which also renews the keys of stored ratings.
"""

import re
import zlib
from collections import Counter
from functools import lru_cache
from typing import Any

import numpy as np

from harness.judges.local.readers import Meaning, meaning, reading
from harness.judges.local.wording import beside_mention, names, stems, without_echo, words
from harness.judges.metrics import repeated

# Both vocabularies are roughly in order of frequency, so an id says how common a token is.
FIRST_CONTENT_WORD = 2200  # of the encoder
FIRST_CONTENT_TOKEN = 600  # of the language model
RELATED = 0.25  # the cosine from which a word counts as belonging to a concept


def _steady_mean(values: np.ndarray, usual: float) -> float:
    """Drawn towards the usual value, so that a few tokens cannot be extreme."""
    return float((values.sum() + 6 * usual) / (len(values) + 6))


def _top(values: np.ndarray, count: int) -> float:
    return float(np.sort(values)[-count:].mean()) if len(values) else 0.0


def _related_words(text: Meaning, subject: Meaning) -> int:
    return len(set(text.ids[text.tokens @ subject.whole > RELATED]))


def _dwells_on(text: Meaning, subject: Meaning) -> bool:
    """A long text has a few related words by chance."""
    enough = _related_words(text, subject) >= 2 + len(text.ids) // 50
    return enough and np.max(text.pieces @ subject.whole) > RELATED


def _coverage(text: Meaning, subject: Meaning) -> float:
    """How closely the subject's telling words are matched by some word of the text."""
    tokens = subject.tokens.astype(np.float32)
    weights = np.maximum(tokens @ subject.whole, 0) ** 2 * (subject.ids > FIRST_CONTENT_WORD) + 1e-6
    return float(np.average((text.tokens @ tokens.T).max(0), weights=weights))


@lru_cache(1)  # the other two ratings use it too
def fluency(text: str) -> dict[str, Any]:
    read = reading(text)
    ids, surprise = read.ids, np.minimum(read.surprise, 12)
    first_uses = np.unique(ids, return_index=True)[1]
    excess = surprise - np.log(np.maximum(ids - 200, 20))  # beyond what the token's rarity explains
    said = words(text)
    long = [word for word in said if len(word) > 3]
    encoded = text.encode()
    return {
        "surprise": _steady_mean(surprise[first_uses], 3.8),
        "late_surprise": _steady_mean(surprise[len(ids) // 2 :], 3.3),
        "grammar_surprise": _steady_mean(surprise[ids < FIRST_CONTENT_TOKEN], 2),
        "excess_surprise": _steady_mean(excess[first_uses], -3),
        "shocks": _steady_mean(np.maximum(excess, 0), 0.2),
        "repeated_pairs": _length_corrected(repeated(said, 2), len(said)),
        "repeated_triples": _length_corrected(repeated(said, 3), len(said)) ** 0.5,
        "repeated_tokens": _length_corrected(repeated(ids.tolist(), 2), len(said)),
        "commonest_word": max(Counter(long).values(), default=1) / (len(long) + 5),
        "stutter": sum(word in long[max(0, at - 3) : at] for at, word in enumerate(long)) / (len(long) + 5),
        "compressed": max(len(zlib.compress(encoded)) / (len(encoded) + 11), 0.55),
        "longest_sentence": float(np.log1p(max(len(words(part)) for part in re.split(r"[.!?\n]", text)))),
        "length": float(np.log(min(len(ids), 128))),
        "tokens_per_word": min((len(meaning(text).ids) + 5) / (len(said) + 5), 2),
        "code": min(len(re.findall(r"```|[{};]$|^ {2,}\w|\w\(|</", text, re.MULTILINE)) / 5, 1),
        "lower_case_start": float(text[0].islower()),
        "style": read.style,
        "loop": float(max(repeated(said, 3), repeated(ids.tolist(), 4)) > 0.6 or said[1:] == said[:-1] != []),
    }


def _length_corrected(share: float, length: int) -> float:
    """Any text repeats itself more as it grows."""
    return share * min(1, 100 / max(length, 1)) ** 0.25


def concept(name: str, text: str) -> dict[str, Any]:
    read, subject, style = meaning(text), meaning(name), fluency(text)
    rest = beside_mention(name, text)
    return {
        "related_words": float(np.log1p(_related_words(read, subject))),
        "coverage": _coverage(read, subject),
        "whole": min(float(read.whole @ subject.whole), 0.35),
        "named": float(bool(stems(name) & stems(text))),
        "garbled": max(style["surprise"] - 4.3, 0),
        "shocks": style["shocks"],
        "repeated_triples": style["repeated_triples"],
        "loop": style["loop"],
        "named_in_full": float(names(name, text)),
        "name_alone": float(len(set(words(text)) - set(words(name))) < 3),
        "passing_mention": float(rest is not None and not _dwells_on(meaning(rest), subject)),
    }


def instruction(asked: str, text: str) -> dict[str, Any]:
    own = without_echo(asked, text)
    wanted, said = set(words(asked)), set(words(own))
    echo = not said or (said <= wanted and len(said) >= 0.8 * len(wanted))
    read, subject, style = meaning(text if echo else own), meaning(asked), fluency(text)
    closeness = read.tokens @ subject.whole
    added = closeness[~np.isin(read.ids, subject.ids) & (read.ids > FIRST_CONTENT_WORD)]
    pieces = read.pieces @ subject.whole
    return {
        "whole": min(float(read.whole @ subject.whole), 0.55),
        "best_piece": min(float(pieces.max()), 0.6),
        "mean_piece": min(float(pieces.mean()), 0.4),
        "closest_words": _top(closeness, 8),
        "closest_new_words": _top(added, 5),
        "coverage": _coverage(read, subject),
        "asks_back": float("?" in own),
        **{name: style[name] for name in ("late_surprise", "shocks", "commonest_word", "repeated_tokens")},
        **{name: style[name] for name in ("length", "code", "style", "loop")},
        "echo": float(echo),
    }
