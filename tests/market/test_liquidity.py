"""The estimates of spread, volatility and traded value, and the bars that are no trade."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from paperdesk import Terms, load_panel
from paperdesk.broker.broker import Broker
from paperdesk.files.dataset import Dataset
from paperdesk.market.build import build_panel
from paperdesk.market.calendar import calendar_of
from paperdesk.market.liquidity import estimation_start
from paperdesk.market.times import DAY, MINUTE

ESTIMATES = ["half_spread", "volatility", "daily_value"]
FLAGS = ["stale", "stale_open", "one_price", "wild_open"]
PRICES = ["open", "high", "low", "close"]
FIRST_DAY = 16_440  # 2015-01-05


def traded(count, half_spread=0.0, volatility=0.02, market="us", interval=DAY, seed=0, value=1e9, price=50.0):
    """One symbol's bars, each from 20 trades at the bid or the ask. `volatility` and `value` are those of a bar."""
    generator = np.random.default_rng(seed)
    fair = price * np.exp(generator.normal(0, volatility / 20**0.5, count * 20).cumsum())
    prints = (fair * (1 + half_spread * generator.choice([-1, 1], len(fair)))).reshape(count, 20)
    days = 2 * count // len(calendar_of(market).labels(FIRST_DAY, FIRST_DAY, interval)) + 30
    times = calendar_of(market).labels(FIRST_DAY, FIRST_DAY + days, interval)[:count].astype("datetime64[s]")
    prices = {"open": prints[:, 0], "high": prints.max(axis=1), "low": prints.min(axis=1), "close": prints[:, -1]}
    symbol = "A/USDT" if market == "crypto" else "A"
    return pd.DataFrame({"symbol": symbol, "time": times, **prices, "volume": value / prints[:, -1]})


def with_copied_opens(bars):
    bars = bars.assign(open=bars["close"].shift().fillna(bars["open"]))
    return bars.assign(high=bars[["open", "close"]].max(axis=1), low=bars[["open", "close"]].min(axis=1))


def built(bars, market="us", interval=None, **tables):
    return build_panel(Dataset(bars, **tables), market, interval=interval)


def last(bars, field, market="us"):
    return float(built(bars, market).bars[field][-1, 0])


