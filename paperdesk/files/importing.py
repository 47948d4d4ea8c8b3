"""Converting price files into a dataset, or adding them to one. An import takes all files or none, and loses no bar."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout
from pandas.api.typing import DataFrameGroupBy

from ..errors import InputError
from ..market.times import DAY, interval_name
from ..market.venues import Market
from .action_columns import combined_actions
from .columns import ALL_FIELDS, MAX_FIELDS, match_field, plain_heading
from .combining import as_days, describe_disagreement, on_the_same_scale
from .dataset_layout import ACTION_TABLES, find_files, read_side_table
from .fetched_layout import VALUES, read_index
from .fields import FIELDS, read_fields_table
from .folders import MERGED, BarSpacing, common_interval, iter_price_files
from .imported_layout import BARS_FILE, BarWriter, DatasetMetadata, read_metadata, stored_bars
from .infer.hints import Assumed, Hints
from .limits import MAX_SYMBOLS, require_within
from .news import read_news
from .qlib import is_qlib, read_qlib_members
from .tables import write_table

Progress = Callable[[int, int, str], None]

REPLACED = "replaced.parquet"
_LOCK = ".import.lock"
# The columns that identify a row of each side table, so that a second import does not repeat it.
_KEYS = {
    "actions": ["symbol", "date"],
    "series": ["series", "date", "known_at"],
    "securities": ["symbol", "listed"],
    "members": ["index", "symbol", "joined"],
    "news": ["symbol", "time", "headline"],
}


class _Origin(NamedTuple):
    spacing: BarSpacing | None  # None for the bars that the dataset already has
    adjusted: frozenset[str]  # the symbols whose prices are already adjusted


class _BarSpool:
    """Keeps bars in a scratch file, so that an import holds only one file or one symbol in memory."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        self._pieces: dict[str, list[tuple[_Origin, int, list[str]]]] = defaultdict(list)
        self.columns = set[str]()

    @property
    def symbols(self) -> list[str]:
        return sorted(self._pieces)

    def add(self, bars: pd.DataFrame, origin: _Origin) -> None:
        names = [name for name in bars.columns if name not in ("symbol", "time")]
        self.columns.update(names)
        times, values = bars["time"].to_numpy("M8[s]"), bars[names].to_numpy(float)
        for symbol, rows in bars.groupby("symbol", observed=True).indices.items():
            self._pieces[str(symbol)].append((origin, self._scratch.tell(), names))
            for array in (times[rows], values[rows]):
                np.save(self._scratch, array, allow_pickle=False)

    def pieces(self, symbol: str) -> Iterator[tuple[_Origin, pd.DataFrame]]:
        """Yield a symbol's bars from each source in turn, indexed by time. Nothing may be added afterwards."""
        for origin, offset, names in self._pieces[symbol]:
            self._scratch.seek(offset)
            times, values = np.load(self._scratch), np.load(self._scratch)
            yield origin, pd.DataFrame(values, pd.Index(times, name="time"), names)


def import_files(
    sources: Sequence[Path], out: Path, market: Market, hints: Hints, replaces: bool, progress: Progress
) -> dict[str, Any]:
    """Import price files and side tables into the dataset `out`, and return a dict of counts, symbols and defects.

    With `replaces`, a bar that differs from the stored one takes its place.
    """
    if fetched := next((source for source in sources if read_index(source)), None):
        raise InputError(f"{fetched} is a dataset that a feed fills. Use it with --data as it is.")
    found = [find_files(source, news=True) for source in sources]
    is_new = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(out / _LOCK, timeout=0), TemporaryFile(dir=out) as scratch:
            job = _Import(out, market, replaces, _BarSpool(scratch))
            job.read([path for paths, _ in found for path in paths], hints, progress)
            return job.write([table for _, tables in found for table in tables.items()], progress)
    except Timeout:
        raise InputError(f"Another `data import` is filling {out}. Wait for it to finish.") from None
    except InputError:
        if is_new and not (out / BARS_FILE).exists():
            (out / _LOCK).unlink(missing_ok=True)
            out.rmdir()
        raise


