"""What an account did, as plain tables. A replay and the ledger both give one, and the reports read it."""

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


@dataclass(frozen=True)
class AccountHistory:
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
        entries, symbols = replay.journal[replay.journal["quantity"] != 0], np.array(panel.symbols)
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

    def profit(self) -> dict[str, float]:
        """Its parts, in whole units of the currency, and their `total`. Costs are negative.

        `price` is what the positions made had they been filled at the open, for free.
        """
        books, decimals = self.performance, self.currency.decimals
        costs = {name: -getattr(books, name) for name in COSTS}
        parts = {
            name: round(amount, decimals) + 0.0 for name, amount in {"dividends": books.dividends, **costs}.items()
        }
        total = round(books.equity - self.initial_cash, decimals)
        return {"price": round(total - sum(parts.values()), decimals) + 0.0, **parts, "total": total}

    def holdings(self) -> pd.DataFrame:
        """Each symbol's quantity at each bar's close."""
        changes = self.changes
        received = position_changes(changes["quantity"], changes["price"], changes["fee"], self.market)
        moves = np.zeros(self.marks.shape)
        cells = cells_of(changes, self.marks)
        np.add.at(moves, cells, received)
        return pd.DataFrame(moves.cumsum(axis=0), self.marks.index, self.marks.columns)

    def exposure(self) -> pd.DataFrame:
        """The value of the `long` and of the `short` positions over equity, by bar. Shorts are negative."""
        values = self.holdings() * self.marks
        sides = pd.DataFrame({"long": values.clip(lower=0).sum(axis=1), "short": values.clip(upper=0).sum(axis=1)})
        return sides.div(self.equity.where(self.equity > 0), axis=0)


def cells_of(entries: pd.DataFrame, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The row and column of each entry's `time` and `symbol`, in a table of bars × symbols."""
    times, symbols = (pd.Index(entries[name]) for name in ("time", "symbol"))
    return table.index.get_indexer(times), table.columns.get_indexer(symbols)
