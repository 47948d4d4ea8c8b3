"""A made-up market with industries, sizes and a signal, and a replay of it through the builder."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from paperdesk.broker.terms import Terms
from paperdesk.files.dataset import Dataset
from paperdesk.market.build import build_panel
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import day_date
from paperdesk.replay import replay
from tests.portfolio.trader import Signal

WARM_UP = 70
_SYMBOLS = {"cn": "{:06}.SH", "us": "S{}", "crypto": "C{}/USDT"}


def tables(count=40, days=110, market="cn", seed=0, interval=86_400):
    """Long bars and a securities table. The signal predicts the return from the next open."""
    generator = np.random.default_rng(seed)
    labels = calendar_of(market).labels(16_800, 16_800 + 2 * days * interval // 86_400 + 30, interval)[:days]
    symbols = [_SYMBOLS[market].format(600_000 + n) for n in range(count)]
    industries = np.arange(count) % 4
    signal = lfilter([0.44], [1, -0.9], generator.normal(size=(days, count)), axis=0)
    common = generator.normal(0, 0.008, (days, 1)) + generator.normal(0, 0.005, (days, 4))[:, industries]
    returns = common + generator.normal(0, 0.012, (days, count)) + 0.002 * np.roll(signal, 1, axis=0)
    close = (generator.uniform(5, 40, count) * np.exp(returns.cumsum(axis=0))).round(2)
    open_ = np.vstack([close[:1], close[:-1]])
    columns = {
        "open": open_,
        "high": np.maximum(open_, close) + 0.01,
        "low": np.minimum(open_, close) - 0.01,
        "close": close,
        "volume": generator.uniform(4e6, 6e6, (days, count)).round(-2),
        "signal": signal,
        "total_shares": np.tile(generator.lognormal(20, 0.8, count).round(), (days, 1)),
    }
    index = pd.MultiIndex.from_product([labels.astype("M8[s]"), symbols], names=["time", "symbol"])
    bars = pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index).reset_index()
    return bars, pd.DataFrame({"symbol": symbols, "industry": [f"industry {n}" for n in industries]})


def market_of(count=40, days=110, market="cn", bare=False, interval=86_400):
    """With `bare`, the panel has no volume, industries or share counts."""
    bars, securities = tables(count, days, market, interval=interval)
    shape, names = (days, count), ["signal"] if bare else ["signal", "total_shares"]
    fields = {name: bars[name].to_numpy().reshape(shape).copy() for name in names}
    bars = bars.drop(columns=["signal", "total_shares"])
    dataset = Dataset(bars.assign(volume=np.nan) if bare else bars, securities=None if bare else securities)
    return replace(build_panel(dataset, market), fields=fields)


def edited(panel):
    """A copy that a test may change."""
    fields = {name: values.copy() for name, values in panel.fields.items()}
    return replace(panel, bars=panel.bars.copy(), fields=fields)


def suspend(panel, rows, column):
    for name in "open", "high", "low", "close", "volume":
        panel.bars[name][rows, column] = np.nan
    panel.bars["mark"][rows, column] = panel.bars["mark"][rows.start - 1, column]


@dataclass
class Run:
    replay: object
    agent: Signal
    held: np.ndarray  # bars × symbols of quantities at each close
    weights: np.ndarray  # the same as shares of equity
    targets: np.ndarray  # the weights after that close's requests, at its prices
    decisions: list


def trade(panel, cash=1e7, first=WARM_UP, terms=None, **params):
    agent = Signal(Signal.Params(**params))
    start = day_date(panel.clock["day"][first])
    result = replay(agent, panel, Terms(cash=cash, **terms or {}), start, check=False)
    held, equity, decisions = zip(*agent.log, strict=True)
    held, targets = np.array(held), np.array(held)
    for row, decision in zip(targets, decisions, strict=True):
        for symbol, (kind, amount) in decision.requests.items():
            column = panel.column(symbol)
            row[column] = amount + (row[column] if kind.name == "ORDER" else 0)
    units = np.nan_to_num(result.panel.bars["mark"]) / np.array(equity)[:, None]
    return Run(result, agent, held, held * units, targets * units, list(decisions))
