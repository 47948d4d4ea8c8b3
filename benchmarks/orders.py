"""Waiting orders, and an agent that trades on every bar, against backtesting.py: first their fills, then their speed.

Fills are compared without costs, and where the peer's rules are ours. It also fills a limit that is only touched, so
the bars' prices lie between the ticks. It gives a stop-limit its stop price after a gap, and puts off an exit in its
entry's bar, so the check leaves such orders out. paperdesk is timed with all of its costs, and the peer with none.
"""

import os
import time
import warnings
from random import Random
from typing import Any

import numpy as np
import pandas as pd

from paperdesk import AccountView, Agent, Decision, MarketView, Order, Orders, Terms
from paperdesk.files.dataset import Dataset
from paperdesk.market.build import build_panel
from paperdesk.replay import Replay, replay

from .harness import best_times, finish, report

os.environ["TQDM_DISABLE"] = "1"  # a progress bar would slow the peer
_CASH = 1e6


def made_up_bars(times: pd.DatetimeIndex, volatility: float, seed: int = 0) -> pd.DataFrame:
    """One symbol's bars, of six trades each, with so much volume that its cap never binds."""
    steps = np.random.default_rng(seed).normal(0, volatility / 6**0.5, 6 * len(times))
    trades = 100 * np.exp(steps.cumsum()).reshape(-1, 6)
    prices = {"open": trades[:, 0], "high": trades.max(axis=1), "low": trades.min(axis=1), "close": trades[:, -1]}
    return pd.DataFrame({"symbol": "A", "time": times.as_unit("s"), **prices, "volume": 1e9})


def ours(bars: pd.DataFrame, agent: Agent, costs: Any = "none") -> Replay:
    return replay(agent, build_panel(Dataset(bars), "us"), Terms(cash=_CASH, costs=costs))


def theirs(bars: pd.DataFrame, on_bar: Any) -> Any:
    """The peer's result for a function that is its strategy's `next`. It skips the first bar."""
    from backtesting import Backtest, Strategy

    strategy = type("Peer", (Strategy,), {"init": lambda self: None, "next": on_bar})
    frame = bars.set_index("time").drop(columns="symbol").rename(columns=str.capitalize)
    with warnings.catch_warnings(action="ignore"):  # of a trade that is open at the end
        return Backtest(frame, strategy, cash=_CASH).run()


def _random_order(random: Random, close: float, coming: Any) -> Order | None:
    """An entry of a random kind and side with its exits, or None if the rules would differ in the `coming` bar."""
    side = random.choice([1, -1])
    kind = random.choice(["market", "limit", "stop", "stop limit"])
    stop = round(close * (1 + side * 0.004), 2) if "stop" in kind else None
    limit = round(close * (1 + side * (0.006 if stop else -0.004)), 2) if "limit" in kind else None
    stop_loss, take_profit = (round(close * (1 + side * distance), 2) for distance in (-0.012, 0.015))
    reaches_exit = coming.low <= min(stop_loss, take_profit) or coming.high >= max(stop_loss, take_profit)
    gaps_past_stop = stop and limit and side * (coming.open - stop) >= 0
    if gaps_past_stop or (reaches_exit and kind != "market"):
        return None
    return Order(side * 100, limit, stop, valid="bar", stop_loss=stop_loss, take_profit=take_profit)


