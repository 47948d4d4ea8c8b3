"""OLMAR and WMAMR against universal-portfolios. Each side starts from a frame of prices and ends with its equity."""

import time
import warnings
from functools import partial

import numpy as np
import pandas as pd

from paperdesk import Terms
from paperdesk.files.dataset import Dataset
from paperdesk.loading import make_agent
from paperdesk.market.build import build_panel
from paperdesk.replay import replay

from .harness import best_times, finish, random_walks, report

PERIODS, ASSETS, CASH = 35_000, 10, 1e6
SETTLED = 200  # the two begin differently, and the first step into a corner of the simplex wipes that out


def main() -> None:
    from universal import algos

    warnings.simplefilter("ignore", pd.errors.ChainedAssignmentError)  # the peer's, on its first row
    bars = random_walks(pd.date_range("2024-01-01", periods=PERIODS, freq="30min"), ASSETS, 0.005)
    # The peer trades at the close, so each bar opens at the close before.
    bars["open"] = bars.groupby("symbol")["close"].shift().fillna(bars["close"])
    bars = bars.assign(high=bars[["open", "close"]].max(axis=1), low=bars[["open", "close"]].min(axis=1))
    closes = bars.pivot(index="time", columns="symbol", values="close")

    def ours(agent: str) -> np.ndarray:
        return replay(make_agent(agent, {}), build_panel(Dataset(bars), "crypto"), Terms(cash=CASH, costs="none")).curve

    def agree(agent: str, peer: algos.CRP | algos.OLMAR | algos.WMAMR) -> float:
        """Returns the peer's time, which is too long to take twice."""
        began = time.perf_counter()
        theirs = peer.run(closes, log_progress=False).equity.to_numpy()[SETTLED:]
        peer_time, mine = time.perf_counter() - began, ours(agent)[SETTLED:]
        np.testing.assert_allclose(mine / mine[0], theirs / theirs[0], rtol=2e-3)  # ours has a smallest order
        return peer_time

    agree("crp", algos.CRP(np.full(ASSETS, 1 / ASSETS)))
    # With its default C, the peer's second variant has the damping of 0.001 that ours has.
    for agent, peer in (("olmar", algos.OLMAR()), ("wmamr", algos.WMAMR(variant=2))):
        peer_time, (own_time,) = agree(agent, peer), best_times(partial(ours, agent), repeats=3)
        detail = f"{own_time:.2f} s against {peer_time:.1f} s"
        report(f"{agent.upper()} through the broker, over universal-portfolios", detail, peer_time / own_time, 10)


if __name__ == "__main__":
    main()
    finish()
