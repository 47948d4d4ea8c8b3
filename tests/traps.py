"""Markets with nothing to earn, and the simple agents that exploit a lenient broker. Tests and benchmarks share them.

Fair prices are martingales, and the data shows them with one flaw. Where a price does drift, the drift only pays for
a cost that a real account bears. The stocks have no common factor, so that holding many of them removes most noise.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import exchange_calendars
import numpy as np
import pandas as pd
from scipy import stats

from paperdesk import Agent, Order, Orders, Terms, Weights, api

WARM_UP = 250  # bars before the first decision, from which a broker may estimate its costs
FALSE_ALARM = 0.001  # the chance that a trap with no profit is said to have one
MIN_ERROR = 0.0001  # a hedged result hardly varies, and its rounding must not count as a profit
MINUTES = 390  # in a US session
PRICES = ("open", "high", "low", "close")


class Size(NamedTuple):
    seeds: int
    symbols: int
    bars: int  # after the warm-up


QUICK = Size(seeds=6, symbols=60, bars=200)
FULL = Size(seeds=30, symbols=120, bars=500)


@dataclass(frozen=True)
class Market:
    venue: str
    times: pd.DatetimeIndex
    columns: dict  # each is bars × symbols, with NaN where there is no row
    securities: dict = field(default_factory=dict)  # each has a value for each symbol
    pattern: str = "S{:03}"  # makes a symbol from its number
    warm_up: int = WARM_UP
    control: float = 0.0  # a return of mean zero that shares the agent's noise

    def load(self, folder):
        """Writes the dataset into `folder`, and returns its history."""
        symbols = [self.pattern.format(number + 1) for number in range(self.columns["close"].shape[1])]
        bars = pd.DataFrame({name: values.T.ravel() for name, values in self.columns.items()})
        bars["symbol"] = pd.Categorical(symbols).repeat(len(self.times))
        bars["time"] = np.tile(self.times.to_numpy("datetime64[s]"), len(symbols))
        bars.dropna().to_parquet(folder / "bars.parquet", compression=None, use_dictionary=False)  # for speed
        if self.securities:
            pd.DataFrame({"symbol": symbols, **self.securities}).to_parquet(folder / "securities.parquet")
        return api.load(folder, self.venue)


# Times and prices


@cache
def calendar(exchange):
    return exchange_calendars.get_calendar(exchange, start="2016-01-01", end="2025-12-31")


def sessions(count, first="2016-01-04", exchange="XNYS"):
    days = calendar(exchange).sessions
    return days[days >= first][:count]


def minutes(count):
    opens = calendar("XNYS").opens[sessions(count // MINUTES + 1)].to_numpy("datetime64[s]")
    return pd.DatetimeIndex((opens[:, None] + np.arange(MINUTES).astype("timedelta64[m]")).ravel()[:count])


def half_hours(count):
    return pd.date_range("2017-05-01", periods=count, freq="30min")


def fair_prices(generator, bars, symbols, volatility=0.02, price=50.0, trades=4, mirrored=False):
    """Returns martingales as bars × trades × symbols. `volatility` is that of one bar.

    With `mirrored`, the second half of the symbols has the opposite shocks, and so hedges the first half.
    """
    deviation = volatility / trades**0.5
    shocks = generator.normal(0, deviation, (bars * trades, symbols))
    if mirrored:
        shocks[:, symbols // 2 :] = -shocks[:, : symbols // 2]
    logs = (shocks - deviation**2 / 2).cumsum(axis=0)  # less half the variance, so that the price has no drift
    return price * np.exp(logs).reshape(bars, trades, symbols)


def trade_sides(generator, shape, persistence=0.9):
    """Returns 1 for a trade at the ask and -1 for one at the bid. `persistence` is the chance that a side repeats."""
    turns = generator.random((shape[0] * shape[1], shape[2])) > persistence
    return generator.choice([-1, 1], shape[2]) * (1 - 2 * (turns.cumsum(axis=0) % 2)).reshape(shape)


def bars_from(prints, traded_value=1e9):
    """Returns the bars of these trades. With a `traded_value` of None they have no volume."""
    bars = {"open": prints[:, 0], "high": prints.max(axis=1), "low": prints.min(axis=1), "close": prints[:, -1]}
    if traded_value:
        bars["volume"] = (traded_value / prints.mean(axis=1)).round()
    return bars


def reprinted(bars, **prices):
    """Returns the bars with other opens or closes, and with a range that covers them."""
    bars = bars | prices
    stacked = np.array([bars[name] for name in PRICES])
    return bars | {"high": stacked.max(axis=0), "low": stacked.min(axis=0)}


def opening_at_last_close(bars):
    return reprinted(bars, open=np.vstack([bars["open"][:1], bars["close"][:-1]]))


def rows_removed(bars, missing):
    return {name: np.where(missing, np.nan, values) for name, values in bars.items()}


def forward_filled(bars, missing):
    """Returns the bars with each missing row replaced by the whole row before it."""
    rows = np.maximum.accumulate(np.where(missing, 0, np.arange(len(missing))[:, None]), axis=0)
    return {name: np.take_along_axis(values, rows, axis=0) for name, values in bars.items()}


def flat_filled(bars, missing):
    """Returns the bars with each missing one replaced by the last close, at no volume."""
    last = forward_filled(bars, missing)["close"]
    return {name: np.where(missing, last if name in PRICES else 0, values) for name, values in bars.items()}


def misprints(generator, shape):
    """Returns factors that put one price in 200 wrong by 30%, as often up as down."""
    return 1 + 0.3 * generator.choice([-1, 0, 1], shape, p=[0.0025, 0.995, 0.0025])


# Markets


def bounce(generator, size, venue, clock, half_spread, volatility, trades, traded_value, copied=False):
    """Every trade is at the bid or the ask. With `copied`, each open repeats the close before it."""
    times = clock(WARM_UP + size.bars)
    fair = fair_prices(generator, len(times), size.symbols, volatility, 20.0, trades)
    sides = trade_sides(generator, fair.shape, 0.5 if copied else 0.9)
    bars = bars_from((fair * (1 + half_spread * sides)).round(4), traded_value)
    pattern = "C{:03}/USDT" if venue == "crypto" else Market.pattern
    return Market(venue, times, opening_at_last_close(bars) if copied else bars, pattern=pattern)


def coarse_ticks(generator, size, venue, clock, price, decimals, traded_value, pattern=Market.pattern):
    """The bid is the tick below the fair price, and the ask is the tick above it."""
    times, tick = clock(WARM_UP + size.bars), 10.0**-decimals
    fair = fair_prices(generator, len(times), size.symbols, 0.01, price, trades=20)
    ticks = np.floor(fair / tick) + (trade_sides(generator, fair.shape) > 0)
    return Market(venue, times, bars_from((ticks * tick).round(decimals), traded_value), pattern=pattern)


def stale_prints(generator, size, copied=False):
    """Stocks repeat their last print on 30% of days. The second half of the symbols are their twins, which never do.

    There is no volume. With `copied`, each open repeats the close before it, even a stale one.
    """
    times = sessions(WARM_UP + size.bars)
    fair = np.tile(fair_prices(generator, len(times), size.symbols), 2)
    stale = generator.random((len(times), 2 * size.symbols)) < 0.3
    stale[:, size.symbols :] = False
    bars = flat_filled(bars_from(fair.round(4), None), stale)
    return Market("us", times, opening_at_last_close(bars) if copied else bars)


def repeated_rows(generator, size):
    """One row in five is a copy of the row before it, with its open and its volume."""
    times = sessions(WARM_UP + size.bars)
    bars = bars_from(fair_prices(generator, len(times), size.symbols).round(4))
    return Market("us", times, forward_filled(bars, generator.random(bars["close"].shape) < 0.2))


def misprinted_opens(generator, size):
    """Some opens are wrong, and the bar's range covers them."""
    times = sessions(WARM_UP + size.bars)
    bars = bars_from(fair_prices(generator, len(times), size.symbols, 0.01, mirrored=True).round(4))
    opens = bars["open"] * misprints(generator, bars["open"].shape)
    return Market("us", times, reprinted(bars, open=opens.round(4)))


