"""Replay against backtesting.py and vectorbt. Each side starts from a frame of prices and ends with its equity.

The answers are compared without costs, since the peers cannot estimate any. paperdesk is then timed with all of its
own, and the peers with none.
"""

import os
from typing import Literal

import numpy as np
import pandas as pd

from paperdesk import Terms
from paperdesk.files.dataset import Dataset
from paperdesk.loading import make_agent
from paperdesk.market.build import build_panel
from paperdesk.replay import Replay, replay

from .harness import best_times, finish, random_walks, report

os.environ["TQDM_DISABLE"] = "1"  # a progress bar would slow the peer
_VOLUME = 1e10  # so that impact is charged, and the volume cap never binds

Costs = Literal["market", "none"]


def ours(bars: pd.DataFrame, agent: str, params: dict[str, int], terms: Terms) -> Replay:
    return replay(make_agent(agent, params), build_panel(Dataset(bars), "us"), terms)


def one_symbol(count: int = 100_000, fast: int = 10, slow: int = 30, cash: float = 1e8) -> None:
    from backtesting import Backtest, Strategy

    bars = random_walks(pd.date_range("2020-01-01", periods=count, freq="min"), 1, 0.0005).assign(volume=_VOLUME)
    frame = bars.set_index("time").drop(columns="symbol").rename(columns=str.capitalize)

    class Cross(Strategy):
        def init(self) -> None:
            close = pd.Series(self.data.Close)
            self.lead = self.I(lambda: close.rolling(fast).mean() - close.rolling(slow).mean())
            self.long = False

        def next(self) -> None:
            if (self.lead[-1] > 0) != self.long:
                self.long = not self.long
                self.buy() if self.long else self.position.close()

    def peer() -> pd.Series:
        return Backtest(frame, Cross, cash=cash, finalize_trades=True).run()

    def product(costs: Costs = "market") -> Replay:
        return ours(bars, "sma-cross", {"fast": fast, "slow": slow}, Terms(cash=cash, costs=costs))

    assert product().performance.impact > 0
    theirs, mine = peer(), product("none")
    # The peer skips its first bar with both averages, so its first purchase may come a bar later.
    assert theirs["# Trades"] == (mine.fills["quantity"] > 0).sum()
    np.testing.assert_allclose(mine.curve[:-1], theirs["_equity_curve"]["Equity"][:-1], rtol=1e-3)
    peer_time, own_time = best_times(peer, product)
    detail = f"{count / own_time:,.0f} bars/s against {count / peer_time:,.0f}"
    report("Replay of 1 symbol, over backtesting.py", detail, peer_time / own_time, 7)


def many_symbols(days: int = 2_500, symbols: int = 500, top: int = 50, every: int = 20, cash: float = 1e10) -> None:
    import vectorbt

    bars = random_walks(pd.bdate_range("2010-01-01", periods=days), symbols, 0.015).assign(volume=_VOLUME)
    opens, closes = (bars.pivot(index="time", columns="symbol", values=name) for name in ("open", "close"))

    def peer() -> pd.Series:
        gains = (closes / closes.shift(every)).iloc[every::every]
        weights = ((gains.rank(axis=1, ascending=False) <= top) / top).reindex(closes.index).shift(1)
        return vectorbt.Portfolio.from_orders(
            closes,
            weights,
            "targetpercent",
            price=opens,
            val_price=closes.shift(1),
            init_cash=cash,
            cash_sharing=True,
            call_seq="auto",
        ).value()

    def product(costs: Costs = "market") -> Replay:
        return ours(bars, "momentum", {"window": every, "top": top, "every": every}, Terms(cash=cash, costs=costs))

    assert product().performance.impact > 0
    # Where cash falls short at the open, ours cuts every purchase alike and the peer cuts the last.
    np.testing.assert_allclose(product("none").curve, peer(), rtol=2e-3)
    peer_time, own_time = best_times(peer, product)
    detail = f"{len(bars) / own_time:,.0f} bars/s against {len(bars) / peer_time:,.0f}"
    report("Replay of 500 symbols, over vectorbt", detail, peer_time / own_time, 3.5)


if __name__ == "__main__":
    one_symbol()
    many_symbols()
    finish()
