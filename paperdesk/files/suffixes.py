"""The suffixes of the files that can hold a table."""

from pathlib import Path

PARQUET_SUFFIXES = (".parquet", ".pq")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
FEATHER_SUFFIXES = (".feather", ".ftr", ".arrow")
SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
PLAIN_SUFFIXES = PARQUET_SUFFIXES + TEXT_SUFFIXES
SUFFIXES = PLAIN_SUFFIXES + FEATHER_SUFFIXES + SPREADSHEET_SUFFIXES + COMPRESSED_SUFFIXES


def stem_of(path: Path) -> str:
    """Return a file's name without its format and compression suffixes: AAPL for AAPL.csv.gz."""
    inner = Path(path.stem)
    is_packed = path.suffix.lower() in COMPRESSED_SUFFIXES and inner.suffix.lower() in SUFFIXES
    return inner.stem if is_packed else path.stem
