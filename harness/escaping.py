"""Keeps users' and models' text from driving a terminal or a viewer."""

import re

# Control codes, marks that reverse the reading order, and halves of surrogate pairs.
UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def visible(text: str) -> str:
    """Spells out the characters that a terminal or a viewer would obey."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return visible(re.sub(r"\r\n|[\n\t]", " ", text))
