"""Reading text, numbers and flags as people and spreadsheets write them."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_numeric_dtype
from pandas.arrays import ArrowExtensionArray
from pyarrow.types import is_large_string, is_timestamp

from ...errors import InputError
from ..raw_table import RawTable
from .hints import ask_for

BLANKS = ["", "-", "--", "–", "—", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>", "\\n"]
FLAGS = dict.fromkeys(["1", "1.0", "1,0", "true", "t", "yes", "y", "是"], 1.0)
FLAGS |= dict.fromkeys(["0", "0.0", "0,0", "false", "f", "no", "n", "否"], 0.0)
CURRENCY = r"(?i)US\$|[$€£¥元]|USDT?|CNY|RMB|EUR"
# Spaces and apostrophes never mark decimals, so they can go before the decimal mark is known.
PLAIN_GROUPING = r"[ '’](\d{3})"
EITHER_MARK = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
RATIO = r"(?i)^(?P<new>[\d.,]+)[ -]*(?::|/|for)[ -]*(?P<old>[\d.,]+)$"
TEXT = pd.StringDtype(na_value=np.nan)
_EXACT_DIGITS = 15  # a float64 holds every whole number of this length
_FIRST_VALUES = 1_000  # these show at once that most unsorted columns are so
_FEW_RUNS = 16
POWERS = {"%": "e-2", "K": "e3", "k": "e3", "M": "e6", "B": "e9", "万": "e4", "亿": "e8"}


def arrow_of(column: pd.Series) -> pa.ChunkedArray:
    values = column.array  # asking an Arrow column directly takes a tenth of the time, which counts for few rows
    return values.__arrow_array__() if isinstance(values, ArrowExtensionArray) else pa.chunked_array(pa.array(column))


def compute(function: str, *arguments: object) -> Any:
    """Call one of Arrow's compute functions, which a type checker cannot see by their names."""
    return getattr(pc, function)(*arguments)


def is_filled(text: pa.ChunkedArray) -> np.ndarray:
    return compute("binary_length", text).to_numpy() != 0