class _Import:
    """One run of `data import`: `read` spools the bars of every file, and `write` joins them symbol by symbol."""

    def __init__(self, out: Path, market: Market, replaces: bool, spool: _BarSpool) -> None:
        self._out, self._replaces, self._spool = out, replaces, spool
        self._market: Market = market
        self._metadata = metadata = read_metadata(out / BARS_FILE)
        if not metadata and any(not file.name.startswith(".") for file in out.iterdir()):
            fix = "Name a new or empty folder. To add to a dataset of your own, import it too."
            raise InputError(f"{out} holds files that `data import` did not write. {fix}")
        if metadata and metadata.market != market:
            raise InputError(f"{out} holds {metadata.market} bars, not {market} ones. Name another folder.")
        self._spacings: list[BarSpacing] = []
        self._assumed: dict[str, Mapping[str, Assumed]] = {}
        self._skipped: list[str] = []
        self._adjusted = set(self._metadata.adjusted if self._metadata else ())
        self._embedded_tables: dict[str, list[tuple[Path, pd.DataFrame]]] = defaultdict(list)  # in price files
        self._spellings: dict[str, str] = {}  # the first heading of each extra column, by its plain form
        self._left_out: dict[str, None] = {}  # the headings of extra columns that hold no numbers
        self._counts = Counter[str]()
        self._replaced: list[pd.DataFrame] = []

    def read(self, paths: Sequence[Path], hints: Hints, progress: Progress) -> None:
        stored_origin = _Origin(None, frozenset(self._adjusted))
        for bars in stored_bars(self._out / BARS_FILE) if self._metadata else ():
            self._spool.add(self._with_first_spellings(bars), stored_origin)
        for done, file in enumerate(iter_price_files(paths, self._market, None, hints, ALL_FIELDS), 1):
            self._skipped += file.skipped
            if file.symbols:
                self._spacings.append(BarSpacing.of(file))
                self._spool.add(self._with_first_spellings(file.bars), _Origin(self._spacings[-1], file.adjusted))
                self._left_out |= dict.fromkeys(name for name in file.extra_headings if name not in file.bars)
                self._assumed[file.path.name] = file.assumed
                if self._replaces:
                    self._adjusted.difference_update(file.symbols)
                self._adjusted |= file.adjusted
            if file.actions is not None:
                self._embedded_tables["actions"].append((file.path, file.actions))
            if is_qlib(file.path) and (members := read_qlib_members(file.path, self._market)) is not None:
                self._embedded_tables["members"].append((file.path, members))
            progress(done, len(paths), file.path.name)
        if not self._spacings:
            raise InputError(f"{paths[0]} has a header but no bars. Save or download it again, with its rows.")

    def write(self, table_paths: Sequence[tuple[str, Path]], progress: Progress) -> dict[str, Any]:
        symbols = self._spool.symbols
        interval = self._interval()
        require_within(self._out, len(symbols), MAX_SYMBOLS, "symbols")
        tables = self._extended_tables(table_paths, set(symbols))
        metadata = DatasetMetadata(market=self._market, interval=interval, adjusted=tuple(sorted(self._adjusted)))
        extras = sorted(self._spool.columns.difference(VALUES))
        require_within(self._out, len(extras), MAX_FIELDS, "extra columns", "Remove those that you do not need.")
        columns = [name for name in (*VALUES, *extras) if name in self._spool.columns]
        with BarWriter(self._out / BARS_FILE, metadata, columns) as writer:
            for done, symbol in enumerate(symbols, 1):
                writer.add(symbol, self._history(symbol, interval))
                progress(len(self._spacings), len(self._spacings), f"writing {done:,} of {len(symbols):,} symbols")
            if self._replaced:
                earlier = [pd.read_parquet(self._out / REPLACED)] if (self._out / REPLACED).exists() else []
                write_table(self._out / REPLACED, pd.concat([*earlier, *self._replaced]).drop_duplicates())
            if self._counts["added"] or self._counts["completed"] or self._replaced or metadata != self._metadata:
                writer.commit()
        for name, table in tables.items():
            write_table(self._out / f"{name}.parquet", table)
        return {
            "out": str(self._out),
            "interval": interval_name(interval),
            "files": len(self._spacings),
            **{name: self._counts[name] for name in ("rows", "added", "differing", "replaced")},
            "symbols": symbols,
            "tables": list(tables),
            "fields": extras,
            "left_out": list(self._left_out),
            "assumed": self._assumed,
            "defects": self._skipped,
        }

    def _with_first_spellings(self, bars: pd.DataFrame) -> pd.DataFrame:
        """Rename each extra column to the spelling that the import met first, so that `PE` joins `pe`."""
        names = {name: self._spellings.setdefault(plain_heading(name), name) for name in bars.columns}
        uses = Counter(names.values())
        return bars.rename(columns={name: first for name, first in names.items() if uses[first] == 1})

    def _interval(self) -> int:
        interval = common_interval("The import", self._spacings)
        for spacing in self._spacings:
            if interval == DAY and spacing.usual != DAY:
                self._assumed[spacing.name] = {**self._assumed[spacing.name], "bars": MERGED}
        if not self._metadata:
            return interval
        stored = self._metadata.interval
        shortest = max(spacing.shortest for spacing in self._spacings)
        if interval < stored or shortest > stored:
            held, offered = interval_name(stored), interval_name(interval)
            raise InputError(f"{self._out} holds {held} bars, not {offered} ones. Name another folder.")
        return stored

    def _history(self, symbol: str, interval: int) -> pd.DataFrame:
        parts: list[pd.DataFrame] = []
        adjusted_flags = set[bool]()  # of the parts so far
        for (spacing, adjusted), bars in self._spool.pieces(symbol):
            bars = self._normalized(symbol, bars, spacing, interval) if spacing else bars
            if spacing and any(bars.index.isin(part.index).any() for part in parts if _overlap(part, bars)):
                parts = [self._joined(symbol, pd.concat(parts).sort_index(), bars, spacing.name)]
            elif spacing and adjusted_flags and (symbol in adjusted) not in adjusted_flags and not self._replaces:
                raise InputError(
                    f"{spacing.name} would join raw and adjusted prices of {symbol}, which would jump where they meet. "
                    "Download them alike, or give it another name with --symbol."
                )
            else:
                self._counts["added"] += len(bars) if spacing else 0
                parts.append(bars)
            adjusted_flags.add(symbol in adjusted)
        history = pd.concat(parts).sort_index() if len(parts) > 1 else parts[0]
        self._counts["rows"] += len(history)
        return history

    def _normalized(self, symbol: str, bars: pd.DataFrame, spacing: BarSpacing, interval: int) -> pd.DataFrame:
        repeated = bars.index.duplicated("last")
        self._skipped += [f"{spacing.name}: {symbol} {time} is repeated" for time in bars.index[repeated]]
        if interval == DAY and spacing.usual != DAY:
            days = as_days(bars.reset_index().assign(symbol=symbol), self._market)
            return days.set_index("time").drop(columns="symbol")
        return bars.loc[~repeated].sort_index()

    def _joined(self, symbol: str, old: pd.DataFrame, new: pd.DataFrame, source: str) -> pd.DataFrame:
        extras = list(old.columns.union(new.columns).difference(VALUES))
        old, new = old.reindex(columns=[*VALUES, *extras]), new.reindex(columns=[*VALUES, *extras])
        if old.equals(new):
            return old
        if not self._replaces and (example := describe_disagreement(old.loc[:, "close"], new.loc[:, "close"])):
            raise InputError(
                f"{source} does not continue the bars of {symbol} that came before it: {example}. One may be adjusted. "
                "Give it another name with --symbol, or let it take their place with --replace."
            )
        if not (self._replaces and old.index.isin(new.index).all()):
            new = on_the_same_scale(new, old)
        shared = new.index.intersection(old.index)
        before, after = old.loc[shared].to_numpy(), new.loc[shared].to_numpy()
        differs = (~np.isclose(before, after, rtol=1e-6, atol=0) & ~np.isnan(before + after)).any(axis=1)
        self._counts["added"] += len(new) - len(shared)
        self._counts["completed"] += int((np.isnan(before) & ~np.isnan(after))[~differs].sum())
        self._counts["replaced" if self._replaces else "differing"] += int(differs.sum())
        if self._replaces and differs.any():
            self._replaced.append(old.loc[shared[differs]].reset_index().assign(symbol=symbol))
            return old.drop(shared[differs]).combine_first(new).combine_first(old.loc[:, extras])
        return old.combine_first(new.drop(shared[differs]))

    def _extended_tables(self, paths: Sequence[tuple[str, Path]], symbols: set[str]) -> dict[str, pd.DataFrame]:
        stored_paths = find_files(self._out, news=True)[1] if self._metadata else {}
        grown: dict[str, pd.DataFrame] = {}
        for name, path, new in self._new_tables(paths, symbols):
            stored = stored_paths.get(name)
            if stored and not _is_imported(stored):
                raise InputError(f"{stored} is your own, and stays as it is. Add the rows of {path} to it yourself.")
            old = grown.get(name, pd.read_parquet(stored) if stored else None)
            if name == "fields":
                new, differing = _combined_fields(old, new, self._replaces)
                if differing:
                    self._skipped.append(f"{path.name}: {differing:,} values differ. --replace would take them.")
                old = None  # `new` holds its rows now
            if old is not None:
                keys = [key for key in _KEYS[name] if key in old and key in new]
                known = new[keys].merge(old[keys].drop_duplicates(), how="left", indicator=True)["_merge"] == "both"
                new = new.loc[~known.to_numpy()]
            if len(new):
                grown[name] = pd.concat([new] if old is None else [old, new], ignore_index=True)
                grown[name].attrs = {"imported": True}
        return grown

    def _new_tables(
        self, paths: Sequence[tuple[str, Path]], symbols: set[str]
    ) -> Iterator[tuple[str, Path, pd.DataFrame]]:
        sources = defaultdict(list)
        for name, path in paths:
            sources["actions" if name in ACTION_TABLES else name].append((path, self._side_table(name, path, symbols)))
        for name, tables in self._embedded_tables.items():
            sources[name] += tables
        listed = sources.pop("actions", [])
        if (actions := combined_actions([table for _, table in listed], self._adjusted)) is not None:
            yield "actions", listed[0][0], actions
        yield from ((name, path, table) for name, tables in sources.items() for path, table in tables)

    def _side_table(self, name: str, path: Path, symbols: set[str]) -> pd.DataFrame:
        if name == "news":
            items, skipped = read_news(path, self._market, symbols)
            self._skipped += [f"{path.name}: {count:,} items {cause}" for cause, count in skipped.items()]
            return items
        if name == "fields":
            rows, headings = read_fields_table(path, self._market, ALL_FIELDS)
            self._left_out |= dict.fromkeys(heading for heading in headings if heading not in rows)
            return rows.assign(known_at=rows["known_at"].dt.tz_localize("UTC"))
        return read_side_table(path, name, self._market, ALL_FIELDS)


