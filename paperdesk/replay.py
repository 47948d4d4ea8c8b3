"""Run an agent over history, in memory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pandas as pd

from .agent import Agent, DataNeeds
from .broker.enums import Event, Reason, display_name
from .broker.terms import Terms
from .errors import InputError
from .market.panel import Panel
from .metrics.performance import Performance
from .reporting.idle_holdings import NOTABLE_IDLE_DAYS
from .step import Trader, bars_kept

_REPORTS = 50  # of progress


@dataclass(frozen=True)
class Replay:
    panel: Panel  # the replayed span, without its warm-up
    currency: str
    initial_cash: float
    performance: Performance
    positions: dict[str, float]
    curve: np.ndarray
    journal: np.ndarray  # ENTRY records, whose rows are the panel's
    features: Mapping[str, np.ndarray]  # the agent's, with a row for each of the panel's
    totals: np.void  # the final ACCOUNT record
    holdings: np.ndarray  # the final POSITION record of each symbol

    @property
    def equity(self) -> pd.Series:
        return pd.Series(self.curve, pd.Index(self._times(slice(None)), name="time"), name="equity")

    @property
    def exposure(self) -> pd.Series:
        """What it holds less what it is short, over its equity."""
        cash = self.initial_cash + np.bincount(self.journal["row"], self.journal["cash"], len(self.curve)).cumsum()
        equity = self.equity
        return ((equity - cash) / equity).where(equity > 0, 0.0).rename("exposure")

    @property
    def idle_holdings(self) -> dict[str, dict[str, float]]:
        """The final holdings that have stopped trading, each with its `idle_days` and the share `written_down`."""
        idle = self.holdings[self.holdings["idle_days"] >= NOTABLE_IDLE_DAYS]
        return {
            self.panel.symbols[column]: {"idle_days": days, "written_down": share}
            for column, days, share in idle[["column", "idle_days", "written_down"]].tolist()
        }

    @property
    def written_off(self) -> dict[str, float]:
        """The shares that were written off and have not come back, by symbol."""
        shares = self.holdings["written_off"]
        return {self.panel.symbols[column]: float(shares[column]) for column in np.flatnonzero(shares)}

    @property
    def orders(self) -> pd.DataFrame:
        """Every fill, cut and refusal."""
        trades = self.journal[self.journal["event"] == Event.TRADE]
        words = np.array([display_name(reason) for reason in sorted(Reason)])
        return pd.DataFrame(
            {
                "time": self._times(trades["row"]),
                "symbol": np.array(self.panel.symbols)[trades["column"]],
                **{name: trades[name] for name in ("wanted", "quantity", "price", "fee", "spread", "impact")},
                **{name: words[trades[name]] for name in ("reason", "cause")},
            }
        )

    @property
    def fills(self) -> pd.DataFrame:
        orders = self.orders
        return orders.loc[orders["quantity"] != 0, ["time", "symbol", "quantity", "price", "fee"]]

    def _times(self, rows: slice | np.ndarray) -> np.ndarray:
        return self.panel.clock["time"][rows].astype("datetime64[s]")


def replay(
    agent: Agent,
    panel: Panel,
    terms: Terms | None = None,
    first: date | None = None,
    last: date | None = None,
    check: bool = True,
    progress: Callable[[float], None] = lambda share: None,
) -> Replay:
    """Step through the sessions from `first` to `last`. Earlier bars serve as warm-up.

    `check` spot-checks the features, which a further replay of the same agent and span need not.
    """
    rows = panel.rows(first, last)
    if agent.reads_news and panel.news is None:
        raise InputError(f"{type(agent).__name__} reads news, and the panel has none. Load it with news=True.")
    if lacking := [name for name in DataNeeds.to_trade(agent).fields if name not in panel.fields]:
        raise InputError(f"{type(agent).__name__} reads fields that the panel lacks. Load it with fields={lacking}.")
    panel = panel.read_only()
    agent.prepare(panel.market, panel.interval, panel.symbols)
    agent.check_times(panel.clock["time"], panel.interval)
    warm_up = min(rows.start, bars_kept(agent))
    panel = panel[rows.start - warm_up : rows.stop]
    trader = Trader(agent, panel, terms or Terms())
    trader.move_to(panel, warm_up)
    features = trader.compute_features()
    if check and not agent.reads_future(agent.params):
        _spot_check(agent, features, panel, warm_up)

    step, stride = trader.step, len(rows) // _REPORTS + 1
    for done in range(0, len(rows), stride):
        progress(done / len(rows))
        for _ in rows[done : done + stride]:
            step()

    broker = trader.sync_broker()
    journal = broker.take_journal()
    journal["row"] -= warm_up
    return Replay(
        panel[warm_up:],
        broker.currency.name,
        broker.initial_cash,
        Performance.of(broker.accounts[0], broker.initial_cash, panel.market),
        trader.account.positions,
        broker.curves[0, warm_up:],
        journal,
        {name: values[warm_up:] for name, values in features.items()},
        broker.accounts[0],
        broker.positions[0],
    )


def _spot_check(agent: Agent, features: Mapping[str, np.ndarray], panel: Panel, first_row: int) -> None:
    """Features see the whole span, so make sure at a few bars that the trailing window gives the same."""
    for row in np.unique(np.linspace(first_row, len(panel) - 1, 8, dtype=int)) if features else ():
        window = panel[max(row + 1 - agent.history, 0) : row + 1]
        trailing = agent.features(replace(window, warm_up=len(window) - 1))
        for name, values in features.items():
            if not np.allclose(values[row], trailing[name][-1], rtol=1e-9, atol=1e-12, equal_nan=True):
                raise InputError(
                    f"The feature {name!r} of {type(agent).__name__} on {panel.label(row)} changes when only the "
                    f"last {agent.history} bars are given, so it reads the future or looks back further. "
                    "Compute it from earlier rows only, or raise the agent's `history`."
                )