class TestEstimates:
    @pytest.mark.parametrize("seed", range(3))
    def test_a_planted_spread_is_found_in_minutes_and_in_days(self, seed):
        minutes = traded(3_000, 0.001, 0.001, interval=MINUTE, seed=seed)
        assert last(minutes, "half_spread") == pytest.approx(0.001, rel=0.15)
        assert last(traded(600, 0.01, 0.015, seed=seed), "half_spread") == pytest.approx(0.01, rel=0.2)

    def test_the_closes_show_the_spread_where_the_opens_only_copy_them(self):
        assert last(with_copied_opens(traded(600, 0.01, 0.015)), "half_spread") == pytest.approx(0.01, rel=0.25)

    def test_a_reversal_that_swings_on_is_not_taken_for_a_bounce(self):
        moves = lfilter([1], [1, 0.5], np.random.default_rng(0).normal(0, 0.01, 600))
        assert last(with_copied_opens(traded(600).assign(close=50 * np.exp(moves.cumsum()))), "half_spread") < 3e-4

    def test_a_liquid_stock_without_a_bounce_is_hardly_ever_given_one(self):
        spreads = np.array([built(traded(800, seed=seed)).bars["half_spread"][1:, 0] for seed in range(20)])
        assert (spreads > 5e-4).mean() < 0.01

    def test_one_absurd_print_does_not_hide_a_spread(self):
        bars = traded(1_500, 0.002, 0.002, "crypto", 30 * MINUTE)
        bars.loc[900, PRICES] *= 1_000
        assert last(bars, "half_spread", "crypto") == pytest.approx(0.002, rel=0.25)

    @pytest.mark.parametrize(("interval", "bars_a_day"), [(DAY, 1), (30 * MINUTE, 13), (MINUTE, 390)])
    def test_volatility_and_value_are_daily_at_any_interval(self, interval, bars_a_day):
        bars = traded(3_000, 0, 0.03 / bars_a_day**0.5, interval=interval, value=2e7 / bars_a_day)
        assert last(bars, "volatility") == pytest.approx(0.03, rel=0.2)
        assert last(bars, "daily_value") == pytest.approx(2e7, rel=0.05)  # a half day counts as a day

    def test_the_first_minutes_of_a_day_are_scaled_to_a_whole_day(self):
        assert last(traded(10, 0, 0.001, interval=MINUTE, value=1e5), "daily_value") == pytest.approx(390e5)

    def test_a_thousandth_of_the_traded_value_has_ten_times_the_spread(self):
        thin, liquid = (last(traded(200, value=value), "half_spread") for value in (1e5, 1e8))
        assert thin == pytest.approx(10 * liquid) == pytest.approx(2 * (0.02**2 / 1e5) ** (1 / 3), rel=0.2)

    def test_a_coins_tick_is_read_from_its_closes(self):
        bars = traded(100, 0, 0.05, "crypto", price=5e-7).round(dict.fromkeys(PRICES, 8))
        assert last(bars, "half_spread", "crypto") >= 0.5e-8 / bars["close"].iloc[-15:].max()

    def test_a_stated_spread_replaces_the_estimate(self):
        securities = pd.DataFrame({"symbol": ["A"], "half_spread_bps": [7.0]})
        assert built(traded(600, 0.01), securities=securities).bars["half_spread"] == pytest.approx(7e-4)

    def test_a_split_is_no_move(self):
        bars = traded(100)
        halved = bars.copy()
        halved.loc[90:, PRICES] /= 2
        halved.loc[90:, "volume"] *= 2
        actions = pd.DataFrame({"symbol": ["A"], "date": [bars["time"][90]], "split": [2.0]})
        for name in ESTIMATES:
            assert built(halved, actions=actions).bars[name][1:] == pytest.approx(built(bars).bars[name][1:])

    def test_a_symbol_back_from_a_long_silence_counts_as_thin(self):
        bars = traded(1_000)
        assert built(bars.drop(range(100, 999))).bars["daily_value"][-1, 0] == 1e6


def messy(market, interval, count, seed):
    """Bars with a bounce, gaps, stale prints and misprints, and without volume for odd seeds."""
    bars = traded(count, 0.004, 0.006, market, interval, seed).round(dict.fromkeys(PRICES, 2))
    draws = np.random.default_rng(seed).random(count)
    for row in np.flatnonzero(draws[1:] < 0.05) + 1:
        bars.loc[row, PRICES] = bars.loc[row - 1, "close"]
    bars.loc[draws > 0.99, ["open", "high"]] *= 1.4
    bars = bars.loc[(draws < 0.5) | (draws > 0.55)]
    return bars.drop(columns="volume") if seed % 2 else bars


