"""Made-up returns of accounts with and without skill, for measuring a verdict's errors. Benchmarks share them.

Markets have fat tails, and calm and wild spells. A third each are flat, rise and fall by 25% a year.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from paperdesk.metrics.edge import edge_of
from paperdesk.metrics.factor_returns import MARKETS, SHORT_RATE, STYLES, TILTS, FactorReturns
from paperdesk.metrics.significance import p_value_of

RATE, VOLATILITY = 0.03, 0.16  # a year


def factors_of(market, rate=0.0, others=None):
    """Returns the factors of a universe with these returns. Those that are not named are zero."""
    columns = {SHORT_RATE: rate} | dict.fromkeys(MARKETS, market) | dict.fromkeys([*TILTS, *STYLES], 0.0)
    sums = pd.DataFrame(columns=["years", "gain", "squares"], dtype=float)
    return FactorReturns(pd.DataFrame(columns | (others or {})), sums)


class World:
    """One draw of a market, over `periods` of which a year has `a_year`."""

    def __init__(self, seed, periods, a_year=252):
        self.generator, self.periods, self.a_year = np.random.default_rng(seed), periods, a_year
        fading = 0.97 ** (252 / a_year)
        spells = np.exp(lfilter([0.33 * (1 - fading**2) ** 0.5], [1, -fading], self.generator.normal(size=periods)))
        self._spells = spells / np.sqrt(np.mean(spells**2))
        self.market = self.noise(VOLATILITY) + self.generator.choice([-0.25, 0, 0.25]) / a_year  # beyond the rate

    def noise(self, volatility):
        return self.generator.standard_t(5, self.periods) * 0.6**0.5 * self._spells * volatility / self.a_year**0.5

    def tilts(self):
        """Returns three correlated liquidity tilts, which each earn 10% a year."""
        shared = self.noise(0.1) + 0.1 / self.a_year
        return {name: shared + self.noise(0.05) for name, kind in TILTS.items() if kind == "liquidity"}

    def account(self, excess, invested=1.0, tilts=None):
        return Account(self, excess, np.broadcast_to(invested, self.periods), tilts or {})

    def timer(self, stakes):
        """Returns the account that holds these shares of the market, each from the period after it was chosen."""
        held = before(stakes)
        return self.account(held * self.market, held)


class Account(NamedTuple):
    world: World
    excess: np.ndarray  # its returns beyond the short rate
    invested: np.ndarray
    tilts: dict

    def edge(self):
        rate = RATE / self.world.a_year
        factors = factors_of(self.world.market + rate, rate, self.tilts)
        return edge_of(pd.Series(self.excess + rate * self.invested), pd.Series(self.invested), factors)


def is_called_skill(account):
    return p_value_of(account.edge().rounded().returns) < 0.05


def before(values):
    return np.append(0.0, values[:-1])


def skilled(world, sharpe, beta, tracking_error, wide=False):
    tilts = world.tilts() if wide else {}
    alpha = world.noise(tracking_error) + sharpe * tracking_error / world.a_year
    return world.account(beta * world.market + alpha + 0.3 * tilts.get("little traded", 0), tilts=tilts)


def tilted(world):
    tilts = world.tilts()
    return world.account(world.market + tilts["least traded"] + world.noise(0.03), tilts=tilts)


def trend_follower(world):
    return world.timer(lfilter([1], [1, -(0.98 ** (252 / world.a_year))], world.market) > 0)


def few_trades(world):
    held = world.generator.random(world.periods) < 6 / world.periods
    return world.account(held * (world.market + world.noise(0.3)), held * 1.0)


def averaging_down_in_a_pair(world):
    spread = world.noise(0.15)
    return world.account(before(-3 * spread.cumsum()).clip(-1, 1) * spread, 0.0)


def quitting_while_ahead(world):
    """It stops for good once its t-statistic passes 2, from a quarter of the span on."""
    gains = world.noise(0.1)
    is_ahead = (gains.cumsum() > 2 * np.sqrt((gains**2).cumsum())) & (np.arange(world.periods) > world.periods // 4)
    return world.account(gains * (1 - before(np.logical_or.accumulate(is_ahead))), 0.0)


def selling_insurance(world):
    """It earns a steady premium, and loses 5% about four times a year."""
    claims = world.generator.random(world.periods) < 4 / world.a_year
    return world.account(0.05 * (4 / world.a_year - claims) + world.noise(0.05))


def stale_marks(world):
    return world.account(lfilter([0.7], [1, -0.3], world.noise(0.1)))


NO_SKILL = {
    "picking stocks at random": lambda world: skilled(world, 0, 0.6, 0.1),
    "tracking the index": lambda world: skilled(world, 0, 1, 0.007),
    "a liquidity tilt": tilted,
    "timing at random": lambda world: world.timer(world.generator.random(world.periods) < 0.5),
    "following the trend": trend_follower,
    "a growing stake": lambda world: world.timer(np.linspace(0.1, 1, world.periods)),
    "averaging down": lambda world: world.timer((0.5 - world.market.cumsum()).clip(0, 1)),
    "averaging down in a pair": averaging_down_in_a_pair,
    "few trades": few_trades,
    "quitting while ahead": quitting_while_ahead,
    "selling insurance": selling_insurance,
    "stale marks": stale_marks,
}
