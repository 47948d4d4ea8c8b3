"""The price history that the functions of `paperdesk.api` work on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from .arguments import Names, as_names
from .display import Displayed, TextTable
from .errors import InputError, join_names
from .files.columns import find_columns
from .files.dataset_layout import find_files, read_side_table
from .market.build import PanelBuilder
from .market.checks.hindsight import Hindsight
from .market.panel import Panel
from .market.span import WHOLE, Outline, Span
from .market.times import interval_name, parse_interval
from .market.venues import Market
from .memory import release_memory
from .reporting.text import describe_inconsistencies, price

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from .agent import DataNeeds

_MAX_PLOTTED = 7  # symbols, as many as the charts have colours
_MAX_INCONSISTENCIES = 3
_MAX_RELOADS = 1  # for another span; after that all rows are loaded, so that a loop over spans stays fast


@dataclass
class _Loaded:
    """The rows of a dataset that are in memory, with a panel of them for each choice of series, news and fields."""

    outline: Outline | None = None
    rows: range = range(0)
    panels: dict[tuple, Panel] = field(default_factory=dict)  # they share their bars
    notes: Panel | None = None  # has no bars, only what the checks found in all the data
    reloads: int = 0  # how often a span has needed other rows than the loaded ones

    def has(self, rows: range) -> bool:
        return bool(self.panels) and self.rows.start <= rows.start and rows.stop <= self.rows.stop


@dataclass(frozen=True, repr=False)
class History(Displayed):
    """A dataset and a choice of its symbols. It loads lazily, since the agent decides which side tables it needs."""

    path: Path
    market: Market
    symbols: Sequence[str] | None = None
    universe: str | None = None
    vouched: bool = field(default=False, kw_only=True)  # the user knows that its symbols were not chosen with hindsight
    interval: str | None = field(default=None, kw_only=True)  # such as "1h", into which finer bars are merged
    _scratch: TemporaryDirectory | None = field(default=None, repr=False, compare=False)  # keeps a table's file alive
    _loaded: _Loaded = field(default_factory=_Loaded, init=False, repr=False, compare=False)

    @classmethod
    def of_table(cls, bars: pd.DataFrame, market: Market, symbols: Sequence[str] | None, universe: str | None) -> Self:
        """Make a history from a DataFrame of bars, through a temporary file that is checked like any other data."""
        if isinstance(bars.index, pd.DatetimeIndex):
            bars = bars.rename_axis("time")
        table = pd.DataFrame(bars.stack() if bars.columns.nlevels > 1 else bars)  # yfinance has a level for tickers
        table = table.reset_index(drop=not any(table.index.names)).rename(columns=str)
        if not find_columns(list(table.columns), ["symbol"], "The table"):
            if not symbols or len(symbols) > 1:
                raise InputError("The table has no column for symbol. Add one, or name its one symbol in `symbols`.")
            table["symbol"] = symbols[0]
        scratch = TemporaryDirectory(prefix="your-table-")
        path = Path(scratch.name, "bars.parquet")
        table.to_parquet(path)
        return cls(path, market, symbols, universe, scratch)

    def series_table(self) -> pd.DataFrame:
        """Return the dataset's table of macro and index series, which has no rows if there is none."""
        path = find_files(self.path, news=False)[1].get("series")
        return read_side_table(path, "series", self.market) if path else pd.DataFrame({"series": []})

    def only(self, symbol: str) -> Self:
        """Return the history of one symbol of the same dataset, which need not be among the chosen symbols."""
        return replace(self, symbols=[symbol], universe=None)

    def at_interval(self, interval: str | None) -> Self:
        """Return the history with its bars merged into those of an interval such as "1h", or itself for None."""
        if interval is None:
            return self
        return replace(self, interval=interval_name(parse_interval(str(interval))))

    def panel(
        self,
        series: Sequence[str] = (),
        news: bool = False,
        fields: Sequence[str] = (),
        optional_fields: Sequence[str] = (),
        span: Span = WHOLE,
    ) -> Panel:
        """Load the bars with the given series, news and fields, or return the panel that was loaded before.

        The panel also has those of the `optional_fields` that the data has. Of a large dataset it has only the rows
        that the `span` needs.
        """
        loaded, key = self._loaded, (tuple(series), news, tuple(fields), tuple(optional_fields))
        rows = span.rows(loaded.outline) if loaded.outline else None
        if not (rows and loaded.has(rows) and key in loaded.panels):
            rows = self._load(key, span, rows)
            release_memory()
        panel, start = loaded.panels[key], rows.start - loaded.rows.start
        return panel if rows == loaded.rows else panel[start : start + len(rows)].with_notes_of(panel)

    def training_panel(self, needs: "DataNeeds", span: Span) -> tuple[Panel, bool]:
        """Return the panel for a training, and whether the training may destroy its bars.

        It may if the dataset is large and they were loaded for it. The history then forgets them.
        """
        loaded = self._loaded
        earlier = loaded.panels
        panel = self.panel(*needs, span)
        if loaded.panels is earlier or not self._outline.is_large:
            return panel, False
        loaded.panels = {}
        return panel.reduced_to_listed(), True

    def _load(self, key: tuple, span: Span, rows: range | None) -> range:
        """Add the panel for a key, and return the rows of the span, which are given if the outline is known."""
        loaded, (series, news, fields, optional_fields) = self._loaded, key
        if rows and loaded.panels and not loaded.has(rows):
            loaded.panels = {}  # before reading, so that two spans are never in memory together
            loaded.reloads += 1
        source = self.path, self.market, self.symbols, self.universe
        builder = PanelBuilder.read(*source, news, [*fields, *optional_fields], self.interval)
        outline = builder.outline
        if not (rows and loaded.outline and loaded.outline.matches(outline)):  # the files may have changed
            rows, loaded.panels = span.rows(outline), {}
        if loaded.panels:
            panel = builder.extras(loaded.rows, *key).added_to(next(iter(loaded.panels.values())))
        else:
            kept = rows if loaded.reloads <= _MAX_RELOADS else range(len(outline.clock))
            panel = builder.panel(kept, *key, finds_hindsight=not self.vouched)
            notes = replace(panel, bars=panel.bars[:0].copy(), fields={})
            loaded.outline, loaded.rows, loaded.panels, loaded.notes = outline, kept, {}, notes
        loaded.panels[key] = panel
        loaded.panels[series, news, fields, ()] = replace(
            panel,
            series={name: panel.series[name] for name in series},
            fields={name: panel.fields[name] for name in fields},
        )
        return rows

    @property
    def defects(self) -> tuple[str, ...]:
        """A description of each defective row of the data. Such rows fill no order."""
        return self._notes.defects

    @property
    def guesses(self) -> tuple[str, ...]:
        """The assumptions that were made in reading price files, where the files did not say."""
        return self._notes.guesses

    @property
    def inconsistencies(self) -> tuple[str, ...]:
        """A description of each place where the data contradicts itself, and of what was done about it."""
        return self._notes.inconsistencies

    def hindsight_from(self, first: date | None = None) -> Hindsight | None:
        """Return the hindsight in the choice of symbols that affects results from day `first` on, or None."""
        hindsight, outline = self._notes.hindsight, self._outline
        day = outline.clock["day"][outline.rows(first, None).start]
        return hindsight if hindsight and day < hindsight.until else None

    @property
    def _notes(self) -> Panel:
        return self.panel() if self._loaded.notes is None else self._loaded.notes

    @property
    def _outline(self) -> Outline:
        if self._loaded.outline is None:
            self.panel()
        assert self._loaded.outline
        return self._loaded.outline

    @property
    def bars(self) -> pd.DataFrame:
        """The unadjusted prices and volumes, indexed by time and symbol."""
        panel = self.panel()
        rows, columns = np.nonzero(panel.bars["close"] > 0)
        keys = [panel.clock["time"][rows].astype("datetime64[s]"), np.array(panel.symbols)[columns]]
        values = {name: panel.bars[name][rows, columns] for name in ("open", "high", "low", "close", "volume")}
        return pd.DataFrame(values, pd.MultiIndex.from_arrays(keys, names=["time", "symbol"]))

    @property
    def closes(self) -> pd.DataFrame:
        """The closes by time and symbol, adjusted for splits and dividends so that the newest are as traded."""
        panel = self.panel()
        times = pd.Index(panel.clock["time"].astype("datetime64[s]"), name="time")
        return pd.DataFrame(
            panel.adjusted("close") / panel.bars["factor"][-1], times, pd.Index(panel.symbols, name="symbol")
        )

    @property
    def source(self) -> str:
        return "a table" if self._scratch else str(self.path)

    @property
    def title(self) -> str:
        return f"The history in {self.source}"

    def remarks(self) -> list[str]:
        hindsight = self.hindsight_from()
        remarks = [hindsight.warning] if hindsight else []
        remarks += [f"Assumed: {'; '.join(self.guesses)}."] if self.guesses else []
        remarks += [f"Defective rows, which fill no order: {len(self.defects):,}."] if self.defects else []
        return remarks + describe_inconsistencies(self.inconsistencies, _MAX_INCONSISTENCIES)

    def plot(self, symbols: Names = None) -> "Figure":
        """Return a chart of the adjusted closes of these symbols, or else of the first few, each starting from 1."""
        from .reporting.charts import price_chart, titled

        panel, closes = self.panel(), self.closes
        columns = [panel.column(symbol) for symbol in as_names(symbols)] or range(len(panel.symbols))[:_MAX_PLOTTED]
        return titled(price_chart(closes.iloc[:, list(columns)]), self.title)

    def _headline(self) -> str:
        if not self._loaded.outline:  # a debugger or a log may ask for this, and loading can take a minute
            return f"{self.market} bars of {join_names(self.symbols, 3) if self.symbols else 'all its symbols'}"
        outline = self._outline
        bars = f"{interval_name(outline.interval)} {self.market} bars of {join_names(outline.symbols, 3)}"
        return f"{bars}, {outline.label(0)} to {outline.label(-1)}"

    def _repr_html_(self) -> str:
        _ = self._outline  # so that the headline has the dates
        return super()._repr_html_()

    def _tables(self) -> list[TextTable]:
        loaded, rows = self._loaded, []
        panel = next(iter(loaded.panels.values())) if loaded.has(WHOLE.rows(self._outline)) else self.panel()
        for symbol, closes in zip(panel.symbols, panel.bars["close"].T, strict=True):
            if len(priced := np.flatnonzero(closes > 0)):
                span = panel.label(priced[0]), panel.label(priced[-1])
                rows.append([symbol, *span, f"{len(priced):,}", price(closes[priced[-1]])])
        return [TextTable(["Symbol", "First", "Last", "Bars", "Last close"], rows)]