KINDS = [("us", DAY, 1_400), ("crypto", 30 * MINUTE, 6_000), ("us", MINUTE, 8_000)]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("market", "interval", "count"), KINDS)
class TestPromises:
    def test_the_daemons_window_gives_the_bits_of_the_whole_history(self, market, interval, count, seed):
        bars = messy(market, interval, count, seed)
        whole = built(bars, market, interval)
        for row in np.linspace(0.8 * len(whole), len(whole) - 1, 5, dtype=int):
            start = estimation_start(whole.clock["time"][row], interval)
            assert start > whole.clock["time"][0]
            window = built(bars.loc[bars["time"] >= np.datetime64(start, "s")], market, interval)
            for name in (*ESTIMATES, *FLAGS, "open"):
                np.testing.assert_array_equal(window.bars[name][row - len(whole) :], whole.bars[name][row:])

    def test_no_estimate_reads_its_own_bar_or_a_later_one(self, market, interval, count, seed):
        bars = messy(market, interval, count, seed).reset_index(drop=True)
        whole = built(bars, market, interval)
        for row in (3, 31, 32, len(bars) // 2):
            other = bars.copy()
            other.iloc[row:, 2:] *= np.random.default_rng(row).uniform(0.5, 2, (len(bars) - row, 1))
            changed = built(other, market, interval)
            assert not np.array_equal(changed.bars["volatility"], whole.bars["volatility"])
            for name in ESTIMATES:
                np.testing.assert_array_equal(changed.bars[name][: row + 1], whole.bars[name][: row + 1])

    def test_no_estimate_depends_on_the_other_symbols(self, market, interval, count, seed):
        own, other = messy(market, interval, count, seed), messy(market, interval, count, seed + 2)
        alone = built(own, market, interval)
        beside = built(pd.concat([own, other.assign(symbol="B" + other["symbol"])]), market, interval)
        rows = beside.clock["time"].searchsorted(alone.clock["time"])
        for name in ESTIMATES:
            np.testing.assert_array_equal(beside.bars[name][rows, 0], alone.bars[name][:, 0])


class TestBarsThatAreNoTrade:
    def flagged(self, bars, flag="stale"):
        return np.flatnonzero(built(bars).bars[flag][:, 0]).tolist()

    def test_a_repeated_print_is_stale_only_without_volume(self):
        bars = traded(30)
        bars.loc[[20, 21], PRICES] = bars["close"][19]
        assert (self.flagged(bars.drop(columns="volume")), self.flagged(bars)) == ([20, 21], [])

    def test_a_forward_filled_row_is_stale_with_its_volume_too(self):
        bars = traded(30)
        bars.iloc[20, 2:] = bars.iloc[19, 2:]
        assert self.flagged(bars) == [20]

    def test_a_repeated_print_with_a_forward_filled_volume_is_stale(self):
        bars = traded(30)
        bars.loc[20, PRICES] = bars["close"][19]
        assert self.flagged(bars.assign(volume=1e6)) == []
        bars.loc[20, "volume"] = bars["volume"][19]
        assert self.flagged(bars) == [20]

    def test_a_price_that_has_never_moved_is_not_stale(self):
        assert not self.flagged(traded(30).drop(columns="volume").assign(**dict.fromkeys(PRICES, 10.0)))

    def test_a_dead_symbol_stays_stale_for_years(self):
        bars = traded(1_200).drop(columns="volume")
        bars.loc[30:, PRICES] = bars["close"][29]
        assert self.flagged(bars) == list(range(30, 1_200))

    def test_an_open_that_copies_a_stale_close_is_stale(self):
        bars = traded(30).drop(columns="volume")
        bars.loc[20, "close"] = bars["close"][19]
        assert self.flagged(with_copied_opens(bars), "stale_open") == [21]

    @pytest.mark.parametrize("factor", [0.01, 0.7, 1.3, 100])
    def test_a_wild_open_is_a_defect_and_its_close_stands(self, factor):
        bars = traded(60)
        bars.loc[50, "open"] *= factor
        panel = built(bars.assign(high=bars[PRICES].max(axis=1), low=bars[PRICES].min(axis=1)))
        assert panel.defects == ("A 2015-03-18: the open lies far from the closes before and after it",)
        assert np.isnan(panel.bars["open"][50, 0])
        assert panel.bars["mark"][50, 0] == bars["close"][50]

    def test_a_gap_that_holds_is_no_defect(self):
        bars = traded(60)
        bars.loc[50:, PRICES] *= 0.6
        assert not built(bars).defects


class TestRealData:
    def test_a_small_order_pays_about_the_quoted_half_spread(self, real_data):
        panel, quotes = load_panel(real_data / "quotes/us", "us"), pd.read_parquet(real_data / "quotes/us/bars.parquet")
        paid = 1e4 * np.where(panel.bars["open"] > 0, Broker(panel, Terms()).slippage(2_000), np.nan)
        paid, quoted = np.nanmean(paid, axis=0), quotes.groupby("symbol")["half_spread_bps"].mean()[list(panel.symbols)]
        assert ((paid >= 0.7 * quoted) & (paid <= np.maximum(2 * quoted, 2))).sum() >= 9

    @pytest.mark.parametrize(("name", "market", "limit"), [("us-sp500", "us", 6), ("cn-2006-2020", "cn", 12)])
    def test_the_median_half_spread_is_plausible(self, real_data, name, market, limit):
        panel = load_panel(real_data / name, market)
        paid = Broker(panel, Terms(impact=0)).slippage(1)[panel.bars["close"] > 0]
        assert 1 < 1e4 * np.median(paid) < limit
