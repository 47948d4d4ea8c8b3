"""The indicators against TA-Lib and pandas, and in a trailing window against the whole span."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import talib

from paperdesk import Agent, InputError
from paperdesk import indicators as ta
from paperdesk.fetching.resample import coarser
from paperdesk.files.dataset import Dataset
from paperdesk.market.build import build_panel
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, parse_interval
from paperdesk.market.view import Cursor, MarketView
from paperdesk.replay import replay
from tests.markets import bars_of, panel_of, walks

SPLIT = 420


def ranged_bars(closes, times):
    bars = bars_of(closes, times=pd.DatetimeIndex(times.astype("M8[s]")))
    widths = np.random.default_rng(1).uniform(0, 0.3, (3, len(bars)))
    return bars.assign(high=bars["high"] + widths[0], low=bars["low"] - widths[1], volume=1e6 * (1 + widths[2]))


@cache
def daily():
    """A has a split, three dividends and a suspension, and B lists late."""
    times = calendar_of("us").labels(16_806, 17_800, DAY)[:640]  # from a Wednesday
    closes = walks(0, len(times))
    closes["A"][500:509], closes["B"][:330] = np.nan, np.nan
    bars = ranged_bars(closes, times)
    dates = times.astype("M8[s]")
    bars.loc[(bars["symbol"] == "A") & (bars["time"] >= dates[SPLIT]), ["open", "high", "low", "close"]] /= 2
    actions = {"date": dates[[100, 300, SPLIT, 503]], "dividend": [0.4, 0.3, 0, 0.2], "split": [1, 1, 2, 1]}
    return build_panel(Dataset(bars, actions=pd.DataFrame(actions).assign(symbol="A")), "us")


def view_at(panel, row, history=256):
    return MarketView(panel, history, Cursor(row, {}))


def known_at(row, column):
    """The bars up to a row, adjusted as of then, with gaps filled by the last close."""
    panel = daily()[: row + 1]
    scale = panel.bars["factor"][:, column] / panel.bars["factor"][-1, column]
    table = pd.DataFrame({name: panel.bars[name][:, column] * scale for name in ("open", "high", "low", "close")})
    table = table.apply(lambda prices: prices.fillna(pd.Series(panel.bars["mark"][:, column] * scale)))
    table["volume"] = np.nan_to_num(panel.bars["volume"][:, column]) / scale
    return table.set_index(panel.clock["time"].astype("M8[s]")).dropna()


# Each has the call, the same in TA-Lib or pandas, and how far the two may lie apart.
CASES = {
    "price": (lambda bars, **k: ta.price(bars, "open", 2, **k), lambda t: t.open.shift(2), 1e-9),
    "sma": (lambda bars, **k: ta.sma(bars, 20, **k), lambda t: talib.SMA(t.close, 20), 1e-9),
    "volume": (lambda bars, **k: ta.sma(bars, 9, of="volume", **k), lambda t: talib.SMA(t.volume, 9), 1e-6),
    "ema": (lambda bars, **k: ta.ema(bars, 10, **k), lambda t: talib.EMA(t.close, 10), 1e-9),
    "highest": (lambda bars, **k: ta.highest(bars, 30, **k), lambda t: talib.MAX(t.high, 30), 1e-9),
    "lowest": (lambda bars, **k: ta.lowest(bars, 30, **k), lambda t: talib.MIN(t.low, 30), 1e-9),
    "roc": (lambda bars, **k: ta.roc(bars, 5, **k), lambda t: talib.ROCP(t.close, 5), 1e-9),
    "volatility": (ta.volatility, lambda t: t.close.pct_change().rolling(20).std(), 1e-9),
    "bollinger": (ta.bollinger, lambda t: talib.BBANDS(t.close, 20), 1e-7),
    "stochastic": (ta.stochastic, lambda t: talib.STOCH(t.high, t.low, t.close, 14), 1e-7),
    "rsi": (ta.rsi, lambda t: talib.RSI(t.close), 1e-5),
    "atr": (ta.atr, lambda t: talib.ATR(t.high, t.low, t.close), 1e-7),
    "macd": (ta.macd, lambda t: talib.MACD(t.close), 1e-4),
    "adx": (ta.adx, lambda t: talib.ADX(t.high, t.low, t.close), 2e-2),
    "ema 50": (lambda bars: ta.ema(bars, 50), lambda t: talib.EMA(t.close, 50), 1e-3),
}
ROWS = [200, 301, SPLIT - 1, SPLIT, SPLIT + 3, 505, 512, 639]


@pytest.mark.parametrize("name", CASES)
def test_each_is_the_textbooks_on_the_prices_known_at_that_bar(name):
    ours, theirs, tolerance = CASES[name]
    values = np.array(ours(daily()))
    for row, column in [*((row, 0) for row in ROWS), (639, 1)]:
        expected = np.array(theirs(known_at(row, column)))[..., -1]
        assert values[..., row, column] == pytest.approx(expected, abs=tolerance), row
    assert np.isnan(values[..., :330, 1]).all()


WEEKLY = {name: lambda bars, name=name: CASES[name][0](bars, interval="1w") for name in list(CASES)[:10]}


@pytest.mark.parametrize("compute", [*(case[0] for case in CASES.values()), *WEEKLY.values()])
def test_a_trailing_window_and_the_view_have_the_bits_of_the_whole_span(compute):
    whole = np.array(compute(daily()))
    for row in [30, 335, *ROWS]:
        window = daily()[max(row - 255, 0) : row + 1]
        window = replace(window, bars=window.bars.copy(), history=256)
        window.bars["factor"] *= 0.7  # an account's factors begin with the account
        for bars in (window, view_at(daily(), row)):
            np.testing.assert_array_equal(np.array(compute(bars))[..., -1, :], whole[..., row, :])
    assert np.isfinite(whole[..., -1, :]).all()


@pytest.mark.parametrize(("interval", "rule"), [("1w", "W"), ("1mo", "ME")])
def test_weeks_and_months_are_those_of_pandas_once_they_have_closed(interval, rule):
    merging = {"open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum"}
    dates = pd.Series(daily().clock["time"].astype("M8[s]")).dt.to_period(rule[0])
    averages = ta.sma(daily(), 2, interval=interval)
    for row in [*range(50, 62), *range(SPLIT - 2, SPLIT + 5)]:  # Good Friday, a month's end and the split
        expected = known_at(row, 0).resample(rule).agg(merging)[1:]
        if dates[row] == dates[row + 1]:
            expected = expected[:-1]
        bars = ta.resample(view_at(daily(), row, 1_000), interval)
        np.testing.assert_allclose(np.array(bars[1:])[:, :, 0].T, expected)
        np.testing.assert_allclose(averages[row, 0], expected["close"].rolling(2).mean().iloc[-1])


@pytest.mark.parametrize(("market", "symbol"), [("us", "A"), ("cn", "600001.SH"), ("crypto", "BTC/USDT")])
@pytest.mark.parametrize("interval", ["1h", "1d"])
def test_hours_and_days_are_those_that_a_feed_builds(market, symbol, interval):
    calendar, seconds = calendar_of(market), parse_interval(interval)
    times = calendar.labels(18_226, 18_232, 300)  # with the half day after Thanksgiving
    kept = np.random.default_rng(0).random(len(times)) > 0.1
    kept[[0, -1]] = True
    fine = ranged_bars(walks(0, len(times), [symbol], 0.001), times)[kept]
    panel, expected = build_panel(Dataset(fine), market), coarser(fine, market, 300, seconds)
    bars = ta.resample(view_at(panel, len(panel) - 1, 5_000), interval)
    assert bars.time.tolist() == expected["time"].tolist()
    np.testing.assert_allclose(np.hstack(bars[1:]), expected[["open", "high", "low", "close", "volume"]])
    closes = calendar.closes(bars.time.view("i8"), seconds)
    closed = closes.searchsorted(calendar.closes(panel.clock["time"], 300), "right")
    highs = np.append(np.nan, expected["high"])[closed]
    np.testing.assert_array_equal(ta.price(panel, "high", interval=interval)[:, 0], highs)


def test_arrays_and_crossings():
    close = walks(0, 100)["A"]
    np.testing.assert_allclose(ta.ema(pd.Series(close), 10), talib.EMA(close, 10))
    np.testing.assert_allclose(ta.sma(ta.rsi(close), 3), talib.SMA(talib.RSI(close), 3))
    assert ta.crossed_above(np.array([np.nan, 3, 1, 2, 3, 4]), 2).tolist() == [0, 0, 0, 0, 1, 0]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda bars: ta.ema(bars, 200), r"ema\(200\) reads the last 891 bars.* is 256. Set history = 892"),
        (lambda bars: ta.sma(bars, 60, interval="1w"), "on 1w bars reads the last 305 bars"),
        (lambda bars: ta.sma(bars, 2.5), "whole numbers"),
        (lambda bars: ta.sma(bars, 5, of="colse"), "Did you mean 'close'"),
        (lambda bars: ta.sma(bars, 5, interval="1h"), "cannot be built from 1d bars"),
        (lambda bars: ta.sma(bars, 5, interval="2w"), "1w or 1mo"),
        (lambda bars: ta.atr(bars.close), "Give it the `panel`"),
        (lambda bars: ta.resample(bars.panel, "1w"), "indicators.price"),
    ],
)
def test_a_mistake_is_named(call, words):
    with pytest.raises(InputError, match=words):
        call(view_at(daily(), 600))


@pytest.mark.parametrize(
    ("feature", "words"),
    [
        (lambda close: close.ewm(span=50).mean(), "too short.* No look-ahead.* history = 512.*indicators.ema"),
        (lambda close: close.cumsum(), "too short.* where the data begins"),
        (lambda close: close.shift(-1), "reads the future"),
        (lambda close: close.ewm(span=50).mean() / close.mean(), "reads the future"),
    ],
)
def test_replay_tells_a_short_history_from_look_ahead(feature, words):
    class ByHand(Agent):
        def features(self, panel):
            return {"trend": feature(pd.DataFrame(panel.adjusted())).to_numpy()}

    with pytest.raises(InputError, match=words):
        replay(ByHand(), panel_of(walks(0, 1_500)))


def test_features_are_told_how_much_history_they_need():
    class Slow(Agent):
        def features(self, panel):
            return {"trend": ta.ema(panel, 200)}

    with pytest.raises(InputError, match="Set history = 892"):
        replay(Slow(), daily()[:100])
