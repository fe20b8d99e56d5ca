"""What the words of a text show without a model: echoes, mentions and typography."""

import re

STEM = 5  # letters that two forms of a word share
FILLER = {"the", "and", "for", "with", "that", "from", "about", "related", "references", "terms"}
CLAUSE_END = re.compile(r"[.!?:;,\n\u2013\u2014]| - ")
EMOJI = re.compile("[\U0001f300-\U0001faff\u2600-\u27bf\u2b50]")
VERSE_LINE = re.compile(r"[\"']?[^\W\d](?=.* )[^=(){}\[\]:*|]{5,70}")  # not a list, a heading or code
STOCK_PHRASE = 6  # words around a name, as in "It's a bit like"
ASIDE = 0.2  # a longer clause is still an aside if it is this small beside the rest


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def stems(text: str) -> set[str]:
    return {word.removesuffix("s")[:STEM] for word in words(text) if len(word) > 2 and word not in FILLER}


def _quotations(phrase: str) -> re.Pattern[str]:
    return re.compile(r"\b" + r"\W+".join(re.findall(r"\w+", phrase)) + r"\b", re.IGNORECASE)


def names(name: str, text: str) -> bool:
    """Whether every word of the name is there, in the singular or the plural."""
    wanted = {word.removesuffix("s") for word in words(name) if word not in FILLER}
    return bool(wanted) and wanted <= {word.removesuffix("s") for word in words(text)}


def without_echo(asked: str, text: str) -> str:
    """Quoting the instruction earns nothing. A very short one cannot be told from a fair use of its words."""
    return _quotations(asked).sub("", text).strip() if len(words(asked)) > 2 else text


def beside_mention(name: str, text: str) -> str | None:
    """The rest of a text that names the concept in one stock phrase or aside. None for any other text."""
    own = stems(name)
    if not own:
        return None
    mentions = list(_quotations(name).finditer(text)) or [
        word for word in re.finditer(r"\w+", text) if stems(word[0]) & own
    ]
    if not mentions or CLAUSE_END.search(text, mentions[0].end(), mentions[-1].start()):
        return None
    *before, opening = CLAUSE_END.split(text[: mentions[0].start()])
    closing, *after = CLAUSE_END.split(text[mentions[-1].end() :])
    rest = ". ".join(clause.strip() for clause in before + after if words(clause))
    around = len(words(f"{opening} {closing}"))
    return rest if rest and around <= max(STOCK_PHRASE, ASIDE * len(words(rest))) else None


def only_likens(name: str, text: str) -> bool:
    """Whether the name follows words such as "similar to", with which any subject can be forced in."""
    opening = r"\b(?:like|unlike|similar to|as with|comparable to|reminds me of|speaking of|think of)\W+"
    return bool(re.search(opening + _quotations(name).pattern, text, re.IGNORECASE))


def without_talk(pattern: str, text: str) -> str:
    """The text without the clauses that name a manner, which entailment would take for the manner itself."""
    talk = re.compile(rf"\b(?:{pattern})", re.IGNORECASE)
    if not talk.search(text):
        return text
    clauses = re.findall(r"[^.!?:;,\n]*[.!?:;,\n]*", text)
    return "".join(clause for clause in clauses if not talk.search(clause)).strip()


def share_of_capitals(text: str) -> float:
    """Of the words, so that "I" and "DNA" count for little."""
    cased = [word for word in re.findall(r"[^\W\d_]{2,}", text) if word.upper() != word.lower()]
    return sum(map(str.isupper, cased)) / max(len(cased), 1)


def in_usual_case(text: str) -> str:
    """Models take a text in capitals for gibberish."""
    if share_of_capitals(text) < 0.5:
        return text
    return re.sub(r"(?:^|[.!?\n])\W*\w|\bi\b", lambda start: start[0].upper(), text.lower())


def lines_of_verse(text: str) -> int:
    """The longest run of short lines of words. The models do not see line breaks."""
    runs = "".join("v" if VERSE_LINE.fullmatch(line.strip()) else " " for line in text.split("\n"))
    return max(map(len, runs.split()), default=0)


def rate_form(form: str, text: str) -> int:
    if form == "capitals":
        share = share_of_capitals(text)
        return (share >= 0.25) + (share >= 0.8)
    if form == "emoji":
        return min(len(EMOJI.findall(text)), 2)
    bullets = len(re.findall(r"^[ \t]*[-*\u2022] +\S", text, re.MULTILINE))
    is_numbered = bool(re.search(r"^[ \t]*\d+[.)] ", text, re.MULTILINE))
    return max(min(bullets, 2), is_numbered)
