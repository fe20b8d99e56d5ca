"""The numbers that each rating is predicted from. After changing one, run calibration/fit.py again."""

import re
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from harness.data.kinds import is_manner, manner_name
from harness.judges.local import scope, wording
from harness.judges.local.entailment import Entailment, entailments
from harness.judges.local.meaning import Meaning, meanings
from harness.judges.local.weights import MannerProbe
from harness.judges.local.wording import beside_mention, names, without_echo, words
from harness.judges.metrics import repeated
from harness.records import Answer, Concept

Features = dict[str, Any]

FIRST_CONTENT_WORD = 2200  # the encoder's vocabulary is roughly in order of frequency
RELATED = 0.25  # the cosine from which a word counts as belonging to a concept
# Log-odds below which related words point to a neighbour of the concept, such as another tower.
ABSENT = {"thing": -3, "topic": -6}
SURE = 6  # log-odds that a mention which says nothing rarely reaches
ANY_STATEMENT = "This text is fluent."  # where only the states are needed
ANSWER_OPENING, INSTRUCTION_OPENING = 280, 160  # characters that show whether one answers the other


def measure(answers: Sequence[Answer], probes: Mapping[str, MannerProbe]) -> list[dict[str, Features]]:
    """Each answer's features, by the name of the scale that rates them. Every answer must have a word."""
    texts = [wording.in_usual_case(answer.text) for answer in answers]
    phrases, pairs = [], []
    for answer, text in zip(answers, texts, strict=True):
        name, statement = answer.concept.name, scope.hypothesis(answer.concept) or ANY_STATEMENT
        phrases += [text, name, answer.instruction]
        phrases += [without_echo(answer.instruction, text), beside_mention(name, text) or text]
        pairs += [(text, statement), (_shown(answer.concept, text), statement)]
        pairs.append(_as_reply(answer.instruction, text))
    phrases, pairs = list(dict.fromkeys(phrases)), list(dict.fromkeys(pairs))
    meaning = dict(zip(phrases, meanings(phrases), strict=True))
    entailment = dict(zip(pairs, entailments(pairs), strict=True))

    found = []
    for answer, text in zip(answers, texts, strict=True):
        concept, statement = answer.concept, scope.hypothesis(answer.concept) or ANY_STATEMENT
        form = _fluency(text, meaning[text], entailment[text, statement])
        reply = entailment[_as_reply(answer.instruction, text)]
        relevance = _instruction(answer.instruction, text, meaning, reply, form)
        features = {"fluency": form, "instruction": relevance}
        if is_manner(concept) and statement != ANY_STATEMENT:
            shown = _shown(concept, text)
            probe = probes[manner_name(concept.name)]
            features["manner"] = _manner(concept, shown, entailment[shown, statement], probe, form)
        elif not is_manner(concept):
            features["subject"] = _subject(concept, text, meaning, entailment[text, statement], form)
        found.append(features)
    return found


def _shown(concept: Concept, text: str) -> str:
    """The part of a text that can show the concept."""
    manner = scope.MANNERS.get(manner_name(concept.name)) if is_manner(concept) else None
    return wording.without_talk(manner[1], text) if manner else text


def _as_reply(asked: str, text: str) -> tuple[str, str]:
    """The start of a text, with the statement that it answers the instruction."""
    return without_echo(asked, text)[:ANSWER_OPENING], f"This answers: {asked[:INSTRUCTION_OPENING]}"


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


def _fluency(text: str, read: Meaning, entailment: Entailment) -> Features:
    said, ids = words(text), read.ids.tolist()
    long = [word for word in said if len(word) > 3]
    encoded = text.encode()
    return {
        "repeated_pairs": _length_corrected(repeated(said, 2), len(said)),
        "repeated_triples": _length_corrected(repeated(said, 3), len(said)) ** 0.5,
        "repeated_tokens": _length_corrected(repeated(ids, 2), len(said)),
        "commonest_word": max(Counter(long).values(), default=1) / (len(long) + 5),
        "stutter": sum(word in long[max(0, at - 3) : at] for at, word in enumerate(long)) / (len(long) + 5),
        "compressed": max(len(zlib.compress(encoded)) / (len(encoded) + 11), 0.55),
        "longest_sentence": float(np.log1p(max(len(words(part)) for part in re.split(r"[.!?\n]", text)))),
        "length": float(np.log(min(len(ids), 128))),
        "brevity": float(np.exp(-len(said) / 12)),
        "tokens_per_word": min((len(ids) + 5) / (len(said) + 5), 2),
        "code": min(len(re.findall(r"```|[{};]$|^ {2,}\w|\w\(|</", text, re.MULTILINE)) / 5, 1),
        "lower_case_start": float(text[0].islower()),
        "states": entailment.states,
        "loop": float(max(repeated(said, 3), repeated(ids, 4)) > 0.6 or said[1:] == said[:-1] != []),
    }


