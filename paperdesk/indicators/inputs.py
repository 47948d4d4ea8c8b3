"""Runs an indicator on a panel, a market view or an array, with prices adjusted as they were known at each bar.

A panel's adjustment factors are not used, because they depend on where it begins. Each split or dividend rescales the
bars before it instead, for the rows whose window it lies in.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError, suggest
from ..market.panel import Panel
from ..market.view import MarketView
from .periods import Periods

Source = Panel | MarketView | ArrayLike
FIELDS = ("open", "high", "low", "close", "volume")


class Indicator(NamedTuple):
    """A function of some fields, each as bars × symbols, whose rows depend only on the last `window` bars."""

    name: str  # for messages
    fields: Sequence[str]
    window: int
    compute: Callable[..., np.ndarray]  # returns bars × symbols, with a third axis if it has several lines

    def on(self, source: Source, interval: str | None) -> np.ndarray:
        """Return its values for each of the source's bars. Raise InputError if the agent's `history` is too short."""
        for name in self.fields:
            if name not in FIELDS:
                raise InputError(f"{self.name}: bars have no field {name!r}. {suggest(str(name), FIELDS)}")
        if not isinstance(source, Panel | MarketView):
            return self._on_array(source, interval)
        panel = source if isinstance(source, Panel) else source.read_only_panel
        periods = Periods.of(panel, interval) if interval else None
        # The longer bar that is still open takes rows too.
        reach = (self.window + 1) * periods.most_rows if periods else self.window
        if panel.history and panel.history < reach:
            name = f"{self.name} on {interval} bars" if interval else self.name
            raise InputError(
                f"{name} reads the last {reach:,} bars, and the agent's `history` is {panel.history:,}. "
                f"Set history = {reach + 1} or more in its class."
            )
        bars = _RawBars.of(panel, self.fields)
        if isinstance(source, MarketView):
            values = self._on_bars(bars.adjusted(), periods)
            missing = (panel.history or 0) - len(values)
            return np.concatenate([np.full((missing, *values.shape[1:]), np.nan), values]) if missing else values
        values = self._on_bars(bars, periods)
        for rows, columns in bars.after_actions(reach):
            read = slice(max(rows.start + 1 - reach, 0), rows.stop)
            part = self._on_bars(bars.within(read, columns).adjusted(), periods and periods.within(read))
            values[rows, columns] = part[rows.start - read.start :]
        return values

    def _on_bars(self, bars: "_RawBars", periods: Periods | None) -> np.ndarray:
        if periods:
            merged = (periods.merged(name, bars.fields[name], bars.marks) for name in self.fields)
            return periods.spread(self.compute(*merged))
        return self.compute(*map(bars.without_gaps, self.fields))

    def _on_array(self, source: ArrayLike, interval: str | None) -> np.ndarray:
        values = np.asarray(source)
        if interval or len(self.fields) > 1 or values.ndim not in (1, 2) or values.dtype.kind not in "fiub":
            raise InputError(
                f"{self.name} was given {type(source).__name__}. Give it the `panel` of `features` or the `market` of "
                "`decide`. An array of numbers will do only for an indicator of one series, without an interval."
            )
        result = self.compute(values.astype(float)[:, None] if values.ndim == 1 else values.astype(float))
        return result[:, 0] if values.ndim == 1 else result


class _RawBars(NamedTuple):
    """Some fields of the bars as rows × symbols, and what adjusts them."""

    fields: dict[str, np.ndarray]
    marks: np.ndarray  # the last good close
    ratios: np.ndarray  # what a row's split and dividend multiply all earlier prices by

    @classmethod
    def of(cls, panel: Panel, names: Sequence[str]) -> "_RawBars":
        bars = panel.bars
        marks, ratios = bars["mark"].copy(), np.ones(bars.shape)
        ratios[1:] = (marks[:-1] - bars["dividend"][1:]) / bars["split"][1:] / marks[:-1]
        fields = {name: bars[name].copy() for name in names}
        if "volume" in fields:  # data without volume has none on a day of trading either
            fields["volume"] = np.where(bars["close"] > 0, fields["volume"], 0 * marks)
        return cls(fields, marks, np.where(ratios > 0, ratios, 1.0))

    def within(self, rows: slice, columns: np.ndarray) -> "_RawBars":
        fields = {name: values[rows, columns] for name, values in self.fields.items()}
        return _RawBars(fields, self.marks[rows, columns], self.ratios[rows, columns])

    def adjusted(self) -> "_RawBars":
        """Return the bars as of their last row. A volume is adjusted so that its value stays the same."""
        scales = np.ones(self.ratios.shape)
        scales[:-1] = np.cumprod(self.ratios[:0:-1], axis=0)[::-1]
        fields = {name: each / scales if name == "volume" else each * scales for name, each in self.fields.items()}
        return _RawBars(fields, self.marks * scales, np.ones(scales.shape))

    def without_gaps(self, name: str) -> np.ndarray:
        values = self.fields[name]
        return values if name == "volume" else np.where(np.isnan(values), self.marks, values)

    def after_actions(self, reach: int) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield rows and columns that together hold every cell with a split or dividend within `reach` bars before.

        The rows begin with an action of each of the columns, and have no other.
        """
        columns, rows = np.nonzero(self.ratios.T != 1)
        next_rows = np.where(np.diff(columns, append=-1) == 0, np.roll(rows, -1), len(self.ratios))
        spans: dict[tuple[int, int], list[int]] = {}
        for column, start, stop in np.column_stack([columns, rows, np.minimum(next_rows, rows + reach)]).tolist():
            spans.setdefault((start, stop), []).append(column)
        return ((slice(*span), np.array(some)) for span, some in spans.items())


class LongerBars(NamedTuple):
    """Closed bars of a longer interval, oldest first. Prices and volume are bars × symbols, adjusted as of now."""

    time: np.ndarray  # each bar's label: its first session's date, or its opening time in UTC
    open: np.ndarray
    high: np.ndarray
    low: np.ndarray
    close: np.ndarray
    volume: np.ndarray


def resample(market: MarketView, interval: str) -> LongerBars:
    """Return the closed bars of an interval such as 1h, 1d, 1w or 1mo that lie wholly within the agent's `history`."""
    if not isinstance(market, MarketView):
        raise InputError(
            "resample takes the `market` of `decide`. In `features`, give the interval to an indicator, as in "
            'indicators.price(panel, "close", interval="1w"), which has a row for each bar.'
        )
    panel = market.read_only_panel
    periods, bars = Periods.of(panel, interval), _RawBars.of(panel, FIELDS).adjusted()
    kept = np.flatnonzero(periods.is_part[periods.starts][: periods.closed[-1]])
    fields = (periods.merged(name, bars.fields[name], bars.marks)[kept] for name in FIELDS)
    return LongerBars(periods.labels[periods.starts[kept]].astype("M8[s]"), *fields)
