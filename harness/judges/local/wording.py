"""What the words of a text show without a model: echoes and mentions."""

import re

STEM = 5  # letters that two forms of a word share
FILLER = {"the", "and", "for", "with", "that", "from", "about", "related", "references", "terms"}
CLAUSE_END = re.compile(r"[.!?:;,\n\u2013\u2014]| - ")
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
