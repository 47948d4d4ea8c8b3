"""Finding where a text file's header and rows are, and what separates their cells."""

import csv
import re
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from ..columns import count_known
from .hints import Hints

SEPARATORS = ",;\t| "
MAX_HEADER_LINE = 50
_NUMBER = re.compile(r"[-+$]?\d[\d.,]*(?:[eE][-+]?\d+)?")
_CLOCK = re.compile(r"\d\d?:\d\d(?::\d\d)?")
_BAR = ["open", "high", "low", "close", "volume"]
_KLINE_WIDTH = 12  # an exchange's dump of candles, in which the quote volume follows the closing time
_FIELD_SIZE_LOCK = threading.Lock()  # the csv module has one limit for all threads


@dataclass(frozen=True)
class CsvDialect:
    """The layout of a delimited text file: its header, its separator and the line where its rows begin."""

    header: list[str]
    separator: str  # of the rows, which need not be the header's
    header_line: int  # counted from 1
    lines_above: int  # the number of lines before the first row of data
    title: str = ""  # the text above the header
    symbols: tuple[str, ...] = ()  # of each column, where the header has a row for them
    is_guessed: bool = False  # the file has no header, so the usual order of columns was assumed


@contextmanager
def allow_huge_cells() -> Iterator[None]:
    """Lift the csv module's limit on a cell's size within a block, so that a huge news article can be read."""
    with _FIELD_SIZE_LOCK:
        previous = csv.field_size_limit(2**31 - 1)
        try:
            yield
        finally:
            csv.field_size_limit(previous)


@allow_huge_cells()
def find_dialect(top: list[str], wanted: Collection[str], hints: Hints | None) -> CsvDialect:
    """Infer a text file's layout from its first lines. Only a price file, which has `hints`, may lack a header."""
    known, dialect = _best_header(top, wanted)
    if hints:
        headerless = _without_header(top, hints.columns) if hints.columns or known < 2 else None
        if headerless:
            return headerless
        dialect = _with_more_header_rows(dialect, top)
    rows = [line for line in top[dialect.lines_above :] if line.strip()][:5]
    if not any(dialect.separator in row for row in rows):
        fitting = (mark for mark in SEPARATORS if any(len(_split(row, mark)) == len(dialect.header) for row in rows))
        return replace(dialect, separator=next(fitting, dialect.separator))
    return dialect


def _best_header(top: list[str], wanted: Collection[str]) -> tuple[int, CsvDialect]:
    """Return the highest count of `wanted` columns that a line names with any separator, and that line's dialect."""
    best = CsvDialect([], ",", header_line=1, lines_above=1)
    best_count = -1
    for number, line in enumerate(top, 1):
        if best_count > 2 and _is_row(_split(line, best.separator)):
            break
        for separator in SEPARATORS if line.strip() else "":
            header = _split(line, separator)
            if (known := count_known(header, wanted)) > best_count:
                best_count, best = known, CsvDialect(header, separator, number, number, "".join(top[: number - 1]))
    return best_count, best


def _with_more_header_rows(dialect: CsvDialect, top: list[str]) -> CsvDialect:
    """Extend a dialect to a header of several rows, as pandas writes: fields, then symbols, then the index's name."""
    header, above = list(dialect.header), dialect.lines_above
    symbols = ()
    for number in range(max(above - 2, 0), min(above + 2, len(top))):
        first, *rest = _split(top[number], dialect.separator) or [""]
        if number + 1 == dialect.header_line or len(rest) != len(header) - 1 or not rest:
            continue
        if count_known([first], ["symbol"]) and all(rest):
            symbols = ("", *rest)
            header[0] = "date"
            above = max(above, number + 1)
        elif number == above and count_known([first], ["date", "time"]) and not any(rest):
            header[0] = first
            above = number + 1
    if not header[0].strip() and not count_known(header, ["date", "time"]):
        header[0] = "date"  # an index without a name
    return replace(dialect, header=header, symbols=symbols, lines_above=above)


def _without_header(top: list[str], names: tuple[str, ...] | None) -> CsvDialect | None:
    for number, line in enumerate(top):
        separator = max(SEPARATORS, key=lambda separator: _count_numbers(_split(line, separator)))
        cells = _split(line, separator)
        if not _is_row(cells):
            continue
        if not names and any(len(_split(above, separator)) >= len(cells) for above in top[:number]):
            return None  # it has a header, in words that are not known
        timing = ["date", "time"] if _CLOCK.fullmatch(cells[1]) else ["time"]
        after_volume = ["", "amount"] if len(cells) == _KLINE_WIDTH else []
        header = list(names or [*timing, *_BAR, *after_volume][: len(cells)])
        header += [""] * (len(cells) - len(header))
        return CsvDialect(header, separator, number + 1, number, "".join(top[:number]), is_guessed=not names)
    return None


def _is_row(cells: list[str]) -> bool:
    return len(cells) > 4 and _count_numbers(cells) >= 4


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell.strip())) for cell in cells)


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line.rstrip("\n ")], delimiter=separator, skipinitialspace=True), [])
