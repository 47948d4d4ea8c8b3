"""The CPU time of the portfolio builder's day for 4,000 A-shares in 100 industries, in replay and in the daemon."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd

from paperdesk import AccountView, Agent, Decision, MarketView, Panel, Terms
from paperdesk.files.dataset import Dataset
from paperdesk.market.build import build_panel
from paperdesk.portfolio import PortfolioBuilder, PortfolioParams
from paperdesk.step import Trader

from .harness import finish, random_walks, report

STOCKS, WARM_UP, DAYS = 4_000, 280, 60


class Reversal(Agent):
    def __init__(self) -> None:
        super().__init__()
        self.builder = PortfolioBuilder(PortfolioParams.model_validate({}))

    @property
    def history(self) -> int:
        return self.builder.history

    def features(self, panel: Panel) -> dict[str, np.ndarray]:
        return self.builder.features(panel)

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        closes = market.latest(6).bars["close"]
        return self.builder.decide(market, account, self.state, closes[0] / closes[-1])


def made_up_market() -> Panel:
    bars = random_walks(pd.bdate_range("2016-01-04", periods=WARM_UP + DAYS), STOCKS, 0.02)
    symbols = [f"{600_000 + n}.SH" for n in range(STOCKS)]
    bars["symbol"] = bars["symbol"].cat.rename_categories(symbols)
    prices = ["open", "high", "low", "close"]
    bars[prices] = (bars[prices] / 5).round(2)
    securities = pd.DataFrame({"symbol": symbols, "industry": [f"industry {n % 100}" for n in range(STOCKS)]})
    panel = build_panel(Dataset(bars, securities=securities), "cn")
    shares = np.random.default_rng(0).lognormal(20, 1, STOCKS)
    return replace(panel, fields={"total_shares": np.broadcast_to(shares, panel.bars.shape)})


def main() -> None:
    panel, agent = made_up_market(), Reversal()
    trader = Trader.starting_at(agent, panel, range(WARM_UP, len(panel)), Terms(cash=1e7))
    trader.step()  # compiles the broker
    began = time.process_time()
    for _ in range(DAYS - 2):
        trader.step()
    in_replay = (time.process_time() - began) / (DAYS - 2)

    # The daemon computes the features from its window on each day, and with them the risk model.
    began = time.process_time()
    trader.move_to(panel[-agent.history :], agent.history - 1)
    trader.compute_features()
    trader.step()
    in_daemon = time.process_time() - began
    assert not agent.builder.findings(agent.state)
    detail = f"{in_replay * 1e3:.0f} ms a day in a replay, with {len(trader.account.positions)} holdings"
    report("A day's portfolio of 4,000 stocks in the daemon", detail, in_daemon, 0.5, at_most=True, unit=" s")


if __name__ == "__main__":
    main()
    finish()
