"""Trades a factor's top decile through the broker, so that it meets the same rules and costs as a replay."""

from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..broker.broker import Broker
from ..broker.enums import RequestKind
from ..broker.terms import Terms
from ..market.venues import currency_of
from .span import ScoringSpan

_CASH_MULTIPLE = 10  # of the currency's default, which would not buy a lot of each of some hundred stocks


class PeriodReturns(NamedTuple):
    """An account's return in each period, and its costs as a share of its equity. Both are NaN if it chose nothing."""

    returns: np.ndarray
    costs: np.ndarray


class DecileTrader:
    """Replays accounts that choose stocks at the close of each period's first bar, and hold them in equal parts."""

    def __init__(self, span: ScoringSpan, terms: Terms) -> None:
        self._span, panel = span, span.panel
        self.currency = currency_of(panel.market, panel.symbols)
        self.terms = terms.model_copy(update={"cash": terms.cash or _CASH_MULTIPLE * self.currency.default_cash})
        self._broker = Broker(panel, self.terms, recorded=False)

    def trade(self, choices: Iterable[np.ndarray], broker: Broker | None = None) -> PeriodReturns:
        """Return the results of the whole periods, given a mask of the symbols to hold in each."""
        rows = self._span.rows[self._span.starts_period]
        results = np.full((2, max(len(rows) - 1, 0)), np.nan)
        if len(rows) < 2:
            return PeriodReturns(*results)
        broker = broker or self._broker
        broker.restart(slice(None), rows[0])
        broker.advance()
        for period, ((start, stop), chosen) in enumerate(zip(pairwise(rows.tolist()), choices, strict=False)):
            equity, paid = _equity_and_costs(broker)
            if equity <= 0:
                break
            broker.clear()
            broker.place((), unlevered=True)
            broker.place_many(RequestKind.WEIGHT, chosen / max(np.count_nonzero(chosen), 1), chosen)
            broker.advance(stop - start)
            if chosen.any():
                later_equity, later_paid = _equity_and_costs(broker)
                results[:, period] = later_equity / equity - 1, (later_paid - paid) / equity
        return PeriodReturns(*results)

    @cached_property
    def equal_weights(self) -> np.ndarray:
        """The returns of holding all tradable stocks in the same way, but without costs or whole lots."""
        free = self.terms.for_benchmark(self._span.panel).without_costs()
        terms = free.model_copy(update={"delisting_haircut": self.terms.haircut})
        broker = Broker(self._span.panel, terms, recorded=False)
        return self.trade(self._span.tradable[self._span.starts_period], broker).returns


def _equity_and_costs(broker: Broker) -> tuple[float, float]:
    account = broker.accounts[0]
    return float(account["equity"]), float(account["fees"] + account["slippage"] + account["taxes"])
