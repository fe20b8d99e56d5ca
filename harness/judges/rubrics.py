"""What a language model is asked as a judge, and how its verdict is read."""

import re

from pydantic import field_validator

from harness.config.base import Strict, problem
from harness.config.templates import TemplateSource, render
from harness.errors import SteerboardError
from harness.judges.judge import digest
from harness.records import CRITERIA, Answer, Concept, Score

_MARKUP = r"[\s*_`\\]{0,8}"
_VERDICT = re.compile(
    _MARKUP.join(["rating", ":?", r"\[", r"\[", r"([-+\N{MINUS SIGN}]?[0-9]+(?:[.,][0-9]+)?)", r"\]", r"\]"]),
    re.IGNORECASE,
)
# Some servers leave the reasoning in the reply, in tags or in gpt-oss's channels.
_THINKING_STARTS = ("<think>", "<|channel|>analysis")
_THINKING_ENDS = re.compile(r"</think>|<\|channel\|>final<\|message\|>")


class Rubrics(Strict):
    """Jinja templates, which may use `concept`, `instruction`, `answer` and the concept's `kind`."""

    concept: TemplateSource
    instruction: TemplateSource
    fluency: TemplateSource

    @field_validator("*")
    @classmethod
    def _shows_the_answer(cls, source: str) -> str:
        try:
            prompts = {_fill(source, Answer(Concept("c"), "i", text)) for text in ("one", "two")}
        except SteerboardError as error:
            raise problem(str(error)) from None
        if len(prompts) == 1:
            raise problem("a rubric must show the judge {{ answer }}")
        return source

    def prompt(self, criterion: str, answer: Answer) -> str:
        own_rubric = answer.concept.rubric if criterion == "concept" else None
        return _fill(own_rubric or getattr(self, criterion), answer)

    def digests(self) -> dict[str, str]:
        return {criterion: digest(getattr(self, criterion)) for criterion in CRITERIA}


def _fill(source: str, answer: Answer) -> str:
    concept = answer.concept
    return render(
        source, concept=concept.name, instruction=answer.instruction, answer=answer.text, kind=concept.kind
    )


def split_thinking(reply: str) -> tuple[str, str]:
    """A reply's thinking, and what follows it."""
    *thoughts, rest = _THINKING_ENDS.split(reply)
    if rest.lstrip().startswith(_THINKING_STARTS):
        return reply.strip(), ""
    return "".join(thoughts).replace("<think>", "").strip(), rest.strip()


def read_verdict(reply: str) -> Score:
    """The last well-formed verdict counts, since a judge may quote others on the way to its own."""
    verdicts = _VERDICT.findall(reply)
    if not verdicts:
        return Score(None, "the judge's reply has no 'Rating: [[score]]'")
    if not re.fullmatch(r"[012](\.0+)?", verdicts[-1]):
        return Score(None, f"the judge's rating is {verdicts[-1]:.12}, not 0, 1 or 2")
    return Score(float(verdicts[-1]))