def _combined_fields(old: pd.DataFrame | None, new: pd.DataFrame, replaces: bool) -> tuple[pd.DataFrame, int]:
    """Return both `fields` tables as one (empty if `old` would not change), and the count of differing values kept."""

    def by_release(table: pd.DataFrame) -> DataFrameGroupBy:
        return table.groupby([key for key in FIELDS.kinds if key in table], dropna=False, as_index=False, sort=False)

    new = by_release(new).last()
    if old is None:
        return new, 0
    spellings = {name: match_field(name, list(old.columns)) or name for name in new.columns}
    new = new.rename(columns={name: first for name, first in spellings.items() if first not in new})
    releases = by_release(pd.concat([old, new], ignore_index=True))
    kept, replaced = releases.first(), releases.last()
    differing = int((kept.ne(replaced) & kept.notna()).to_numpy().sum())
    if replaces and differing:
        return replaced, 0
    return kept if kept.count().sum() > old.count().sum() else kept.iloc[:0], differing


def _overlap(one: pd.DataFrame, other: pd.DataFrame) -> bool:
    return bool(len(one) and len(other) and one.index[0] <= other.index[-1] and other.index[0] <= one.index[-1])


def _is_imported(table: Path) -> bool:
    return table.suffix == ".parquet" and "imported" in pd.read_parquet(table, columns=[]).attrs
