"""The suffixes of the files that can be read, and limits on their size, each checked before memory is taken."""

from pathlib import Path

from ..errors import InputError

MAX_TEXT_BYTES = 2_000_000_000  # of a text file, or of the text in a Parquet file once it is unpacked
MAX_UNPACKED_BYTES = 8_000_000_000  # of the columns that are read from a Parquet file
MAX_ROWS = 100_000_000
MAX_COLUMNS = 10_000
MAX_TEXT_CELLS = 1_000_000_000  # rows × columns, since short rows are filled up to the header's width
MAX_SYMBOLS = 100_000
MAX_SYMBOL_CHARS = 100  # characters
PARQUET_SUFFIXES = (".parquet", ".pq")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
FEATHER_SUFFIXES = (".feather", ".ftr", ".arrow")
SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
PLAIN_SUFFIXES = PARQUET_SUFFIXES + TEXT_SUFFIXES
SUFFIXES = PLAIN_SUFFIXES + FEATHER_SUFFIXES + SPREADSHEET_SUFFIXES + COMPRESSED_SUFFIXES


def require_within(place: object, count: int, limit: int, things: str, fix: str = "Split it into parts.") -> None:
    if count > limit:
        raise InputError(f"{place} has {count:,} {things}, which is past the limit of {limit:,}. {fix}")


def stem_of(path: Path) -> str:
    """Return a file's name without its format and compression suffixes: AAPL for AAPL.csv.gz."""
    inner = Path(path.stem)
    is_packed = path.suffix.lower() in COMPRESSED_SUFFIXES and inner.suffix.lower() in SUFFIXES
    return inner.stem if is_packed else path.stem
