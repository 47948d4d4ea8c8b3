"""Which stocks ISTG can trade on each day, and at what price and size."""

from typing import Any, NamedTuple

import numpy as np

from paperdesk import Panel
from paperdesk.broker.instruments import instruments, smallest_purchases

from .features import row_blocks
from .params import IstgParams


class Tradability(NamedTuple):
    """Some stocks' prices, values traded and whether they can be bought, as arrays of one shape."""

    close: np.ndarray  # the last valid close
    split: np.ndarray  # new shares for each old one, since the previous decision
    traded: np.ndarray  # the day's value traded; zero in a suspension, and infinite where the data has no volume
    smallest: np.ndarray  # what the smallest purchase costs
    member: np.ndarray  # of the universe
    buyable: np.ndarray
    known_days: np.ndarray  # consecutive days with no missing feature, up to the span of the frames

    def at(self, index: Any) -> "Tradability":
        return Tradability(*(values[index] for values in self))


class TradabilityTable:
    """Gives the Tradability of a panel's cells from row `first` on. What the bars hold is read there, not copied."""

    def __init__(self, panel: Panel, complete: np.ndarray, params: IstgParams, first: int) -> None:
        """`complete` masks the cells that have every feature, also on the days that the first frames look back to."""
        self._bars, self._rules = panel.bars, instruments(panel)
        self._columns = np.arange(len(panel.symbols))
        self.buyable = np.zeros(panel.bars.shape, bool)
        self._known_days = np.zeros(panel.bars.shape, np.int8)
        for rows in row_blocks(panel, first):
            self._known_days[rows] = _known_days(complete, rows, params.span)
            stocks, bars = self.at(rows), panel.bars[rows]
            buyable = (stocks.traded > 0) & stocks.member & (stocks.known_days > 0)
            if params.max_rise:
                buyable &= ~(stocks.close > bars["reference"] * (1 + params.max_rise))
            if params.skip_st:
                buyable &= bars["is_st"] != 1
            self.buyable[rows] = buyable

    def at(self, rows: Any, columns: Any = slice(None)) -> Tradability:
        """Return the Tradability of the cells `[rows, columns]`."""
        close, mark, volume, split, member = (
            self._bars[name][rows, columns] for name in ("close", "mark", "volume", "split", "member")
        )
        traded = np.where(close > 0, np.fmin(volume * mark, np.inf), 0)  # fmin turns NaN into infinity
        smallest = smallest_purchases(self._rules.take(self._columns[columns]), mark)  # indexing records is slow
        buyable, known_days = self.buyable[rows, columns], self._known_days[rows, columns]
        return Tradability(mark, split, traded, smallest, member, buyable, known_days)


def _known_days(complete: np.ndarray, rows: slice, span: int) -> np.ndarray:
    """Return for each of the `rows` and each stock how many of the last `span` days in a row have every feature."""
    start = max(rows.start + 1 - span, 0)
    days = np.arange(rows.stop - start)[:, None]
    last_gap = np.maximum.accumulate(np.where(complete[start : rows.stop], -1, days))
    return np.minimum(days - last_gap, span)[rows.start - start :]