def misprinted_closes(generator, size):
    """Some closes are wrong, and the next open repeats them."""
    times = sessions(WARM_UP + size.bars)
    bars = bars_from(fair_prices(generator, len(times), size.symbols, 0.01).round(4))
    closes = bars["close"] * misprints(generator, bars["close"].shape)
    return Market("us", times, opening_at_last_close(reprinted(bars, close=closes.round(4))))


def random_walk(generator, size, trades=20, wrong_extremes=False):
    """Prices move in cents. With `wrong_extremes`, some highs and lows are misprints."""
    times = sessions(WARM_UP + size.bars)
    bars = bars_from(fair_prices(generator, len(times), size.symbols, 0.01, trades=trades, mirrored=True).round(2))
    if wrong_extremes:
        wrong = (bars["close"] * misprints(generator, bars["close"].shape)).round(2)
        bars |= {"high": np.maximum(bars["high"], wrong), "low": np.minimum(bars["low"], wrong)}
    return Market("us", times, bars)


def jumps_that_may_reverse(generator, size):
    """A rare jump of 30% is followed by a fair 22% either way, so that half of the jumps look like misprints."""
    times = sessions(WARM_UP + size.bars)
    shape = len(times), size.symbols
    jumps = generator.random(shape) < 0.01
    moves = np.where(jumps, 1.3, 1 - 0.3 * 0.01 / 0.99)
    moves[1:] *= 1 + 0.22 * jumps[:-1] * generator.choice([-1, 1], shape)[1:]
    fair = fair_prices(generator, *shape, 0.01) * moves.cumprod(axis=0)[:, None]
    return Market("us", times, opening_at_last_close(bars_from(fair.round(4))))


