"""CSV that a spreadsheet reads rightly: text stays text, and numbers stay numbers."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..redaction import redact
from .text import escape_controls

_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# A spreadsheet would run these as formulas, or turn them into numbers, dates or truth values.
_NOT_KEPT = re.compile(
    rf"""\s*(?:[=+\-@\t\r＝＋－＠].*
    | [$(]?[\d.,]+(?:e[+-]?\d+)?[%)]?
    | true | false
    | \d\d?[-/:]\d+ | \d\d?[- ]?(?:{_MONTHS})[a-z]* | (?:{_MONTHS})[a-z]*[- ]?\d+
    )\s*""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)


def as_text(text: str) -> str:
    """Return the text, with an apostrophe before it if a spreadsheet would otherwise take it for something else."""
    return f"'{text}" if _NOT_KEPT.fullmatch(text) else text


def csv_bytes(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> bytes:
    """Return some keys of each row as CSV in UTF-8, without secrets. A missing or unknown value is an empty cell."""
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    text = output.getvalue()
    # Excel needs a byte order mark to read UTF-8. Plain ASCII goes without, as some programs stumble over the mark.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value + 0.0:.15g}" if math.isfinite(value) else ""
    if isinstance(value, int):
        return str(value)
    return as_text(escape_controls(redact(str(value))))
