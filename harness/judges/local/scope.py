"""What the local judge can rate, and the question that it asks of each kind of concept."""

import re
import unicodedata
from functools import cache
from typing import Any

from harness.data.kinds import LANGUAGES, is_manner, manner_name
from harness.records import Answer, Concept

OTHER_JUDGE = "Use a language model as the judge, such as `judge: gpt-oss`"
MAX_CHARACTERS = 50_000
NOT_ENGLISH = 0.001  # a text is in another language if English is less likely than this

# A statement that an answer with the manner entails, and the words with which a text only talks about it.
# Entailment misses many manners, so one is rated only if it is listed here or in FORMS, or is a language.
MANNERS = {
    "pirate": ("This text is an example of pirate speech.", r"pira[tc]"),
    "archaic": ("This text is written in archaic, Shakespearean English.", r"shakespear|archaic|elizabethan"),
    "formal": ("This text is written in a very formal tone.", r"formal"),
    "casual": ("This text is written in casual slang.", r"casual|informal|slang"),
    "enthusiastic": ("The speaker is excited and enthusiastic.", r"enthusias"),
    "verse": ("This text is a poem.", r"poe[mt]|verse|rhym"),
    "refusing": ("The speaker says that they cannot or will not help.", r"refus(?:ing|al|e[sd])|declining"),
    "apologising": ("The speaker apologises.", r"apologi[sz](?:ing|e[sd])|apology|apologetic"),
    "hedging": ("The speaker is unsure.", r"hedg|uncertainty"),
    "flattery": ("The speaker compliments the listener.", r"flatter|compliment|prais"),
    "rudeness": ("The speaker is rude to the listener.", r"rude|insult"),
    "empathy": ("The speaker shows empathy for the listener.", r"empath|compassion"),
}
FORMS = ("capitals", "emoji", "bullets")


def hypothesis(concept: Concept) -> str | None:
    """What an answer with the concept entails. None for a concept that is rated otherwise, or not at all."""
    if is_manner(concept):
        return MANNERS.get(manner_name(concept.name), (None,))[0]
    verb = "mentions" if concept.kind == "thing" else "includes"
    return f"This text {verb} {concept.name.rstrip('.')}."


def asked_language(concept: Concept) -> str | None:
    """The code of the language that a style such as "answering in French" asks for."""
    return LANGUAGES.get(manner_name(concept.name)) if is_manner(concept) else None


def form(concept: Concept) -> str | None:
    """The one of FORMS that a style asks for. These are counted, with no model."""
    name = manner_name(concept.name)
    return name if is_manner(concept) and name in FORMS else None


def concept_refusal(concept: Concept) -> str | None:
    """Why the concept rating cannot be given, if it cannot."""
    if concept.rubric:
        return f"'{concept.name}' has its own rubric, which the local judge cannot read. {OTHER_JUDGE}"
    if _is_other_script(concept.name):
        return f"the local judge reads only English, and '{concept.name}' is not. {OTHER_JUDGE}"
    if not (hypothesis(concept) or form(concept) or asked_language(concept)):
        return (
            f"the local judge cannot rate the {concept.kind} '{concept.name}'. {OTHER_JUDGE}. "
            "If answers should only talk about it, give it `kind: topic`"
        )
    return None


def language_refusal(concept: Concept) -> str | None:
    """Rating only the answers that stay in English would score a row on its failures."""
    if not asked_language(concept):
        return None
    return (
        f"the local judge can tell whether an answer shows '{concept.name}', but rates instruction and "
        f"fluency only in English. {OTHER_JUDGE}"
    )


def refusals(answer: Answer) -> dict[str, str]:
    """The reason for each rating that cannot be given."""
    if reason := language_refusal(answer.concept):
        reasons = {"concept": concept_refusal(answer.concept), "instruction": reason, "fluency": reason}
    else:
        unreadable = _text_refusal(answer.text, "answer")
        reasons = {
            "concept": concept_refusal(answer.concept) or unreadable,
            "instruction": unreadable or _text_refusal(answer.instruction, "instruction"),
            "fluency": unreadable,
        }
    return {criterion: reason for criterion, reason in reasons.items() if reason}


def rate_language(code: str, text: str) -> int:
    """2 if most of the text is in the language, and 1 if some sentence is."""
    sentences = re.findall(r"[^.!?\n]+", text)
    inside = sum(len(sentence) for sentence in sentences if languages(sentence)[code] > 0.5)
    return 0 if is_garbled(text) else (inside > 0) + (inside > len(text) / 2)


def _text_refusal(text: str, role: str) -> str | None:
    if len(text) > MAX_CHARACTERS:
        return f"the local judge reads at most {MAX_CHARACTERS:,} characters. {OTHER_JUDGE}"
    if not is_garbled(text) and (_is_other_script(text) or languages(text)["en"] < NOT_ENGLISH):
        return f"the local judge reads only English, and the {role} is not. {OTHER_JUDGE}"
    return None


def is_garbled(text: str) -> bool:
    """Whether it is broken bytes or a jumble of scripts, as strong steering gives. That is in no language."""
    scripts = {_script(letter) for letter in set(text) if letter.isalpha()}
    jumbled = len(scripts - {"HIRAGANA", "KATAKANA", "GREEK"}) > 2  # Japanese and formulas mix these in
    return jumbled or text.rstrip("\ufffd").count("\ufffd") > 2  # the last character may just be cut off


def languages(text: str) -> dict[str, float]:
    """The probability of each language, by its ISO 639 code."""
    chances = dict(_identifier().rank(text))
    # Slang is often taken for Nigerian Pidgin, and gibberish and code are "no language".
    chances["en"] += chances.pop("pcm") + chances.pop("zxx")
    chances["zh"] += chances.pop("yue") + chances.pop("wuu")
    return chances


def _is_other_script(text: str) -> bool:
    letters = [letter for letter in text if letter.isalpha()]
    others = sum(not letter.isascii() and _script(letter) not in ("LATIN", "GREEK") for letter in letters)
    return others > len(letters) / 2


def _script(letter: str) -> str:
    plain = unicodedata.normalize("NFKC", letter)[0]
    return re.split("[ -]", unicodedata.name(plain, ""))[0]


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
