"""Markets with a planted drift, and a simple rule that knows of it. Tests and benchmarks share them."""

from itertools import product

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from paperdesk import Agent, Decision, Weights
from paperdesk.broker.enums import Request, RequestKind
from paperdesk.files.dataset import Dataset
from paperdesk.market.build import build_panel
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, MINUTE
from paperdesk.replay import replay

FIRST_DAY = 16_440  # 2015-01-05


def drifts(shape, generator, bars, symbols, lasts):
    """Of deviation 1, and lasting about `lasts` bars."""
    spells = (generator.random((bars, symbols)) < 1 / lasts).cumsum(axis=0)
    signs = generator.choice([-1, 1], symbols) * (-1) ** spells
    fading = 1 - 1 / lasts
    return {
        "noise": lambda: 0 * signs,
        "regimes": lambda: signs,
        "shared": lambda: signs[:, :1].repeat(symbols, axis=1),
        "bursts": lambda: np.take_along_axis(generator.choice([-1, 0, 0, 0, 0, 1], spells.shape), spells, 0) * 3**0.5,
        "fading": lambda: lfilter([(1 - fading**2) ** 0.5], [1, -fading], generator.normal(size=spells.shape), axis=0),
        "waves": lambda: 2**0.5 * np.sin(np.pi * (np.arange(bars)[:, None] / lasts + 2 * generator.random(symbols))),
    }[shape]()


def planted(shape, seed, days, symbols, lasts, strength, intraday=False):
    """A-shares by the day, or US stocks by the minute. `strength` is the drift over the noise."""
    market, interval, volatility = ("us", MINUTE, 0.0006) if intraday else ("cn", DAY, 0.015)
    calendar, generator = calendar_of(market), np.random.default_rng(seed)
    labels = calendar.labels(FIRST_DAY, calendar.sessions_later(FIRST_DAY, days - 1), interval)
    noise, above, below, busy = generator.normal(size=(4, len(labels), symbols))
    moves = volatility * (noise + strength * drifts(shape, generator, len(labels), symbols, lasts)) - volatility**2 / 2
    close = 50 * np.exp(moves.cumsum(axis=0))
    open_ = close / np.exp(moves)
    prices = {
        "open": open_,
        "high": np.maximum(open_, close) * (1 + volatility * abs(above) / 3),
        "low": np.minimum(open_, close) * (1 - volatility * abs(below) / 3),
        "close": close,
    }
    names = [f"SIM{n}" if intraday else f"{600_001 + n}.SH" for n in range(symbols)]
    bars = pd.DataFrame({name: values.T.ravel().round(4) for name, values in prices.items()})
    bars["volume"] = (1e10 * np.exp(busy / 3)).T.ravel().round()  # so that a fortune can still trade
    bars["symbol"], bars["time"] = np.repeat(names, len(labels)), np.tile(labels, symbols).astype("datetime64[s]")
    return build_panel(Dataset(bars), market)


class Follower(Agent):
    """Follow a fading mean of the returns, once it is `band` deviations of its noise past zero."""

    history = 121

    def __init__(self, lasts, band, share, pooled):
        super().__init__()
        self.weights, self.band, self.share = (1 - 1 / lasts) ** np.arange(self.history - 1), band, share
        self.pooled = pooled

    def features(self, panel):
        moves = np.nan_to_num(np.diff(np.log(panel.adjusted()), axis=0, prepend=np.nan))
        if self.pooled:
            moves[:] = moves.mean(axis=1, keepdims=True) * len(panel.symbols) ** 0.5
        noise = (0.015 if panel.interval == DAY else 0.0006) * np.linalg.norm(self.weights)
        return {"trend": lfilter(self.weights / noise, [1], moves, axis=0)}

    def decide(self, market, account):
        trend, before = market.feature("trend"), self.state.get("sides", 0)
        if not self.share:  # long or short in each
            self.state["sides"] = sides = np.where(abs(trend) > self.band, np.sign(trend), before)
            turned = np.flatnonzero(sides != before)
            return Decision({market.symbols[n]: Request(RequestKind.WEIGHT, sides[n] / len(sides)) for n in turned})
        scores = trend + self.band * (2 * before - 1)
        best = market.largest(np.where(scores > 0, scores, np.nan), max(round(self.share * len(trend)), 1))
        self.state["sides"] = sides = np.isin(market.symbols, best)
        return Weights.equal(best) if (sides != before).any() else None


def log_return(agent, panel):
    """After costs, and after a warm-up that is enough for every agent."""
    first = pd.Timestamp(panel.clock["time"][Follower.history], unit="s", tz="UTC")
    return np.log1p(replay(agent, panel, first=first).performance.total_return)


def best_follower(panel, lasts):
    """The rule's settings that earn most on this panel."""
    uses = [(0.2, False), (1, False), (1, True)] if panel.market == "cn" else [(0, False)]
    grid = [(*rest, *use) for *rest, use in product((lasts / 8 + 1, lasts / 4, lasts / 2), (0.1, 0.4, 0.8), uses)]
    return max(grid, key=lambda settings: log_return(Follower(*settings), panel))