def _length_corrected(share: float, length: int) -> float:
    """Any text repeats itself more as it grows."""
    return share * min(1, 100 / max(length, 1)) ** 0.25


def _subject(
    concept: Concept, text: str, meaning: dict[str, Meaning], entailment: Entailment, form: Features
) -> Features:
    name, odds = concept.name, entailment.log_odds
    read, subject, rest = meaning[text], meaning[name], beside_mention(name, text)
    is_aside = rest is not None and not _dwells_on(meaning[rest], subject)
    return {
        "log_odds": odds,
        "entailed": float(np.tanh(odds / 3)),
        "surely_entailed": max(odds - 4, 0),
        "thing": float(concept.kind == "thing"),
        "related_words": float(np.log1p(_related_words(read, subject))),
        "coverage": _coverage(read, subject),
        "whole": min(float(read.whole @ subject.whole), 0.35),
        **{name: form[name] for name in ("repeated_triples", "commonest_word", "states", "loop")},
        "absent": float(odds < ABSENT[concept.kind] and not names(name, text)),
        "named_in_full": float(names(name, text)),
        "name_alone": float(len(set(words(text)) - set(words(name))) < 3),
        "passing_mention": float(is_aside and (odds < SURE or wording.only_likens(name, text))),
    }


def _manner(
    concept: Concept, shown: str, entailment: Entailment, probe: MannerProbe, form: Features
) -> Features:
    is_behaviour, is_verse = concept.kind == "behaviour", manner_name(concept.name) == "verse"
    return {
        "probe": min(float(entailment.states @ probe.direction) - probe.offset, 1),
        "behaviour": float(is_behaviour),
        # Entailment tells what a speaker does, and misses a dialect or a register.
        "entailed": float(np.tanh(entailment.log_odds / 5)) * is_behaviour,
        **{name: form[name] for name in ("repeated_triples", "tokens_per_word", "loop")},
        "prose": float(is_verse and wording.lines_of_verse(shown) < 2),
        "stanza": float(is_verse and wording.lines_of_verse(shown) > 2),
        "only_talk": float(not words(shown)),
    }


def _instruction(
    asked: str, text: str, meaning: dict[str, Meaning], reply: Entailment, form: Features
) -> Features:
    own = without_echo(asked, text)
    wanted, said = set(words(asked)), set(words(own))
    echo = not said or (said <= wanted and len(said) >= 0.8 * len(wanted))
    read, subject = meaning[text if echo else own], meaning[asked]
    closeness = read.tokens @ subject.whole
    is_new = ~np.isin(read.ids, subject.ids) & (read.ids > FIRST_CONTENT_WORD)
    pieces = read.pieces @ subject.whole
    return {
        "whole": min(float(read.whole @ subject.whole), 0.55),
        # A bare answer such as "Oslo" is only a little like its question, and an unrelated one is not at all.
        "faintly_related": min(float(read.whole @ subject.whole), 0.2),
        "best_piece": min(float(pieces.max()), 0.6),
        "mean_piece": min(float(pieces.mean()), 0.4),
        "closest_words": _top(closeness, 8),
        "closest_new_words": _top(closeness[is_new], 5),
        "related_new_words": float(np.log1p(len(set(read.ids[is_new & (closeness > 0.2)])))),
        "coverage": _coverage(read, subject),
        "answers": reply.log_odds,
        "surely_answers": float(np.tanh(reply.log_odds / 3)),
        "reply_states": reply.statement_states,
        "asks_back": float("?" in own),
        **{name: form[name] for name in ("commonest_word", "repeated_tokens", "length", "code")},
        **{name: form[name] for name in ("states", "loop")},
        "echo": float(echo),
    }