def same_fills(count: int = 3_000, seed: int = 0) -> pd.Series:
    """Assert that both sides make the same round trips from random orders, and return our fills by kind."""
    bars = made_up_bars(pd.bdate_range("2000-01-03", periods=count), 0.008, seed)
    rows, random = list(bars.itertuples()), Random(seed)
    orders = [None, *(_random_order(random, *pair) for pair in zip(bars["close"][1:], rows[2:], strict=False)), None]

    class Brackets(Agent):
        def decide(self, market: MarketView, account: AccountView) -> Decision | None:
            order = orders[account.age]
            return Orders({"A": order}) if order and not account.positions else None

    def on_bar(self: Any) -> None:
        if not self.position:
            for waiting in self.orders:
                waiting.cancel()
            if order := orders[len(self.data) - 1]:
                prices = {"limit": order.limit, "stop": order.stop, "sl": order.stop_loss, "tp": order.take_profit}
                (self.buy if (order.quantity or 0) > 0 else self.sell)(size=100, **prices)

    trips, table = theirs(bars, on_bar)["_trades"], ours(bars, Brackets()).orders
    fills = table.loc[table["quantity"] != 0][: 2 * len(trips)]
    np.testing.assert_array_equal(fills["time"], trips[["EntryTime", "ExitTime"]].to_numpy().ravel())
    np.testing.assert_allclose(fills["price"], trips[["EntryPrice", "ExitPrice"]].to_numpy().ravel(), rtol=1e-12)
    np.testing.assert_array_equal(fills["quantity"][::2], trips["Size"])
    return fills["kind"].value_counts()


class EveryBar(Agent):
    """Buys for half of its equity, and sells on the next bar."""

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        held = account.positions.get("A")
        return Orders({"A": -held if held else int(account.equity / 2 / market.close[-1, 0])})


def every_bar(self: Any) -> None:
    if self.position:
        self.position.close()
    else:
        self.buy(size=int(self.equity / 2 / self.data.Close[-1]))


class Quoter(Agent):
    """Bids below each close while it is flat, and offers above it while it is long, for one bar at a time."""

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        side = -1 if account.positions else 1
        return Orders({"A": Order(side * 100, limit=round(float(market.close[-1, 0]) - side * 0.02, 2), valid="bar")})


def quoter(self: Any) -> None:
    for order in self.orders:
        order.cancel()
    side = -1 if self.position else 1
    (self.buy if side > 0 else self.sell)(size=100, limit=round(float(self.data.Close[-1]) - side * 0.02, 2))


class DipBuyer(Agent):
    """Leaves a bid below the market with a stop and a target, and moves it every half hour until it fills."""

    def decide(self, market: MarketView, account: AccountView) -> Decision | None:
        if account.positions or account.age % 30:
            return None
        return Orders({"A": Order(100, valid="gtc", **_bracket(market.close[-1, 0]))}, cancel="A")


def dip_buyer(self: Any) -> None:
    if not self.position and len(self.data) % 30 == 2:
        for order in self.orders:
            order.cancel()
        limit, stop_loss, take_profit = _bracket(self.data.Close[-1]).values()
        self.buy(size=100, limit=limit, sl=stop_loss, tp=take_profit)


def _bracket(close: float) -> dict[str, Any]:
    shares = {"limit": 0.999, "stop_loss": 0.995, "take_profit": 1.003}
    return {name: round(float(close) * share, 2) for name, share in shares.items()}


def speed(work: str, agent: type[Agent], on_bar: Any, count: int = 100_000) -> None:
    bars = made_up_bars(pd.date_range("2020-01-01", periods=count, freq="min"), 0.0005)
    mine = ours(bars.iloc[1:], agent()).curve
    np.testing.assert_allclose(mine, theirs(bars, on_bar)["_equity_curve"]["Equity"][1:], rtol=1e-5)
    runs = lambda: theirs(bars, on_bar), lambda: ours(bars, agent(), "market")
    peer_time, own_time = best_times(*runs, repeats=3, clock=time.process_time)
    detail = f"{count / own_time:,.0f} bars/s against {count / peer_time:,.0f}"
    report(f"Replay of {work}, over backtesting.py", detail, peer_time / own_time, 3)


if __name__ == "__main__":
    print("The same fills as backtesting.py:", same_fills().to_dict())
    speed("an agent that trades on every bar", EveryBar, every_bar)
    speed("an agent with limit orders and exits", DipBuyer, dip_buyer)
    speed("an agent with a new limit order on every bar", Quoter, quoter)
    finish()
