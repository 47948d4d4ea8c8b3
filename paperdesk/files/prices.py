"""Reading one price file as bars: whole, or piece by piece and then as it grows.

What is inferred about a file holds for all of it. So its pieces are surveyed first, then typed, and only once all are
typed is it known which units they are in.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import InputError, join_names
from ..market.symbols import symbols_in_names
from ..market.venues import Market
from . import raw_arrow
from .action_columns import unread_actions
from .columns import ALL_FIELDS
from .imported_layout import read_metadata
from .infer.adjustment import infer_adjustment
from .infer.column_roles import find_amount_column
from .infer.hints import Assumed, Hints
from .infer.units import infer_units
from .price_checks import (
    SPELLING,
    confirm_column_order,
    has_far_repeats,
    refuse_merged_spellings,
    refuse_several_symbols,
    refuse_shared_symbols,
)
from .price_file import BARS as BARS
from .price_file import PriceFile, joined
from .price_rows import AUXILIARY_COLUMNS, PRICE_FILE, Layout, RowReader
from .raw_reader import RawReader, faults_of
from .raw_table import NeedsWholeFile, RawTable
from .scratch import FrameList
from .suffixes import PARQUET_SUFFIXES
from .tables import request_for


def read_prices(
    path: Path, market: Market, chosen: set[str] | None, hints: Hints | None, named: str, fields: Sequence[str]
) -> PriceFile:
    """Read the `chosen` symbols' bars from a price file. `named` is the symbol that the file's name stands for."""
    return joined(PriceReader(path, market, chosen, hints, named, fields).pieces(on_disk=False))


class PriceReader:
    """Reads the `chosen` symbols' bars from a price file. `named` is the symbol that the file's name stands for."""

    def __init__(
        self,
        path: Path,
        market: Market,
        chosen: set[str] | None,
        hints: Hints | None,
        named: str,
        fields: Sequence[str],
    ) -> None:
        self._path, self._chosen, self._fields = path, chosen, fields
        self._market: Market = market
        self._named = named or symbols_in_names([path], market)[0]
        self._hints = hints or Hints()

    def pieces(self, on_disk: bool, size: int | None = None) -> Iterator[PriceFile]:
        """Yield the file in pieces, up to `size` bytes if it is text. With `on_disk`, few are in memory at once."""
        # Only all the rows together show which of a repeated hour a row is in, or which columns hold numbers.
        is_whole = bool(self._hints.zone) or self._fields == ALL_FIELDS
        if not (is_whole or on_disk or self._chosen):
            with faults_of(self._path):
                is_whole = self._path.stat().st_size > 0 and raw_arrow.is_small_parquet(self._path)
        try:
            pieces, times = self._read(on_disk, size, is_whole)
        except NeedsWholeFile:
            pieces, times = self._read(on_disk, size, is_whole=True)
        for bars, own_times in zip(pieces, times, strict=True):
            yield self._piece(bars, own_times["time"].to_numpy())

    def appended(self, size: int) -> Iterator[PriceFile]:
        """Yield the rows that the file has gained up to `size` bytes, read as the earlier ones were.

        Raise NeedsWholeFile if they are faulty or may change what was inferred. The reader is then of no more use.
        """
        try:
            for piece in self._raw.appended(size):
                self._layout.confirm(piece)
                table = self._layout.arranged(piece)
                self._rows.admit(table)
                bars, times = self._rows.read(table)
                self._rows.cell_faults.refuse_if_most()
                bars = self._with_amount(bars)
                if has_far_repeats(bars) or not (self._units.covers(bars) and self._adjustment.covers(bars)):
                    raise NeedsWholeFile
                yield self._piece(self._units.apply(bars), times)
        except InputError:
            raise NeedsWholeFile from None

    def _read(self, on_disk: bool, size: int | None, is_whole: bool) -> tuple[FrameList, FrameList]:
        """Return each piece's bars in shares and its times, having inferred and checked all that concerns the file."""
        self._raw = RawReader(request_for(self._path, PRICE_FILE, self._hints, self._fields), size, not on_disk)
        self._rows = RowReader(self._market, self._chosen, self._named, self._fields)
        # The survey reads the values of the first piece alone, and Parquet can leave out the others.
        reads_twice = on_disk or self._path.suffix.lower() in PARQUET_SUFFIXES
        kept = deque[RawTable](maxlen=2 if reads_twice else None)
        self._rows.survey(_tapped(self._tables(is_whole, np.ones(raw_arrow.PIECE_ROWS, bool)), kept.append))
        heading = replace(kept[0], frame=pd.DataFrame(columns=kept[0].frame.columns))
        if reads_twice and len(kept) > 1:
            kept.clear()
        pieces, times = FrameList(on_disk), FrameList(on_disk)
        needed = self._rows.take_chosen_rows()
        for table in (kept.popleft() for _ in range(len(kept))) if kept else self._tables(is_whole, needed):
            bars, own_times = self._rows.read(table)
            pieces.append(bars)
            times.append(pd.DataFrame({"time": own_times}))
        self._rows.cell_faults.refuse_if_most()
        self._infer(heading, pieces)
        return pieces, times

    def _tables(self, is_whole: bool, needed: np.ndarray | None) -> Iterator[RawTable]:
        for number, piece in enumerate(self._raw.pieces(is_whole, needed)):
            if number:
                self._layout.confirm(piece)
            else:
                self._layout = Layout(piece)
            yield self._layout.arranged(piece)

    def _infer(self, table: RawTable, pieces: FrameList) -> None:
        """Check the typed pieces, and infer their units and adjustment. `table` has the file's columns and no rows."""
        path, rows = self._path, self._rows
        metadata = read_metadata(path) if table.is_stored else None
        if metadata:  # imported units are settled, so the headings of its fields must not be taken as clues to them
            table = replace(table, header=[name for name in table.header if name not in table.extra_headings])
        refuse_merged_spellings(path, pieces, *rows.merged_spellings())
        if "symbol" not in table.frame:
            refuse_several_symbols(path, pieces)
        elif not table.is_stored:
            refuse_shared_symbols(path, pieces)
        assumed = self._layout.assumed | rows.symbols.assumed
        if table.dialect and table.dialect.is_guessed:
            assumed["columns"] = confirm_column_order(table, next(filter(len, pieces), next(iter(pieces))))
        self._amount = find_amount_column(table, pieces)
        pieces.transform(self._with_amount)
        self._units = infer_units(table, pieces, self._market)
        pieces.transform(self._units.apply)
        self._adjustment = infer_adjustment(table, pieces, self._market)
        assumed |= rows.assumed | {"volume": self._units.assumed, "prices": self._adjustment.assumed}
        self._adjusted = frozenset(metadata.adjusted if metadata else ())
        if metadata and metadata.adjusted:
            assumed["prices"] = Assumed("adjusted", f"{join_names(metadata.adjusted, 3)}, as imported")
        self._assumed = assumed | unread_actions(table)
        self._extra_headings = table.extra_headings

    def _with_amount(self, bars: pd.DataFrame) -> pd.DataFrame:
        """Return the bars with the unrecognised column that holds the amount so named, and without the other ones."""
        if not (candidates := self._rows.amount_candidates):
            return bars
        return bars.rename(columns={self._amount: "amount"}).drop(columns=candidates, errors="ignore")

    def _piece(self, bars: pd.DataFrame, times: np.ndarray) -> PriceFile:
        if (is_adjusted := self._adjustment.rows(bars)).any():
            self._adjusted |= set(bars.loc[is_adjusted, "symbol"].unique())
        bars = self._adjustment.apply(bars)
        unneeded = [name for name in (*AUXILIARY_COLUMNS, SPELLING) if name in bars]
        return PriceFile(
            path=self._path,
            bars=bars.drop(columns=unneeded) if unneeded else bars,
            symbols=self._rows.present,
            times=times,
            daily=self._rows.daily,
            skipped=self._rows.skipped,
            assumed=self._assumed,
            adjusted=self._adjusted,
            actions=self._rows.actions,
            extra_headings=self._extra_headings,
        )


def _tapped(tables: Iterable[RawTable], keep: Callable[[RawTable], None]) -> Iterator[RawTable]:
    for table in tables:
        keep(table)
        yield table
