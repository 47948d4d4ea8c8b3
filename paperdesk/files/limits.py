"""Limits on the size of input files. Each is checked before the memory for it is taken."""

from ..errors import InputError

MAX_TEXT_BYTES = 2_000_000_000  # of a text file, or of the text in a Parquet file once it is unpacked
MAX_UNPACKED_BYTES = 8_000_000_000  # of the columns that are read from a Parquet file
MAX_ROWS = 100_000_000
MAX_COLUMNS = 10_000
MAX_TEXT_CELLS = 1_000_000_000  # rows × columns, since short rows are filled up to the header's width
MAX_SYMBOLS = 100_000
MAX_SYMBOL_CHARS = 100


def require_within(place: object, count: int, limit: int, things: str, fix: str = "Split it into parts.") -> None:
    if count > limit:
        raise InputError(f"{place} has {count:,} {things}, which is past the limit of {limit:,}. {fix}")
