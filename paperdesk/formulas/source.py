"""A formula's text as tokens, and errors that point at one of them."""

import re
from itertools import islice
from typing import NoReturn
from unicodedata import east_asian_width

from ..errors import InputError

END = ""  # the token after the last

_CONTEXT_CHARACTERS = 36  # shown on each side of an error's position
_DIGITS = "[0-9](?:_?[0-9])*"
_TOKEN = re.compile(
    rf"""[(),]
    | (?:\$\$?)?[^\W\d]\w*(?:\.[^\W\d]\w*)?     # close, $close, IndClass.sector
    | (?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?{_DIGITS})?
    | "[^"]+" | '[^'"]+'
    | \*\* | && | \|\| | [<>=!]= | <> | \.[*/^]
    | \S""",
    re.VERBOSE,
)
# What a PDF, a word processor or a Chinese keyboard gives for ASCII. Each stays one character, so that places hold.
_PLAIN_CHARACTERS = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},  # the full-width forms
    **dict.fromkeys([0x2010, 0x2011, 0x2012, 0x2013, 0x2014, 0x2212], ord("-")),
    **dict.fromkeys([0x00D7, 0x2217], ord("*")),
    **dict.fromkeys([0x201C, 0x201D], ord('"')),
    **dict.fromkeys([0x2018, 0x2019], ord("'")),
    **dict.fromkeys([0x200B, 0xFEFF], ord(" ")),  # a space of no width, and a byte-order mark
    0x00F7: ord("/"),
    0x02C6: ord("^"),
}


class Source:
    """A formula's text and its `tokens`, the last of which is `END`. A place is an index into them."""

    def __init__(self, text: str) -> None:
        self._text = (text if text.isascii() else text.translate(_PLAIN_CHARACTERS)).strip().rstrip(";").rstrip()
        self.tokens: list[str] = [*_TOKEN.findall(self._text), END]

    def refuse(self, place: int, fault: str) -> NoReturn:
        """Raise an InputError whose notes show the text around a token, with a caret under it."""
        token = next(islice(_TOKEN.finditer(self._text), place, None), None)
        start = token.start() if token else len(self._text)
        shown = "".join(character if character.isprintable() else " " for character in self._text)
        before, after = shown[:start], shown[start:]
        if len(before) > _CONTEXT_CHARACTERS:
            before = "…" + before[-_CONTEXT_CHARACTERS:]
        if len(after) > _CONTEXT_CHARACTERS:
            after = after[:_CONTEXT_CHARACTERS] + "…"
        columns = sum(2 if east_asian_width(character) == "W" else 1 for character in before)
        error = InputError(f"The formula, at character {start + 1}: {fault}")
        error.add_note(f"  {before}{after}")
        error.add_note(f"  {' ' * columns}^")
        raise error from None


def is_name(token: str) -> bool:
    """Return whether a token names a feature, a column or an operator. It may be quoted, or begin with `$`."""
    first = token[:1]
    return first.isalpha() or first == "_" or (first in "$\"'" and len(token) > 1)


def is_number(token: str) -> bool:
    return "0" <= token[:1] <= "9" or (token[:1] == "." and token[1:2].isdigit())


def bare_name(token: str) -> str:
    """Return a name without its quotes or its `$`."""
    return token[1:-1] if token[0] in "\"'" else token.lstrip("$")
