"""Replay runs an agent over historical bars in memory, which is a backtest."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd

from .agent import Agent, DataNeeds
from .broker.enums import Event, OrderKind, Reason, display_name
from .broker.terms import Terms
from .decisions import WaitForGood
from .errors import InputError
from .feature_check import spot_check
from .market.panel import Panel
from .metrics.forbidden import Forbidden, TradeOutcome, find_forbidden
from .metrics.performance import NOTABLE_IDLE_DAYS, Performance
from .orders import WaitingOrder
from .sharing import sharing
from .step import Trader

PROGRESS_UPDATES = 50


@dataclass(frozen=True)
class Replay:
    """The result of running an agent over historical bars: its equity curve, its trades and its final account."""

    panel: Panel  # the replayed span, without its warm-up
    currency: str
    initial_cash: float
    performance: Performance
    positions: dict[str, float]
    curve: np.ndarray  # the equity at each close
    journal: np.ndarray  # ENTRY records, whose rows are the panel's
    features: Mapping[str, np.ndarray]  # the agent's features, with a row for each bar of the panel
    totals: np.void  # the final ACCOUNT record
    holdings: np.ndarray  # the final POSITION record of each symbol
    waiting: list[WaitingOrder] = field(default_factory=list)  # the orders that still wait after the last bar
    may_borrow: bool = True  # False if each of the agent's decisions was `unlevered`

    @property
    def equity(self) -> pd.Series:
        """The account's value at each bar's close."""
        return pd.Series(self.curve, self._index.view(), name="equity")

    @property
    def exposure(self) -> pd.Series:
        """The net exposure at each bar's close: the value of long positions less that of short ones, over equity."""
        cash = self.initial_cash + np.bincount(self.journal["row"], self.journal["cash"], len(self.curve)).cumsum()
        shares = np.divide(self.curve - cash, self.curve, out=np.zeros(len(cash)), where=self.curve > 0)
        return pd.Series(shares, self._index.view(), name="exposure", copy=False)

    @property
    def idle_holdings(self) -> dict[str, dict[str, float]]:
        """The `idle_days` and fraction `written_down`, by symbol, of final holdings idle for NOTABLE_IDLE_DAYS."""
        idle = self.holdings[self.holdings["idle_days"] >= NOTABLE_IDLE_DAYS]
        return {
            self.panel.symbols[column]: {"idle_days": days, "written_down": fraction}
            for column, days, fraction in idle[["column", "idle_days", "written_down"]].tolist()
        }

    @property
    def written_off(self) -> dict[str, float]:
        """The number of shares, by symbol, that were written off after a long suspension and never restored."""
        shares = self.holdings["written_off"]
        return {self.panel.symbols[column]: float(shares[column]) for column in np.flatnonzero(shares)}

    @property
    def assumed_delistings(self) -> np.ndarray:
        """The journal's payouts for long positions that were delisted on terms that the data does not give."""
        entries = self.journal[(self.journal["event"] == Event.DELISTING) & (self.journal["quantity"] < 0)]
        return entries[np.isnan(self.holdings["delisting_return"][entries["column"]])]

    @property
    def orders(self) -> pd.DataFrame:
        """A table with a row for every fill, and for every order that was refused, held up, cancelled or expired."""
        trades = self.journal[self.journal["event"] == Event.TRADE]
        reason_names = np.array([display_name(reason) for reason in sorted(Reason)])
        kind_names = np.array([display_name(kind) for kind in OrderKind])
        return pd.DataFrame(
            {
                "time": self._times(trades["row"]),
                "symbol": np.array([*self.panel.symbols, ""])[trades["column"]],
                **{name: trades[name] for name in ("wanted", "quantity", "price", "fee", "spread", "impact")},
                **{name: reason_names[trades[name]] for name in ("reason", "cause")},
                "order": trades["order"],
                "kind": kind_names[trades["kind"]],
                **{name: np.where(trades[name], trades[name], np.nan) for name in ("limit", "stop")},
                "left": trades["left"],
            }
        )

    @property
    def fills(self) -> pd.DataFrame:
        """A table of the orders that traded, with the time, symbol, quantity, price and fee of each."""
        orders = self.orders
        return orders.loc[orders["quantity"] != 0, ["time", "symbol", "quantity", "price", "fee"]]

    @cached_property
    def forbidden(self) -> list[Forbidden]:
        """Which of "shorts" and "leverage" the agent asked for and the market refused."""
        panel, trades = self.panel, self.journal[self.journal["event"] == Event.TRADE]
        signs = (Reason.NO_SHORTING, Reason.CASH, Reason.MARGIN) if self.may_borrow else Reason.NO_SHORTING
        if not np.isin(trades["reason"], signs).any():
            return []
        reason_names = {reason.value: display_name(reason) for reason in Reason}
        columns = trades[trades["column"] >= 0][["row", "column", "wanted", "quantity", "reason"]].tolist()
        outcomes = [
            TradeOutcome(row, panel.symbols[column], wanted, quantity, reason_names[reason])
            for row, column, wanted, quantity, reason in columns
        ]

        def unit_weights(row: int, symbols: Collection[str]) -> dict[str, float]:
            marks, equity = panel.bars["mark"][row], self.curve[row]
            return {symbol: marks[panel.columns[symbol]] / equity for symbol in symbols} if equity > 0 else {}

        return find_forbidden(panel.market, outcomes, unit_weights, self.may_borrow)

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self._times(slice(None)), name="time")

    def _times(self, rows: slice | np.ndarray) -> np.ndarray:
        return self.panel.clock["time"][rows].astype("datetime64[s]")