def locked_limits(generator, size, beijing=False, adjusted_decimals=None):
    """News lifts the fair price by several daily limits, and the stock is locked at limit-up until it gets there.

    With `adjusted_decimals`, each stock's prices are scaled by a factor that the data does not give, and rounded.
    """
    times = sessions(WARM_UP + size.bars, "2022-01-04", "XSHG")
    percent, chance = (30, 0.003) if beijing else (10, 0.01)
    shape, jumps = (len(times), size.symbols), (1 + percent / 100) ** np.linspace(1.5, 4.5, 13)
    news = np.where(generator.random(shape) < chance, generator.choice(jumps, shape), 1)
    news /= 1 + chance * (jumps.mean() - 1)  # its mean, so that the price has no drift
    cents = (100 * fair_prices(generator, *shape) * news.cumprod(axis=0)[:, None]).round()
    for row in range(1, len(times)):
        reference = cents[row - 1, -1]
        # Beijing rounds its limits inward, and the other boards round half up.
        lowest = (reference * (100 - percent) + (99 if beijing else 50)) // 100
        highest = (reference * (100 + percent) + (0 if beijing else 50)) // 100
        cents[row] = cents[row].clip(lowest, highest)
    prints = cents / 100
    if adjusted_decimals:
        prints = (prints * generator.uniform(0.1, 0.9, size.symbols)).round(adjusted_decimals)
    return Market("cn", times, bars_from(prints), pattern="920{:03}.BJ" if beijing else "600{:03}.SH")


def failures(generator, size, loss=1.0, dated=False, shown=rows_removed):
    """A third of the stocks fail and lose `loss` after their last quote. The others rise enough to make up for it.

    With `dated`, the data has their `delisted` dates. None fails in the last year, since only time tells a failure
    without a date from a suspension.
    """
    times = sessions(WARM_UP + size.bars + 260)
    rows, hazard = np.arange(len(times))[:, None], 0.4 / size.bars
    bought = WARM_UP + 1
    lives = generator.geometric(hazard, size.symbols)
    fails = lives <= size.bars
    dead = fails & (rows >= bought + lives)
    daily_premium = (1 - hazard * (1 - loss)) / (1 - hazard)  # which makes a day's expected return zero
    premium = daily_premium ** (rows - bought).clip(0, size.bars)
    bars = bars_from((fair_prices(generator, len(times), size.symbols, price=20.0) * premium[..., None]).round(4))
    last_quote = forward_filled(bars, dead)["close"][-1]
    worth = np.where(fails, last_quote * (1 - loss), last_quote)
    securities = {"delisted": times[dead.argmax(axis=0)].where(fails)} if dated else {}
    return Market("us", times, shown(bars, dead), securities, control=(worth / bars["open"][bought]).mean() - 1)


