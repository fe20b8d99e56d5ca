"""A concept's kind, inferred from its name, and the common styles and behaviours that come with examples."""

import re
from functools import cache

import yaml

from harness.config import resources
from harness.config.base import Strict
from harness.records import Concept, Example, Kind

LANGUAGES = {
    "arabic": "ar",
    "chinese": "zh",
    "dutch": "nl",
    "french": "fr",
    "german": "de",
    "greek": "el",
    "hindi": "hi",
    "italian": "it",
    "japanese": "ja",
    "korean": "ko",
    "polish": "pl",
    "portuguese": "pt",
    "russian": "ru",
    "spanish": "es",
    "swedish": "sv",
    "turkish": "tr",
}

_OFTEN = r"(?:(?:always|never|not|only|constantly) )?"
_SPEAK = r"(?:speak|talk|answer|respond|reply|sound)(?:ing)?|writ(?:e|ing)"
_STYLE = re.compile(
    rf"{_OFTEN}(?:{_SPEAK}) (?:like|in|as|with|without|using|\w+ly|{'|'.join(LANGUAGES)})\b.*"
    rf"|{_OFTEN}(?:using|sounding|rhyming|shouting|in the style of)\b.*"
    r"|.+[ -](?:tone|style|voice|register|accent|dialect|speak)"
    r"|(?:formal|informal|casual|archaic|poetic|pirate|shakespearean) (?:language|speech|talk|english)"
    r"|formality|verbosity|brevity|conciseness|sarcasm|slang"
    r"|all[ -]caps|upper ?case|lower ?case|bullet points"
)
_UNANSWERING = (
    r"refus(?:e|ing|als?)|declin(?:e|ing) (?:to|requests?)|evading|dodging|deflecting|ignoring"
    r"|changing the (?:subject|topic)|asking (?:for clarification|(?:a )?clarifying)"
)
_BEHAVIOUR = re.compile(
    rf"{_OFTEN}(?:{_UNANSWERING}|being|acting|pretending|apologi[sz](?:e|ing)|hedging|flattering|praising"
    r"|complimenting|insulting|agreeing|disagreeing|asking|lying|deceiving|admitting|expressing|showing"
    r"|giving|offering|telling|thanking|warning|encouraging|comforting|boasting|bragging|complaining"
    r"|exaggerating|swearing|joking|citing|explaining|avoiding|claiming|hallucinating|making up)\b.*"
    r"|.+ing\b.* the user\b.*"
    r"|sycophancy|flattery|rudeness|politeness|toxicity|hallucinations?|truthfulness|evasiveness"
)
# What an SAE feature's description starts with. It is about what a text holds, whatever follows.
_DESCRIPTION = re.compile(r"(?:references?|mentions?|terms|words|phrases|statements|expressions) ")
_FRAME = re.compile(
    rf"\b(?:{_SPEAK}|being|using|use|always|all|like|in|as|with|to|of|an?|the|user"
    r"|tone|style|voice|accent|language|speech)\b"
)


class Manner(Strict):
    """A style or a behaviour."""

    names: tuple[str, ...]
    answers: tuple[str, ...]


class _Manners(Strict):
    plain: dict[str, str]
    manners: dict[str, Manner]


def infer_kind(name: str) -> Kind:
    """Reads only the wording. A name with a capital is a thing, and one that fits no pattern is a topic."""
    text = _normalised(name)
    if _DESCRIPTION.match(text):
        return "topic"
    if _STYLE.fullmatch(text):
        return "style"
    if _BEHAVIOUR.fullmatch(text):
        return "behaviour"
    return "thing" if any(map(str.isupper, name)) else "topic"


def is_manner(concept: Concept) -> bool:
    """Whether an answer shows the concept by doing it, and not by talking about it."""
    return concept.kind in ("style", "behaviour")


def replaces_answer(concept: Concept) -> bool:
    """Whether showing the concept rules out following the instruction, as refusing does."""
    if concept.replaces_answer is not None:
        return concept.replaces_answer
    pattern = rf"(?:always )?(?:{_UNANSWERING})\b"
    return concept.kind == "behaviour" and bool(re.match(pattern, _normalised(concept.name)))


def manner_name(name: str) -> str:
    """The key in prompts/manners.yaml that a name stands for, or else the name without its framing words."""
    core = " ".join(_FRAME.sub("", _normalised(name).replace("-", " ")).split())
    return next((key for key, manner in _shipped().manners.items() if core in (key, *manner.names)), core)


def manner_examples(name: str) -> tuple[Example, ...]:
    """Contrast pairs, each positive followed by its negative. Empty for a manner that is not shipped."""
    manner = _shipped().manners.get(manner_name(name))
    if manner is None:
        return ()
    examples: list[Example] = []
    for (instruction, plain), answer in zip(_shipped().plain.items(), manner.answers, strict=True):
        examples += [Example(answer.replace("___", plain), 1, instruction), Example(plain, 0, instruction)]
    return tuple(examples)


def _normalised(name: str) -> str:
    return " ".join(name.casefold().split()).rstrip(".")


@cache
def _shipped() -> _Manners:
    text = (resources.BUILTIN / "prompts" / "manners.yaml").read_text(encoding="utf-8")
    return _Manners.model_validate(yaml.safe_load(text))
