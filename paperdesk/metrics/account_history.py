"""An account's history as plain tables, built from a replay or from the ledger, for the reports to read."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ..broker.costs import position_changes
from ..broker.enums import Event
from ..market.rules import Currency
from ..market.venues import Market, currency_of
from ..replay import Replay
from .performance import COSTS, Performance

_CHARTED_SYMBOLS = 6


@dataclass(frozen=True)
class AccountHistory:
    """An account's equity curve and position changes, with the prices of the symbols that it held."""

    market: Market
    currency: Currency
    initial_cash: float
    performance: Performance
    equity: pd.Series  # by bar
    changes: pd.DataFrame  # of positions, splits included: time, symbol, quantity, price, fee, is_fill
    marks: pd.DataFrame  # the last prices as traded, by bar, of the symbols that were ever held
    factors: pd.DataFrame  # marks × factors are comparable over time

    @classmethod
    def of(cls, replay: Replay) -> Self:
        panel, equity = replay.panel, replay.equity
        entries = replay.journal[replay.journal["quantity"] != 0]
        symbols = np.array(panel.symbols)
        changes = pd.DataFrame(
            {
                "time": equity.index[entries["row"]],
                "symbol": symbols[entries["column"]],
                **{name: entries[name] for name in ("quantity", "price", "fee")},
                "is_fill": entries["event"] == Event.TRADE,
            }
        )
        held = np.unique(entries["column"])
        marks, factors = (
            pd.DataFrame(panel.bars[name][:, held], equity.index, symbols[held]) for name in ("mark", "factor")
        )
        currency = currency_of(panel.market, panel.symbols)
        return cls(panel.market, currency, replay.initial_cash, replay.performance, equity, changes, marks, factors)

    @property
    def fills(self) -> pd.DataFrame:
        return self.changes.loc[self.changes["is_fill"]]

    def has_adjustments(self) -> bool:
        """True if the adjustment factor of any symbol that was held ever changes."""
        return bool((self.factors.nunique() > 1).any())

    def profit(self) -> dict[str, float]:
        """Return the profit's parts by name: `price`, `dividends` and each cost (negative), and then their `total`.

        `price` is what the positions would have made had they been filled at the open, without costs.
        """
        decimals = self.currency.decimals
        amounts = {"dividends": self.performance.dividends} | {name: -getattr(self.performance, name) for name in COSTS}
        parts = {name: round(amount, decimals) + 0.0 for name, amount in amounts.items()}  # adding 0.0 turns -0.0 to 0
        total = round(self.performance.equity - self.initial_cash, decimals)
        return {"price": round(total - sum(parts.values()), decimals) + 0.0, **parts, "total": total}

    def holdings(self) -> pd.DataFrame:
        """Return a table of bars × symbols with the quantity held at each close, for the symbols of `marks`."""
        changes = self.changes.loc[self.changes["symbol"].isin(list(self.marks.columns))]
        received = position_changes(changes["quantity"], changes["price"], changes["fee"], self.market)
        moves = np.zeros(self.marks.shape)
        np.add.at(moves, locate_entries(changes, self.marks), received)
        return pd.DataFrame(moves.cumsum(axis=0), self.marks.index, self.marks.columns)

    def exposure(self) -> pd.DataFrame:
        """Return a table by bar of the `long` and `short` positions' value over equity. Shorts are negative."""
        values = self.holdings() * self.marks
        sides = pd.DataFrame({"long": values.clip(lower=0).sum(axis=1), "short": values.clip(upper=0).sum(axis=1)})
        return sides.div(self.equity.where(self.equity > 0), axis=0)


def most_traded(changes: pd.DataFrame) -> list[str]:
    """Return the few symbols whose fills have the most value, which are those that a report charts."""
    fills = changes.loc[changes["is_fill"]]
    turnover = pd.Series((fills["quantity"] * fills["price"]).abs().groupby(fills["symbol"]).sum())
    return list(turnover.nlargest(_CHARTED_SYMBOLS).index)


def locate_entries(entries: pd.DataFrame, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return two arrays: the row of each entry's `time` in `table`, and the column of its `symbol` (-1 if absent)."""
    times, symbols = (pd.Index(entries[name]) for name in ("time", "symbol"))
    return table.index.get_indexer(times), table.columns.get_indexer(symbols)