@sharing(None)  # in case an agent replays something itself, in a replay that shares its work
def replay(
    agent: Agent,
    panel: Panel,
    terms: Terms | None = None,
    first: date | None = None,
    last: date | None = None,
    check: bool = True,
    progress: Callable[[float], None] = lambda fraction: None,
) -> Replay:
    """Run the agent over the sessions from `first` to `last`, with earlier bars as warm-up, and return the result.

    `check` spot-checks the features for look-ahead, which a further replay of the same agent and span can skip.
    """
    rows = panel.rows(first, last)
    trader = start_replay(agent, panel, rows, terms or Terms())
    trader.compute_features()
    if check:
        check_features(trader)

    stride = len(rows) // PROGRESS_UPDATES + 1
    for done in range(0, len(rows), stride):
        progress(done / len(rows))
        if type(trader.step(min(stride, len(rows) - done))) is WaitForGood:
            trader.step_without_agent(len(trader.broker.panel) - 1 - trader.cursor.row)
            break
    return finish_replay(trader, len(rows))


def start_replay(agent: Agent, panel: Panel, rows: range, terms: Terms) -> Trader:
    """Prepare the agent, and return its trader before the first of `rows`. Its features are not yet computed."""
    if agent.reads_news and panel.news is None:
        raise InputError(f"{type(agent).__name__} reads news, and the panel has none. Load it with news=True.")
    if missing := [name for name in DataNeeds.to_trade(agent).fields if name not in panel.fields]:
        raise InputError(f"{type(agent).__name__} reads fields that the panel lacks. Load it with fields={missing}.")
    panel = panel.read_only()
    agent.prepare(panel.market, panel.interval, panel.symbols)
    agent.check_data(panel)
    agent.check_times(panel.clock["time"], panel.interval)
    return Trader.before(agent, panel, rows, terms)


def check_features(trader: Trader) -> None:
    """Spot-check the features of a trader that has taken no step, unless its agent looks ahead on purpose."""
    agent, panel, cursor = trader.agent, trader.broker.panel, trader.cursor
    if not agent.reads_future(agent.params):
        spot_check(type(agent).__name__, agent.features, cursor.features, panel, agent.history, cursor.row + 1)


def finish_replay(trader: Trader, bars: int) -> Replay:
    """Return the result of a trader that has stepped through the last `bars` bars of its panel."""
    broker = trader.sync_broker()
    panel, warm_up = broker.panel, len(broker.panel) - bars
    journal = broker.take_journal()
    journal["row"] -= warm_up
    return Replay(
        panel=panel[warm_up:],
        currency=broker.currency.name,
        initial_cash=broker.initial_cash,
        performance=Performance.of(broker.accounts[0], broker.initial_cash, panel.market),
        positions=trader.account.positions,
        curve=broker.curves[0, warm_up:],
        journal=journal,
        features={name: values[warm_up:] for name, values in trader.cursor.features.items()},
        totals=broker.accounts[0],
        holdings=broker.positions[0],
        waiting=trader.account.orders,
        may_borrow=trader.may_borrow,
    )