def trimmed(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return text without the spaces around each value. A column of plain numbers has none, and is not copied."""
    # As signed numbers, the bytes of every kind of space are at most 32.
    contents = (np.frombuffer(chunk.buffers()[2] or b"", np.int8) for chunk in text.chunks)
    may_have_spaces = any(content.min(initial=127) <= 32 for content in contents)
    return compute("utf8_trim_whitespace", text) if may_have_spaces else text


def as_text(column: pd.Series) -> pd.Series:
    """Return a column of any type as text, with "" for each missing value."""
    if column.dtype == TEXT:
        return column
    try:
        text = arrow_of(column).cast(pa.large_string())
    except pa.ArrowException:  # Lists, structs and binary data still need a text for the message.
        text = pa.array(map(str, arrow_of(column).to_pylist()), pa.large_string())
    stripped = compute("utf8_trim_whitespace", text.fill_null(""))
    return pd.Series(pd.array(stripped, dtype=TEXT), index=column.index, copy=False)


def is_blank(column: pd.Series) -> np.ndarray:
    return as_text(column).str.lower().isin(BLANKS).to_numpy()


def distinct(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Return each row's position among a column's distinct values, and those values, so that each is parsed once."""
    if column.empty:
        return np.zeros(0, np.int32), as_text(column)
    if pa.types.is_nested(arrow_of(column).type):
        column = as_text(column)
    stored = arrow_of(column)
    if _is_strictly_sorted(stored):  # as one symbol's times are, which would take longer to hash than to parse
        values = pa.chunked_array([*stored.chunks, pa.nulls(1, stored.type)])
        return np.arange(len(stored), dtype=np.int32), pd.Series(ArrowExtensionArray(values))
    if is_timestamp(stored.type) and not stored.null_count and (merged := _merge_runs(stored.to_numpy().view("i8"))):
        codes, is_first = merged
        values = pa.chunked_array([*stored.filter(is_first).chunks, pa.nulls(1, stored.type)])
        return codes, pd.Series(ArrowExtensionArray(values))
    encoded = stored.dictionary_encode(null_encoding="encode").combine_chunks()
    values = pa.concat_arrays([encoded.dictionary, pa.nulls(1, encoded.dictionary.type)])
    codes = encoded.indices.cast(pa.int32()).fill_null(len(values) - 1).to_numpy()
    return codes, pd.Series(ArrowExtensionArray(values))


def _merge_runs(times: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return each time's position among the distinct ones, and a mask of the rows on which those first appear.

    Return None unless the times rise in a few runs, as a few symbols' do. Only then is sorting quicker than hashing.
    """
    if np.count_nonzero(times[1:] < times[:-1]) >= _FEW_RUNS:
        return None
    order = times.argsort(kind="stable")
    in_order = times[order]
    starts = np.flatnonzero(np.append(True, in_order[1:] != in_order[:-1]))
    firsts = order[starts]
    is_first = np.zeros(len(times), bool)
    is_first[firsts] = True
    positions = is_first.cumsum(dtype=np.int32) - 1
    codes = np.empty(len(times), np.int32)
    codes[order] = positions[firsts].repeat(np.diff(starts, append=len(times)))
    return codes, is_first


def _is_strictly_sorted(values: pa.ChunkedArray) -> bool:
    """Return whether a long column of text or times always rises or always falls, so that no value repeats."""
    if (
        len(values) < _FIRST_VALUES
        or values.null_count
        or not (is_large_string(values.type) or is_timestamp(values.type))
    ):
        return False
    return any(
        all(compute("all", compute(order, part[:-1], part[1:])).as_py() for part in (values[:_FIRST_VALUES], values))
        for order in ("less", "greater")
    )


def read_text(column: pd.Series) -> pd.Series:
    text = as_text(column)
    if not _any_matches(text, r"^[=']|[^[:ascii:]]"):
        return text
    text = text if text.str.isascii().all() else text.str.normalize("NFC")  # a Mac writes é as two characters
    # ="000001" and '000001 are how people stop spreadsheets from dropping the zeros.
    return text.str.replace(r"""^="(.*)"$|^'(\d+)$""", r"\1\2", regex=True)


def _any_matches(text: pd.Series, pattern: str) -> bool:
    return bool(compute("any", compute("match_substring_regex", arrow_of(text), pattern)).as_py())


def read_flags(column: pd.Series) -> np.ndarray:
    codes, values = distinct(column)
    return as_text(values).str.lower().map(FLAGS).to_numpy(np.float64)[codes]


def read_numbers(column: pd.Series, mark: str, abbreviated: bool = False) -> np.ndarray:
    """Parse a column as float64, with NaN for what is blank, unreadable or infinite. `mark` is the decimal mark."""
    stored = arrow_of(column)
    if stored.type == pa.float32():
        from .float32 import shortest_decimals  # numba is slow to import, and text files never need it.

        numbers = shortest_decimals(stored.to_numpy())
    elif pa.types.is_integer(stored.type) or pa.types.is_floating(stored.type):
        numbers = stored.to_numpy().astype(np.float64)
    elif pa.types.is_decimal128(stored.type) and 0 <= stored.type.scale <= stored.type.precision <= _EXACT_DIGITS:
        numbers = _from_decimals(stored.combine_chunks())
    else:
        numbers = _parse_numbers(as_text(column), mark, "".join(POWERS) if abbreviated else "%")
    numbers[np.isinf(numbers)] = np.nan
    return numbers


def _from_decimals(stored: pa.Array) -> np.ndarray:
    """Return the nearest floats to decimals, which Arrow's own conversion can miss, as quotients of whole numbers."""
    whole = stored.view(pa.decimal128(stored.type.precision, 0)).cast(pa.int64(), safe=False)
    return whole.to_numpy(zero_copy_only=False) / 10**stored.type.scale


def read_ratios(column: pd.Series, mark: str) -> np.ndarray:
    """Parse split ratios, which are numbers or are written as new shares to old: 3:2, 3/2 or 3-for-2."""
    numbers = read_numbers(column, mark)
    unread = np.isnan(numbers)
    if unread.any() and not is_numeric_dtype(column):
        parts = as_text(column.loc[unread]).str.extract(RATIO)
        new, old = (read_numbers(parts[side].fillna(""), mark) for side in ("new", "old"))
        numbers[unread] = new / np.where(old > 0, old, np.nan)
    return numbers


def decimal_mark(table: RawTable, names: Iterable[str]) -> str:
    """Return the file's decimal mark, "." or ",", as shown by those numbers that can be read in only one way."""
    if table.hints and table.hints.decimal:
        return "," if table.hints.decimal == "comma" else "."
    separator = table.dialect and table.dialect.separator
    columns = {name: table.column(name) for name in names if name in table.frame}
    texts = {name: as_text(column) for name, column in columns.items() if not is_numeric_dtype(column)}
    has_commas = any(compute("any", compute("match_substring", arrow_of(text), ",")).as_py() for text in texts.values())
    if not has_commas and separator != ";":
        return "."
    texts = {name: _bare(text.head(10_000)).str.rstrip("%") for name, text in texts.items()}
    lead = sum(
        text.str.fullmatch(_number(".")).sum() - text.str.fullmatch(_number(",")).sum() for text in texts.values()
    )
    if lead or separator == ",":
        return "," if lead < 0 else "."
    for name, text in texts.items():
        if (doubtful := text.str.fullmatch(EITHER_MARK)).any():
            value = text[doubtful].iloc[0]
            whole, rest = value[:-4], value[-3:]
            fix = ask_for("--decimal point", "comma") if table.hints else f"Write {whole}{rest} or {whole}.{rest}0."
            cell = table.quote(name, doubtful.idxmax())
            raise InputError(f"{cell} could have decimals or thousands, and no other number settles which. {fix}")
    return "."


def _parse_numbers(text: pd.Series, mark: str, suffixes: str) -> np.ndarray:
    if mark == ".":
        with suppress(pa.ArrowInvalid):  # Most files are clean, and this is ten times quicker.
            return _floats(without_blanks(text))
    bare = _bare(text)
    powers = bare.str[-1:].map({suffix: POWERS[suffix] for suffix in suffixes}).astype("str")
    bare = bare.str.replace(f" *[{suffixes}]$", "", regex=True)
    readable = bare.where(bare.str.fullmatch(_number(mark)))
    plain = readable.str.replace("," if mark == "." else ".", "").str.replace(",", ".")
    # Shifting the exponent keeps 0.7% exactly 0.007, which dividing would not.
    return _floats(arrow_of(plain.mask(powers.notna(), plain.where(~plain.str.contains("[eE]")) + powers)))


def without_blanks(text: pd.Series) -> pa.ChunkedArray:
    """Return a column of text as an Arrow array, in which each blank cell is null."""
    stored = arrow_of(text)
    filled = is_filled(stored)
    return stored if filled.all() else compute("if_else", filled, stored, None)


def _floats(text: pa.ChunkedArray) -> np.ndarray:
    return text.cast(pa.float64()).to_numpy().copy()


def _bare(text: pd.Series) -> pd.Series:
    """Return numeric text without currency signs or grouping spaces, and with a plain minus for (5) and −5."""
    if not text.str.isascii().all():
        text = text.str.normalize("NFKC")  # Full-width digits and the many kinds of space.
    text = text.str.replace(CURRENCY, "", regex=True).str.replace(PLAIN_GROUPING, r"\1", regex=True)
    return text.str.strip().str.replace(r"^\( *(.*?) *\)$|^[-−–] *(.*)$|^(.*\d)-$", r"-\1\2\3", regex=True)


def _number(mark: str) -> str:
    group = "," if mark == "." else "."
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}})+)"
    return rf"[-+]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
