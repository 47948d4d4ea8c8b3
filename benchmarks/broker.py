"""The batched broker against the tests' Decimal oracle: 30 stocks, with an order for each on every bar."""

import numpy as np
import pandas as pd

from paperdesk import Terms
from paperdesk.broker.broker import Broker
from paperdesk.broker.enums import RequestKind
from paperdesk.files.dataset import Dataset
from paperdesk.market.build import build_panel
from tests.broker.oracle import Bar, Oracle
from tests.broker.scenarios import estimates_of

from .harness import best_times, finish, random_walks, report

DAYS, SYMBOLS, ACCOUNTS, CASH = 250, 30, 1_000, 1_000_000


def main() -> None:
    days = pd.bdate_range("2016-01-04", periods=DAYS)
    bars = random_walks(days, SYMBOLS, 0.01).round({"open": 2, "high": 2, "low": 2, "close": 2}).assign(volume=1e6)
    panel = build_panel(Dataset(bars), "us")
    orders = np.random.default_rng(1).integers(-20, 21, (DAYS, ACCOUNTS, SYMBOLS)).astype(float)
    plain_orders = [dict(zip(panel.symbols, row, strict=True)) for row in orders[:, 0].tolist()]
    plain_bars = [
        dict(zip(panel.symbols, (Bar(*bar) for bar in row), strict=True))
        for row in panel.bars[["open", "high", "low", "close", "volume"]].tolist()
    ]
    estimates = estimates_of(panel)

    def oracle() -> float:
        account = Oracle("us", panel.symbols, CASH)
        for day, row, estimated, wanted in zip(days.date, plain_bars, estimates, plain_orders, strict=True):
            account.step(day, row, estimates=estimated)
            account.place(wanted)
        return float(account.equity)

    def product() -> float:
        broker = Broker(panel, Terms(cash=CASH), np.tile(np.arange(SYMBOLS), (ACCOUNTS, 1)), recorded=False)
        for wanted in orders:
            broker.advance()
            broker.positions["request"], broker.positions["amount"] = RequestKind.ORDER, wanted
        return broker.accounts["equity"][0]

    assert product() == oracle()
    oracle_time, own_time = best_times(oracle, product, repeats=3)
    own, theirs = DAYS * ACCOUNTS / own_time, DAYS / oracle_time
    report("Batched broker, over the oracle", f"{own:,.0f} account steps/s against {theirs:,.0f}", own / theirs, 100)


if __name__ == "__main__":
    main()
    finish()
