"""Known answers for the spread, the impact, and the cost of borrowed money and shares."""

import numpy as np
import pandas as pd
import pytest

from paperdesk.broker.broker import Broker
from paperdesk.broker.enums import Event
from paperdesk.broker.terms import Terms
from paperdesk.market.venues import VENUES

from .desk import Desk, at
from .oracle import Listing

MINUTES = pd.date_range("2024-03-04 15:00", periods=12, freq="min")


def estimated(prices, when="2024-03-04", half_spread=0.001, market="us", **terms):
    """A desk whose one symbol has 2% of volatility and trades 1,000,000 a day, and that pays no fees."""
    desk = Desk(market, {"A": prices}, when, **terms)
    desk.panel.bars[["half_spread", "volatility", "daily_value"]] = half_spread, 0.02, 1e6
    free = {"sec_per_million": 0, "taf_per_share": 0}
    desk.broker = Broker(desk.panel, Terms(**{"cash": 10**7, "rates": free} | terms))
    desk.wait()
    return desk


def totals(desk, *names):
    return [desk.broker.accounts[name][0] for name in names]


class TestSlippage:
    def test_a_fill_pays_half_the_spread_and_the_root_of_its_size(self):
        desk = estimated([100] * 3)
        desk.order(2_500)  # a quarter of a day's value: 0.5 × 2% × 0.5 is 50 basis points
        assert desk.entries[["price", "spread", "impact"]].item() == pytest.approx((100.60, 250, 1_250))
        desk.order(-100)
        assert desk.entries[["price", "spread", "impact"]].item() == pytest.approx((99.80, 10, 10))
        assert totals(desk, "slippage", "spread", "impact") == pytest.approx([1_520, 260, 1_260])

    @pytest.mark.parametrize(("price", "paid"), [(2, 2.005), (0.5, 0.50005)])
    def test_half_the_spread_is_at_least_half_a_tick(self, price, paid):
        desk = estimated([price] * 2, half_spread=0, impact=0)
        desk.order(100)
        assert desk.entries["price"] == pytest.approx([paid])

    def test_slices_of_one_day_pay_what_the_whole_order_would(self):
        desk = estimated([100] * 12, MINUTES)
        for _ in range(10):
            desk.order(250)
        assert totals(desk, "impact") == pytest.approx([1_250])

    def test_a_small_sale_between_slices_does_not_start_the_impact_afresh(self):
        desk = estimated([100] * 12, MINUTES)
        for _ in range(5):
            desk.order(501)
            desk.order(-1)
        assert totals(desk, "impact") == pytest.approx([1_250], rel=0.005)

    def test_round_trips_and_later_days_start_afresh(self):
        in_one_day, in_four = estimated([100] * 12, MINUTES), estimated([100] * 5)
        for quantity in (2_500, -2_500, 2_500, -2_500):
            in_one_day.order(quantity)
            in_four.order(2_500)
        assert totals(in_one_day, "impact") == totals(in_four, "impact") == pytest.approx([5_000])

    def test_a_fixed_cost_replaces_both(self):
        desk = estimated([100] * 2, slippage=3)
        desk.order(2_500)
        assert totals(desk, "slippage", "spread", "impact") == pytest.approx([75, 0, 0])

    def test_the_multiplier_scales_both(self):
        desk = estimated([100] * 2, cost_multiplier=2)
        desk.order(2_500)
        assert totals(desk, "spread", "impact") == pytest.approx([500, 2_500])

    def test_data_without_volume_pays_no_impact(self):
        desk = Desk("us", {"A": [at(10, volume=None), at(11, volume=None)]}, slippage=None)
        desk.order(1_000)
        assert totals(desk, "spread", "impact") == pytest.approx([5, 0])


class TestFinancing:
    def test_a_margin_loan_costs_the_feds_rate_and_a_markup(self):
        # From 26 March to 1 April, 90,000 is borrowed at 5.5% + 1.5%, which is 17.50 a day.
        desk = Desk("us", {"A": [100] * 6}, "2024-03-25")
        desk.order(1_900)
        desk.wait(3)
        assert (desk.cash, desk.equity) == (-90_000, 100_000 - 3 * 17.5)
        desk.wait()
        assert (desk.posted(Event.INTEREST), desk.equity) == ([-105], 99_895)

    def test_short_proceeds_cannot_pay_for_purchases(self):
        rates = {"borrow": 0, "sec_per_million": 0, "taf_per_share": 0}
        desk = Desk("us", {"A": [100] * 3, "B": [100] * 3}, rates=rates)
        desk.order(1_360, -360)
        desk.wait()
        assert (desk.cash, desk.equity) == (0, 100_000 - 36_000 * 0.07 / 360)

    def test_a_symbols_own_borrow_fee_counts_in_equity_before_it_is_posted(self):
        listings = {"A": Listing(borrow_fee=0.36)}
        desk = Desk("us", {"A": [100] * 3, "B": [100] * 3}, listings=listings, rates={"borrow": 0.036})
        desk.order(-100, -100)
        before = desk.equity
        desk.wait()
        assert (desk.equity, desk.posted(Event.BORROW_FEE)) == (pytest.approx(before - 10 - 1), [])

    def test_the_feds_table_follows_the_effective_rate(self, real_data):
        series = pd.read_parquet(real_data / "us-sp500/series.parquet").query("series == 'US_FED_FUNDS'")
        effective = series.set_index(pd.to_datetime(series["date"]))["value"] / 100
        table = pd.Series(VENUES["us"].costs["short_rate"]).rename(index=pd.Timestamp)
        gaps = (table.reindex(effective.index, method="ffill") - effective).resample("QE").median()
        assert (
            np.abs(gaps.drop(pd.Timestamp("2008-12-31"))).max() < 0.002
        )  # in that quarter the Fed lost hold of the rate


@pytest.mark.parametrize(
    ("terms", "fee"),
    [({}, 2.6), ({"rates": {"taker": 0.0005}}, 0.5), ({"cost_multiplier": 2}, 5.2), ({"costs": "none"}, 0)],
)
def test_a_coin_pays_its_exchanges_fee_unless_the_user_sets_another(terms, fee):
    desk = Desk("crypto", {"A/USDT": [100] * 2}, listings={"A/USDT": Listing(taker_fee=0.0026)}, **terms)
    desk.order(10)
    assert desk.fee == fee


def test_the_trading_terms_give_the_spread_and_the_impact_of_a_fill():
    desk = estimated([100.0] * 3)
    terms = desk.broker.trading_terms(0)
    assert (terms.buying[0], terms.selling[0]) == pytest.approx((0.001, 0.001))
    assert terms.buying[0] + terms.impact[0] * 40_000**0.5 == pytest.approx(desk.broker.slippage(40_000)[0, 0])