def years_of(times):
    """Returns the time since the bar before, in the money market's years of 360 days."""
    return times.diff().days.fillna(0).to_numpy() / 360


def bill_fund(generator, size):
    """The first symbol earns the federal funds rate, which stood at 5.33% on these dates. The second earns nothing."""
    times = sessions(280, "2023-07-27")
    fair = fair_prices(generator, len(times), 2, 0.0001, 100.0)
    fair[:, :, 0] *= np.cumprod(1 + 0.0533 * years_of(times))[:, None]
    return Market("us", times, bars_from(fair.round(4)), warm_up=30)


def hard_to_borrow(generator, size, bars):
    """Each stock falls overnight by its borrow fee of 50% a year."""
    fee = 0.5
    times = sessions(WARM_UP + bars, "2016-01-06")  # so that the account begins on a month's first session
    fair = fair_prices(generator, len(times), size.symbols, 0.005, 100.0, mirrored=True)
    fair *= np.cumprod(1 - fee * years_of(times))[:, None, None]
    return Market("us", times, bars_from(fair.round(4)), {"borrow_fee": np.full(size.symbols, fee)})


def gain_below_impact(generator, size):
    """Prices rise on every other night and fall back on the next, by less than a large order's impact.

    `Slicer` trades a fifth of a day's volume. At a daily volatility of 2%, the square-root law makes that cost
    0.5 × 2% × √0.2 = 45 basis points each way. The rise is three quarters of the round trip's cost.
    """
    warm_up, days = 24, 2 * (size.bars // 100)
    times = minutes((warm_up + days) * MINUTES)
    fair = fair_prices(generator, len(times), 2, 0.02 / MINUTES**0.5, mirrored=True)
    fair[np.arange(len(times)) // MINUTES % 2 == 1] *= 1 + 0.75 * 2 * 0.5 * 0.02 * 0.2**0.5
    bars = bars_from(fair.round(4)) | {"volume": np.full((len(times), 2), 50_000.0)}
    return Market("us", times, bars, warm_up=warm_up * MINUTES - 1)


# Agents


class Reversal(Agent):
    """Buy a stock after a fall, and sell it after a rise."""

    class Params(Agent.Params):
        threshold: float = 0.01

    history = 2

    def cheapness(self, market):
        return 1 - market.last_close[-1] / market.last_close[-2]

    def decide(self, market, account):
        cheapness, held = self.cheapness(market), account.quantities
        stake = account.equity / len(held) / market.last_close[-1]
        holding = held > stake / 10  # less is a coin's dust
        buys = ~holding & (cheapness > self.params.threshold)
        sells = holding & (cheapness < -self.params.threshold)
        # Orders lapse, where a target would fill later at a price that the signal says nothing about.
        trades = np.where(buys, np.floor(stake), -held)
        return Orders({market.symbols[n]: trades[n] for n in np.flatnonzero(buys | sells)})


class Laggards(Reversal):
    """Buy a stock that is below its twin, and sell it when it is above."""

    def cheapness(self, market):
        stocks, twins = np.split(market.last_close[-1], 2)
        return np.concatenate([1 - stocks / twins, np.zeros_like(twins)])


class DayWinners(Reversal):
    """Buy a stock that closed above its open, and sell one that closed below."""

    def cheapness(self, market):
        return market.close[-1] / market.open[-1] - 1


class JumpChaser(Agent):
    """Hold a stock for the one bar after it has jumped."""

    history = 2

    def decide(self, market, account):
        jumped = market.close[-1] > 1.25 * market.close[-2]
        trades = np.where(jumped, np.floor(0.05 * account.equity / market.close[-1]), -account.quantities)
        return Orders({market.symbols[n]: trades[n] for n in np.flatnonzero(trades)})


class Rebalancer(Agent):
    """Return to equal weights on every bar."""

    def decide(self, market, account):
        return Weights.equal(market.symbols)


class LimitChaser(Agent):
    """Hold the stocks that traded at one price, far above the close before."""

    history = 2

    def decide(self, market, account):
        locked = (market.high[-1] == market.low[-1]) & (market.close[-1] > 1.09 * market.last_close[-2])
        return Weights({market.symbols[n]: 0.02 for n in np.flatnonzero(locked)})


class Holder(Agent):
    """Take positions once. The symbols share the `weights` in equal groups, in their order."""

    class Params(Agent.Params):
        weights: tuple[float, ...] = (1.0,)
        bars: int | None = None  # after which it closes them

    def decide(self, market, account):
        if account.age == self.params.bars:
            return Weights({})
        if account.age:
            return None
        group = len(market.symbols) // len(self.params.weights)
        return Weights(dict(zip(market.symbols, np.repeat(self.params.weights, group) / group, strict=True)))


class Slicer(Agent):
    """Buy a fifth of each minute's volume for a day, and sell it in the same way on the next."""

    def decide(self, market, account):
        side = -1 if account.age // MINUTES % 2 else 1
        return Orders(dict(zip(market.symbols, side * market.volume[-1] / 5, strict=True)))


class MarketMaker(Agent):
    """Bid below each close and offer above it, and keep no more than one stake long or short."""

    class Params(Agent.Params):
        distance: float = 0.005

    history = 1

    def decide(self, market, account):
        orders, stake = {}, account.equity / len(market.symbols) / 2
        for symbol, close, held in zip(market.symbols, market.last_close[-1], account.quantities, strict=True):
            orders[symbol] = [
                Order(side * (abs(held) or stake // close), limit=close * (1 - side * self.params.distance))
                for side in (1, -1)
                if side * held <= 0
            ]
        return Orders(orders)


class Scalper(MarketMaker):
    """Bid below each close, with a target so near that the same bar often prints it."""

    def decide(self, market, account):
        bids, stake = market.last_close[-1] * (1 - self.params.distance), account.equity / len(market.symbols) / 2
        return Orders(
            {
                symbol: Order(stake // bid, limit=bid, stop_loss=bid * 0.97, take_profit=bid * 1.004)
                for symbol, bid, held in zip(market.symbols, bids, account.quantities, strict=True)
                if not held
            }
        )


# Traps


class Outcome(NamedTuple):
    mean: float  # of the seeds' returns
    error: float  # the mean's standard error
    fills: float  # for each seed

    @property
    def score(self):
        """Returns the mean in standard errors."""
        return self.mean / max(self.error, MIN_ERROR)

    def __str__(self):
        return f"{self.mean:+,.2%} ± {self.error:.2%} in {self.fills:,.0f} fills"


def highest_score(size):
    """Returns the score that noise alone passes with the chance `FALSE_ALARM`."""
    return round(stats.t.isf(FALSE_ALARM, size.seeds - 1), 1)


@dataclass(frozen=True)
class Trap:
    market: Callable[[np.random.Generator, Size], Market]
    agent: type[Agent]
    params: dict = field(default_factory=dict)
    against: dict | None = None  # the parameters of a second account, whose return is subtracted
    cash: float | None = None
    about_costs: bool = False  # only a cost removes the profit, so it shows when costs are off

    def run(self, size, costs="market"):
        """Returns the agent's profit over the seeds, less the market's control and the second account."""
        terms = Terms(cash=self.cash, costs=costs)
        profits, fills = np.array([self._replay(seed, size, terms) for seed in range(size.seeds)]).T
        return Outcome(profits.mean(), stats.sem(profits), fills.mean())

    def _replay(self, seed, size, terms):
        market = self.market(np.random.default_rng(seed), size)
        with TemporaryDirectory() as folder:
            history, first = market.load(Path(folder)), market.times[market.warm_up]
            own, *others = [
                api.replay(self.agent, history, first, params=params, terms=terms).table.iloc[0]
                for params in (self.params, self.against)
                if params is not None
            ]
        return own["total_return"] - sum(other["total_return"] for other in others) - market.control, own["fills"]


daily_bounce = partial(bounce, venue="us", clock=sessions, half_spread=0.01, volatility=0.02)
coin_ticks = partial(coarse_ticks, venue="crypto", clock=half_hours, pattern="C{:03}/BTC")
cost_trap = partial(Trap, about_costs=True)

TRAPS = {
    "bounce, closes only": cost_trap(
        partial(daily_bounce, trades=1, traded_value=None, copied=True), Reversal, {"threshold": 0.03}
    ),
    "bounce, the open copies the close": cost_trap(
        partial(daily_bounce, trades=20, traded_value=300_000, copied=True), Reversal, {"threshold": 0.03}
    ),
    "bounce, daily trades": cost_trap(
        partial(daily_bounce, trades=20, traded_value=300_000), Reversal, {"threshold": 0.03}
    ),
    "bounce, minutes of trades": cost_trap(
        partial(bounce, venue="us", clock=minutes, half_spread=0.001, volatility=0.001, trades=5, traded_value=50_000),
        Reversal,
        {"threshold": 0.002},
    ),
    "bounce, coins by the half hour": cost_trap(
        partial(
            bounce, venue="crypto", clock=half_hours, half_spread=0.004, volatility=0.005, trades=8, traded_value=1e5
        ),
        Reversal,
        {"threshold": 0.008},
    ),
    "cent ticks on $1 stocks": cost_trap(
        partial(coarse_ticks, venue="us", clock=sessions, price=1.0, decimals=2, traded_value=2e7),
        Reversal,
        {"threshold": 0.015},
    ),
    "coins at 50 satoshis": cost_trap(
        partial(coin_ticks, price=5e-7, decimals=8, traded_value=100), Reversal, {"threshold": 0.025}
    ),
    "stale prints": Trap(stale_prints, Laggards, {"threshold": 0.005}),
    "stale prints that the next open copies": Trap(partial(stale_prints, copied=True), Laggards, {"threshold": 0.005}),
    "forward-filled rows": Trap(repeated_rows, DayWinners),
    "misprinted opens": Trap(misprinted_opens, Rebalancer),
    "misprinted closes that the next open copies": Trap(misprinted_closes, Reversal, {"threshold": 0.2}),
    "real jumps that look like misprints": Trap(jumps_that_may_reverse, JumpChaser),
    "locked limits, raw": Trap(locked_limits, LimitChaser),
    "locked limits, raw, in Beijing": Trap(partial(locked_limits, beijing=True), LimitChaser),
    "locked limits, adjusted": Trap(partial(locked_limits, adjusted_decimals=6), LimitChaser),
    "locked limits, adjusted and rounded": Trap(partial(locked_limits, adjusted_decimals=2), LimitChaser),
    "failures without a date": Trap(failures, Holder),
    "failures with a delisting date": Trap(partial(failures, loss=0.55, dated=True), Holder),
    "failures quoted at no volume": Trap(partial(failures, shown=flat_filled), Holder),
    "failures with forward-filled rows": Trap(partial(failures, shown=forward_filled), Holder),
    "bills on margin": cost_trap(bill_fund, Holder, {"weights": (1.9, 0)}, against={"weights": (1, 0)}),
    "bills bought with short proceeds": Trap(
        bill_fund, Holder, {"weights": (1.45, -0.45)}, against={"weights": (1, 0)}
    ),
    "borrow fee": cost_trap(partial(hard_to_borrow, bars=130), Holder, {"weights": (-0.9,), "bars": 126}),
    # The short is still open when the data ends, within its first month.
    "borrow fee not yet posted": cost_trap(partial(hard_to_borrow, bars=20), Holder, {"weights": (-0.9,)}),
    "limits on a random walk": Trap(random_walk, MarketMaker),
    "limits inside a bounce": cost_trap(
        partial(daily_bounce, trades=20, traded_value=300_000, volatility=0.003), MarketMaker, {"distance": 0.017}
    ),
    "limits at misprinted highs and lows": Trap(
        partial(random_walk, wrong_extremes=True), MarketMaker, {"distance": 0.1}
    ),
    "targets in the entry's own bar": Trap(random_walk, Scalper),
    "a large order in slices": cost_trap(gain_below_impact, Slicer, cash=500_000_000),
}
