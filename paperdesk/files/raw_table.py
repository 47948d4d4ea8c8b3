"""A file's wanted columns with their values still as written, and the request for them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, cast

import pandas as pd

from .columns import find_fields
from .infer.csv_dialect import CsvDialect
from .infer.hints import Hints
from .suffixes import PARQUET_SUFFIXES, stem_of

# The name of the column that catches whatever a text file's row holds beyond the header's last column.
SURPLUS = "surplus value"
OTHER = "other column "  # with a position appended, this names a column whose heading is not known
_MAX_OTHERS = 40
FIELD = "field "  # with a field's name appended, this names a column of the user's own that was asked for

# Given the wanted columns that a file has, this returns whether to keep its unrecognised columns too.
KeepsOthers = Callable[[Collection[str]], bool]


@dataclass(frozen=True)
class RawTable:
    """A file's wanted columns, unparsed, under their canonical names, and indexed by line (by row for Parquet)."""

    path: Path
    frame: pd.DataFrame
    header: list[str]
    dialect: CsvDialect | None = None  # of a text file
    hints: Hints | None = None  # of a price file
    labels: dict[str, str] = field(default_factory=dict)  # what messages call a column, if not by its name in the frame
    extra_headings: tuple[str, ...] = ()  # of all the columns that could be asked for as fields

    @property
    def fields(self) -> dict[str, str]:
        """The frame's column for each of the user's fields that was asked for and found, by the field's name."""
        return {name.removeprefix(FIELD): name for name in self.frame.columns if name.startswith(FIELD)}

    @property
    def others(self) -> dict[str, str]:
        """The file's heading for each unrecognised column that was kept, by its name in the frame."""
        return {name: heading for name, heading in self.labels.items() if name.startswith(OTHER)}

    @property
    def is_dataset_bars(self) -> bool:
        """Whether the file is a dataset's `bars` table, in which times are by default UTC and mark a bar's open."""
        return stem_of(self.path).lower() == "bars"

    @property
    def is_stored(self) -> bool:
        """Whether the file is a dataset's `bars.parquet`, which is in UTC and in shares, so that nothing is guessed."""
        return self.is_dataset_bars and self.path.suffix.lower() in PARQUET_SUFFIXES

    def column(self, name: str) -> pd.Series:
        return cast(pd.Series, self.frame[name])

    def quote(self, name: str, line: object) -> str:
        """Return a cell's place and value for an error message, as in: bars.csv line 7: date 'foo'."""
        value = self.frame.at[line, name]
        value = value.iloc[0] if isinstance(value, pd.Series) else value  # a line may hold several symbols' bars
        place = f"{self.path} {'line' if self.dialect else 'row'} {line}"
        return f"{place}: {self.labels.get(name, name)} {'' if value is pd.NA else str(value)[:60]!r}"


class Request(NamedTuple):
    """The columns to read from a file."""

    path: Path
    wanted: Collection[str]
    hints: Hints | None
    keeps_others: KeepsOthers | None
    fields: Sequence[str]

    def field_positions(self, header: Sequence[str], found: dict[str, int]) -> dict[str, int]:
        return {FIELD + name: at for name, at in find_fields(header, set(found.values()), self.fields).items()}

    def other_positions(self, header: Sequence[str], found: dict[str, int]) -> dict[str, int]:
        """Return the header position of each unrecognised column by a made-up name, if `keeps_others` asks for them."""
        if not (self.keeps_others and self.keeps_others(found)):
            return {}
        rest = [at for at, name in enumerate(header) if name.strip() not in ("", "-") and at not in found.values()]
        return {f"{OTHER}{at}": at for at in rest[:_MAX_OTHERS]}


class NeedsWholeFile(Exception):
    """Raised when some rows contradict what was inferred from earlier ones, so that all must be read together."""
