"""Reads a file with one formula a line, each perhaps after a label."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..files.limits import require_within
from ..files.raw_text import decode_text
from ..input_limits import locate

MAX_FORMULAS, MAX_FILE_BYTES = 2_000, 10_000_000

_COMMENT = re.compile(r"(?<!\w)#.*|(?<!\S)//.*")  # the # of Alpha#1 begins none
_LABEL = re.compile(r"(?P<label>\w[\w #.\-]{0,79}?) *(?P<mark>:=|[:\N{FULLWIDTH COLON}\t,;]|=(?!=))\s*(?P<text>.+)")
_NUMBERED = re.compile(r"(?P<label>\d{1,6})(?:\. |[)、])\s*(?P<text>(?![*/+^<>=]|- ).+)")
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*+)"')
_HEADER = re.compile(r"(\w+\s*[,;\t]\s*)?(formulas?|expressions?|公式|表达式)", re.IGNORECASE)


class Entry(NamedTuple):
    """A formula's text, with the label that it was given and its line in a file, if any."""

    text: str
    label: str | None = None
    line: int | None = None


def gather_entries(typed: str | Sequence[str] | Mapping[str, str], file: Path | None) -> list[Entry]:
    """Return an entry for each distinct typed formula, whose key is its label if it has one, and then the file's."""
    if isinstance(typed, Mapping):
        entries = [Entry(str(text).strip(), str(label)) for label, text in typed.items()]
    else:
        texts = [typed] if isinstance(typed, str) else typed
        entries = list(dict.fromkeys(Entry(str(text).strip()) for text in texts))
    entries += read_formula_file(file) if file else []
    if len(entries) > MAX_FORMULAS:
        raise InputError(f"{len(entries):,} formulas are past the limit of {MAX_FORMULAS:,}. Score them in parts.")
    return entries


def read_formula_file(path: Path) -> list[Entry]:
    """Return an entry for each line that has more than a comment. Whether it is a formula is for the parser to say."""
    path = locate(path, Path(), "--file")
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"--file {path} cannot be read ({error.strerror}). Name a text file of formulas.") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_FILE_BYTES:,} bytes. Score its formulas in parts.")
    text, _ = decode_text(content)
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as plain text, with one formula a line.")
    lines = (_COMMENT.sub("", line).strip().rstrip(",; \t") for line in re.split(r"\r\n?|\n", text))
    filled = [(number, line) for number, line in enumerate(lines, start=1) if line.strip("\x1a\ufeff")]
    if filled and _HEADER.fullmatch(filled[0][1].replace('"', "")):
        del filled[0]
    require_within(path, len(filled), MAX_FORMULAS, "formulas", "Score them in parts.")
    if not filled:
        raise InputError(f"{path} has no formulas. Write one on each line, such as Std(close, 20).")
    return [_entry(line.lstrip("\ufeff"), number) for number, line in filled]


def _entry(line: str, number: int) -> Entry:
    line = re.sub(r'^"([^"]*)"(?=\s*[,;\t:=])', r"\1", line)
    labelled = _LABEL.fullmatch(line)
    if labelled and labelled["mark"] == "=" and _completes_condition(labelled["text"]):
        labelled = None
    if match := labelled or _NUMBERED.fullmatch(line):
        return Entry(_unquoted(match["text"]), match["label"].strip(), number)
    return Entry(_unquoted(line), None, number)


def _completes_condition(text: str) -> bool:
    """Return whether the text after `name =` makes that a comparison, as in `close = open ? 0 : 1`."""
    depth = 0
    for character in text:
        if character in "<>=":
            return False
        if character == "?" and not depth:
            return True
        depth += (character == "(") - (character == ")")
    return False


def _unquoted(text: str) -> str:
    """Return a formula without the quotes that a spreadsheet puts around a cell with commas."""
    cell = _QUOTED_CELL.fullmatch(text)
    is_formula = cell and re.search(r"[(,+*/]| - ", cell[1])  # or else it is the quoted name of a column
    return cell[1].replace('""', '"').strip() if cell and is_formula else text
