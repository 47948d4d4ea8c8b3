"""Extracting a table from a workbook, an archive or a compressed file."""

import csv
import io
import lzma
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import IO, cast

import pyarrow as pa

from ..errors import InputError, join_names
from . import limits
from .columns import count_known
from .infer.csv_dialect import MAX_HEADER_LINE
from .limits import require_within
from .suffixes import COMPRESSED_SUFFIXES, PLAIN_SUFFIXES, SPREADSHEET_SUFFIXES, stem_of

# What the libraries raise for a damaged file, apart from OSError and ValueError.
UNPACKING_ERRORS = (EOFError, NotImplementedError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, pa.ArrowException)

_WORKBOOK_SIGNATURES = (b"PK", b"\xd0\xcf\x11\xe0")
TOO_LARGE = "Split it, or save it as Parquet."


def without_copies(files: Sequence[Path]) -> list[Path]:
    """Return the files, less each workbook or archive that has a text or Parquet copy among them, judged by name."""
    plain = {file.stem.lower() for file in files if file.suffix.lower() in PLAIN_SUFFIXES}

    def is_copy(file: Path) -> bool:
        if file.suffix.lower() in PLAIN_SUFFIXES:
            return False
        if stem_of(file).lower() in plain:
            return True
        if file.suffix.lower() == ".zip":
            with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:  # reading it will name the damage
                return any(Path(member.filename).stem.lower() in plain for member in _tables_in(archive))
        return False

    return [file for file in files if not is_copy(file)]


@contextmanager
def open_text_bytes(path: Path, wanted: Collection[str]) -> Iterator[IO[bytes]]:
    """Open a text file's bytes, unpacked if need be. Of a workbook, open the sheet with `wanted` columns as CSV."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive, archive.open(_only_table(path, archive)) as stream:
            yield stream
    elif suffix in COMPRESSED_SUFFIXES:
        codec = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}.get(suffix)
        with pa.input_stream(path, compression=codec) if codec else lzma.open(path) as stream:
            yield cast(IO[bytes], stream)
    else:
        with path.open("rb") as file:
            # Trading programs export plain text under the name *.xls.
            is_workbook = suffix in SPREADSHEET_SUFFIXES and file.peek(4).startswith(_WORKBOOK_SIGNATURES)
            yield io.BytesIO(_sheet_as_csv(path, wanted)) if is_workbook else file


def _tables_in(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Return an archive's files, without hidden files (which a Mac adds) and the vendor's readme or licence."""
    files = [member for member in archive.infolist() if not member.is_dir()]
    return [file for file in files if not Path(file.filename).name.lower().startswith((".", "readme", "license"))]


def _only_table(path: Path, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    members = _tables_in(archive)
    if len(members) != 1:
        names = join_names((member.filename for member in members), 3) or "none"
        raise InputError(f"{path} holds {len(members):,} files ({names}). Unpack it, and name the folder.")
    if members[0].flag_bits & 1:
        raise InputError(f"{path} is encrypted. Unpack it, and name the file.")
    return members[0]


def _sheet_as_csv(path: Path, wanted: Collection[str]) -> bytes:
    from python_calamine import CalamineError, CalamineWorkbook

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        require_within(path, size, limits.MAX_TEXT_BYTES, "bytes once unpacked", TOO_LARGE)
    try:
        with CalamineWorkbook.from_path(path) as book:
            loaded = (book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names)
            sheets = {sheet.name: sheet.to_python(skip_empty_area=False) for sheet in loaded}
    except CalamineError as error:
        raise ValueError(error) from None
    known_counts = {name: _count_known_columns(rows, wanted) for name, rows in sheets.items() if rows}
    best_count = max(known_counts.values(), default=0)
    tables = [name for name, count in known_counts.items() if count == best_count or count >= 4]
    if len(tables) > 1:
        names = join_names(tables, 4)
        raise InputError(f"{path} has a table in several sheets ({names}). Save each as a file of its own.")
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell_text, row) for name in tables for row in sheets[name])
    return text.getvalue().encode()


def _count_known_columns(rows: Sequence[Iterable[object]], wanted: Collection[str]) -> int:
    return max(count_known([str(cell) for cell in row], wanted) for row in rows[:MAX_HEADER_LINE])


def _cell_text(cell: object) -> str:
    """Return a workbook's cell as text, with whole floats as integers, since a code or date comes as 20240102.0."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, datetime) and cell.microsecond:  # a fraction of a day may fall just short of its second
        return f"{cell + timedelta(seconds=0.5):%Y-%m-%d %H:%M:%S}"
    return cell.isoformat("seconds") if isinstance(cell, time) else str(cell)
