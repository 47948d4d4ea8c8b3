"""Reads a file with one formula a line, each perhaps after a label, or a table with a column of formulas."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..files.limits import require_within
from ..files.raw_text import decode_text
from ..formulas.language import FEATURES
from ..input_limits import locate

MAX_FORMULAS, MAX_FILE_BYTES = 2_000, 10_000_000

_COMMENT = re.compile(r"(?<!\w)#.*|(?<!\S)//.*")  # the # of Alpha#1 begins none
_LABEL = re.compile(r"(?P<label>\w[\w #.\-]{0,79}?) *(?P<mark>:=|[:\N{FULLWIDTH COLON}\t,;]|=(?!=))\s*(?P<text>.+)")
_NUMBERED = re.compile(r"(?P<label>\d{1,6})(?:\. |[)、])\s*(?P<text>(?![*/+^<>=]|- ).+)")
_QUOTED_LABEL = re.compile(r'"(?P<label>[^"]+)" *(?P<mark>[,;\t])\s*(?P<text>.+)')
_QUOTED_CELL = re.compile(r""" "(?:[^"]|"")*+" | '[^']*' """, re.VERBOSE)
_FEATURE = "|".join(FEATURES)
# What a formula may have, and a column's name such as "P/E" or "open interest" has not.
_ARITHMETIC = re.compile(rf"[(,+*$<>]| [-/] |[-/](?:{_FEATURE})\b|\b(?:{_FEATURE})[-/]", re.IGNORECASE)
_FORMULA_HEADING = re.compile(
    r"(?:(?:factor|alpha)[ _]|因子|计算)?(?:formulas?|expr(?:essions?)?|公式|表达式)", re.IGNORECASE
)
_LABEL_HEADING = re.compile(r".*(?:name|label|名称?)|factor|alpha|因子", re.IGNORECASE)
_MAX_TITLE_LINES, _MAX_HEADER_CHARACTERS = 3, 1_000


class Entry(NamedTuple):
    """A formula's text, with the label that it was given and its line in a file, if any."""

    text: str
    label: str | None = None
    line: int | None = None


class _Header(NamedTuple):
    """A table's separator, and the places of its columns of formulas and of labels."""

    separator: str
    formula: int
    label: int | None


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
    lines = (_COMMENT.sub("", line).lstrip(" ").rstrip().rstrip(",; \t") for line in re.split(r"\r\n?|\n", text))
    filled = [(number, line.lstrip("\ufeff")) for number, line in enumerate(lines, start=1) if line.strip("\x1a\ufeff")]
    header = None
    for place, (_, line) in enumerate(filled[: _MAX_TITLE_LINES + 1]):
        if header := _header(line):
            del filled[: place + 1]
            break
    require_within(path, len(filled), MAX_FORMULAS, "formulas", "Score them in parts.")
    if not filled:
        raise InputError(f"{path} has no formulas. Write one on each line, such as Std(close, 20).")
    return [(header and _row(header, line, number)) or _entry(line.strip(), number) for number, line in filled]


def _header(line: str) -> _Header | None:
    """Return what a line says as the header of a table, or None if it heads no column of formulas."""
    for separator in "\t;,":
        headings = [_cell_text(cell) for cell in _cells(line[:_MAX_HEADER_CHARACTERS], separator)]
        formula = next((place for place, text in enumerate(headings) if _FORMULA_HEADING.fullmatch(text)), None)
        if formula is not None:
            named = (place for place, text in enumerate(headings) if _LABEL_HEADING.fullmatch(text))
            return _Header(separator, formula, next(named, 0 if formula else None))
    return None


def _row(header: _Header, line: str, number: int) -> Entry | None:
    """Return the entry in a table's row, or None if the line does not have the table's columns."""
    cells = _cells(line, header.separator)
    if len(cells) < max(header.formula + 1, 2):
        return None
    label = _cell_text(cells[header.label]) if header.label is not None and header.label < len(cells) else ""
    return Entry(_cell_text(cells[header.formula]), label or None, number)


def _cells(line: str, separator: str) -> list[str]:
    """Split a line at the separators that stand outside quotes and brackets."""
    cells, start, depth = [], 0, 0
    for mark in re.finditer(f'"[^"]*"|[(){separator}]', line):
        depth = max(depth + (mark[0] == "(") - (mark[0] == ")"), 0)
        if mark[0] == separator and not depth:
            cells.append(line[start : mark.start()])
            start = mark.end()
    return [*cells, line[start:]]


def _cell_text(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].replace('""', '"').strip() if _QUOTED_CELL.fullmatch(cell) else cell


def _entry(line: str, number: int) -> Entry:
    """Return the entry on a line that is no row of a table."""
    labelled = _QUOTED_LABEL.fullmatch(line) or _LABEL.fullmatch(re.sub(r'^"([^"]*)"(?=\s*[:=])', r"\1", line))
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
    """Return a formula without the quotes of a spreadsheet's cell or a program's text. A column's name keeps them."""
    return _cell_text(text) if _ARITHMETIC.search(text) else text
