"""A known answer for each of the broker's rules."""

from datetime import date
from math import inf, nan

import numpy as np
import pandas as pd
import pytest

from paperdesk.broker.broker import Broker
from paperdesk.broker.dtypes import MAX_TAX_LOTS
from paperdesk.broker.enums import Event, Reason, Request, RequestKind
from paperdesk.broker.terms import Risk, Terms
from paperdesk.errors import InputError

from .desk import Desk, at, moving
from .oracle import Action, Bar, Listing

MAIN, SHENZHEN, CHINEXT, STAR, BEIJING = "600000.SH", "000001.SZ", "300001.SZ", "688001.SH", "830001.BJ"
COIN = "A/USDT"
LOCKED = [(0, "price limit")]
WEDNESDAY = date(2024, 3, 6)  # the third bar of a desk


def minutes(day, count):
    return [f"{day} 15:{minute:02}" for minute in range(count)]


class TestPriceLimits:
    @pytest.mark.parametrize(
        ("symbol", "day", "is_st", "limit"),
        [
            (MAIN, "2024-03-04", False, 1.0),
            (MAIN, "2026-07-03", True, 0.5),
            (MAIN, "2026-07-06", True, 1.0),
            (CHINEXT, "2020-08-21", False, 1.0),
            (CHINEXT, "2020-08-21", True, 0.5),
            (CHINEXT, "2020-08-24", False, 2.0),
            (CHINEXT, "2020-08-24", True, 2.0),
            (STAR, "2019-08-05", False, 2.0),
            ("689009.SH", "2024-03-04", True, 2.0),
            (BEIJING, "2024-03-04", False, 3.0),
            (BEIJING, "2024-03-04", True, 3.0),
        ],
    )
    def test_by_board_and_date(self, symbol, day, is_st, limit):
        def trade(price, quantity):
            prices = {symbol: [10, 10, at(round(price, 2), is_st=is_st)]}
            desk = Desk("cn", prices, pd.bdate_range(end=day, periods=3))
            desk.order(200)
            return desk.order(quantity)

        assert trade(10 + limit, 200) == trade(10 - limit, -200) == LOCKED
        assert trade(10 + limit - 0.01, 200) == trade(10 - limit, 200) == [(200, "")]
        assert trade(10 - limit + 0.01, -200) == trade(10 + limit, -200) == [(-200, "")]

    @pytest.mark.parametrize(
        ("symbol", "listed", "limit", "free_sessions"),
        [
            (STAR, date(2019, 7, 22), 12, 5),
            (CHINEXT, date(2020, 8, 24), 12, 5),
            (CHINEXT, date(2020, 8, 3), 11, 1),
            (MAIN, date(2023, 4, 10), 11, 5),
            (MAIN, date(2023, 3, 6), 11, 1),
            (BEIJING, date(2021, 11, 15), 13, 1),
        ],
    )
    def test_a_new_listing_has_its_usual_limit_only_after_its_first_sessions(
        self, symbol, listed, limit, free_sessions
    ):
        prices = {SHENZHEN: [10] * 8, symbol: [None] + [moving(limit, 10, pre_close=10)] * 7}
        desk = Desk("cn", prices, listed - pd.offsets.BDay(), listings={symbol: Listing(listed)})
        fills = [desk.order(None, 200) for _ in range(7)]
        assert fills == [[(200, "")]] * free_sessions + [LOCKED] * (7 - free_sessions)

    @pytest.mark.parametrize(("listed", "outcome"), [(date(2014, 1, 17), LOCKED), (date(2012, 3, 6), [(100, "")])])
    def test_a_first_day_was_capped_at_44_percent_from_2014(self, listed, outcome):
        prices = {SHENZHEN: [10, 10], MAIN: [None, at(14.40, pre_close=10)]}
        desk = Desk("cn", prices, listed - pd.offsets.BDay(), listings={MAIN: Listing(listed)})
        assert desk.order(None, 100) == outcome

    @pytest.mark.parametrize(
        ("bar", "locked"),
        [
            (at(10.50), True),
            (at(10.50, is_st=False), False),
            (moving(10.50, 10.40), False),
            (moving(11, 10.80), True),
            (moving(11, 11.50), False),
            (moving(10.30, 11), False),
            (at(10.30, limit_up=10.30, limit_down=9.70), True),
            (at(11, limit_up=12, limit_down=8), False),
            (at(9.90, pre_close=9), True),
        ],
    )
    def test_what_the_bar_itself_tells(self, bar, locked):
        assert Desk("cn", {MAIN: [10, bar]}).order(100) == (LOCKED if locked else [(100, "")])


class TestRequests:
    def test_an_order_lapses_and_a_target_waits_with_one_refusal(self):
        desk = Desk("us", {"A": [10, None, 10, None, None, 10], "B": [10] * 6})
        assert (desk.order(100), desk.wait()) == ([(0, "suspension")], [])
        assert (desk.target(100), desk.wait(), desk.wait()) == ([(0, "suspension")], [], [(100, "")])

    @pytest.mark.parametrize(("terms", "slices"), [({}, [250, 250, 100]), ({"volume_cap": 0.5}, [500, 100])])
    def test_the_volume_cap_slices_a_target(self, terms, slices):
        desk = Desk("us", {"A": [at(10, volume=1_000)] * 5}, **terms)
        assert desk.target(600) + desk.wait(3) == [(size, "volume") for size in slices[:-1]] + [(100, "")]

    def test_data_without_volume_has_no_cap(self):
        assert Desk("us", {"A": [at(1, volume=None)] * 2}).order(150_000) == [(150_000, "")]

    @pytest.mark.parametrize("open_", [7, 10, 13])
    def test_a_weight_is_sized_at_the_close_before_whatever_the_open(self, open_):
        assert Desk("us", {"A": [10, open_]}, risk=Risk(position_cap=0.5)).weigh(0.5) == [(5_000, "")]

    @pytest.mark.parametrize(
        ("volume", "quantity", "outcome"),
        [
            (10**6, 100, (0, "misprint")),
            (10**6, -100, (0, "misprint")),
            (10**7, 100, (100, "")),
            (10**7, -100, (0, "misprint")),
        ],
    )
    def test_a_wild_open_on_heavy_volume_refuses_only_the_side_that_it_favours(self, volume, quantity, outcome):
        desk = Desk("us", {"A": [at(10, volume=10**6), moving(13, 10, volume=volume)]})
        assert desk.order(quantity) == [outcome]

    def test_a_high_open_cuts_all_purchases_alike_and_only_once(self):
        desk = Desk("us", {"A": [10, 12.5, 20], "B": [20, 25, 10]})
        assert desk.weigh(0.5, 0.5, unlevered=True, together=True) == [(4_000, "cash"), (2_000, "cash")]
        assert desk.wait() == []

    def test_a_purchase_that_waits_for_a_sale_goes_on_once_that_fills(self):
        desk = Desk("us", {"A": [10, 10, None, 10], "B": [10] * 4}, costs="none")
        desk.order(6_000)
        assert desk.weigh(0, 1, unlevered=True) == [(0, "suspension"), (4_000, "cash")]
        assert desk.wait() == [(-6_000, ""), (6_000, "")]

    def test_a_suspended_holding_sizes_other_weights_by_its_last_close(self):
        desk = Desk("us", {"A": [10, 10, at(90, volume=0)], "B": [10] * 3})
        desk.order(1_000)
        assert desk.weigh(None, 0.5) == [(5_000, "")]

    def test_sale_proceeds_buy_another_stock_at_the_same_open(self):
        desk = Desk("cn", {SHENZHEN: [10] * 3, MAIN: [10] * 3}, cash=10_100)
        assert desk.order(None, 2_000) == [(1_000, "cash")]
        assert (desk.order(1_000, -1_000), desk.cash) == ([(-1_000, ""), (1_000, "")], 79.70)

    @pytest.mark.parametrize(("cash", "bought"), [(10_005.10, 1_000), (10_005.09, 900)])
    def test_cash_must_cover_the_fees_too(self, cash, bought):
        assert Desk("cn", {MAIN: [10, 10]}, cash=cash).order(1_000)[0][0] == bought

    def test_unlevered_weights_do_not_borrow_against_a_sale_that_failed(self):
        desk = Desk("us", {"A": [10, 10, None], "B": [10] * 3}, cash=1_000)
        desk.order(60)
        assert desk.weigh(0, 1, unlevered=True) == [(0, "suspension"), (40, "cash")]

    @pytest.mark.parametrize(("market", "symbol"), [("cn", MAIN), ("crypto", COIN)])
    def test_no_more_is_sold_than_is_held(self, market, symbol):
        desk = Desk(market, {symbol: [10] * 4}, costs="none")
        desk.order(100)
        assert (desk.target(-300), desk.wait()) == ([(-100, "no shorting")], [])

    def test_an_order_has_eight_decimals(self):
        assert Desk("crypto", {COIN: [100, 100]}).order(0.1 + 0.2) == [(0.3, "")]

    @pytest.mark.parametrize(("market", "symbol"), [("cn", MAIN), ("us", "A"), ("crypto", COIN)])
    @pytest.mark.parametrize("amount", [nan, inf, -inf, 1e300])
    @pytest.mark.parametrize("ask", [Desk.order, Desk.target, Desk.weigh])
    def test_an_absurd_amount_cannot_spoil_the_books(self, market, symbol, amount, ask):
        desk = Desk(market, {symbol: [at(10, volume=None)] * 3}, costs="none")
        desk.order(100)
        ask(desk, amount)
        assert desk.equity == 100_000
        assert abs(desk.held[0]) <= 20_000

    @pytest.mark.parametrize(
        "bar",
        [at(nan), at(0), at(-1), at(inf), Bar(12, 12, 12, nan), Bar(nan, 12, 12, 12), Bar(12, 13, 11, 14)],
    )
    def test_a_defective_bar_neither_fills_nor_marks(self, bar):
        desk = Desk("us", {"A": [10, 10, bar]}, risk=Risk(stop_loss=0.01))
        desk.order(100)
        assert desk.order(-100) == [(0, "suspension")]
        assert (desk.held, desk.equity, len(desk.panel.defects)) == ([100], 100_000, 1)


class TestLegs:
    def test_a_suspended_leg_holds_back_the_other(self):
        desk = Desk("us", {"A": [10] * 3, "B": [10, None, 10]})
        assert desk.target(100, -100, together=True) == [(0, "other leg"), (0, "suspension")]
        assert desk.wait() == [(100, ""), (-100, "")]

    def test_a_leg_that_is_short_of_margin_stops_both(self):
        desk = Desk("us", {"A": [10] * 2, "B": [10] * 2}, cash=1_000)
        assert desk.order(150, -150, together=True) == [(0, "other leg"), (0, "margin")]

    def test_the_volume_cap_shrinks_both_alike(self):
        desk = Desk("us", {"A": [10] * 2, "B": [at(10, volume=400)] * 2})
        assert desk.order(1_000, -500, together=True) == [(200, "volume"), (-100, "volume")]

    def test_a_leg_that_ends_takes_the_other_with_it(self):
        desk = Desk("cn", {MAIN: [10] * 3, SHENZHEN: [10] * 3})
        assert desk.target(100, 50, together=True) == [(0, "other leg"), (0, "lot size")]
        assert desk.wait() == []

    def test_a_request_for_another_symbol_does_not_untie_waiting_legs(self):
        desk = Desk("us", {"A": [10] * 4, "B": [10, None, None, 10], "C": [10] * 4})
        desk.target(100, -100, together=True)
        desk.target(None, None, 5)
        assert desk.held == [0, 0, 0]
        desk.wait()
        assert desk.held == [100, -100, 5]

    def test_replacing_all_legs_unties_them(self):
        desk = Desk("us", {"A": [10] * 3, "B": [10, None, None]})
        desk.target(100, -100, together=True)
        assert desk.target(100, -100) == [(100, ""), (0, "suspension")]

    def test_a_stop_on_one_leg_ends_the_others_slices(self):
        thin = {"volume": 400}
        prices = {"A": [at(10, **thin), moving(10, 8, **thin), 8, 8], "B": [10] * 4}
        desk = Desk("us", prices, risk=Risk(stop_loss=0.1))
        desk.target(300, -300, together=True)
        assert desk.wait(2) == [(0, "stop loss"), (-100, "stop loss"), (0, "other leg")]
        assert desk.held == [0, -100]

    def test_a_stop_on_one_leg_does_not_block_the_exit_from_both(self):
        desk = Desk("us", {"A": [10, moving(10, 8), 8], "B": [10] * 3}, risk=Risk(stop_loss=0.1))
        desk.target(100, -100, together=True)
        assert desk.target(0, 0, together=True) == [(-100, "stop loss"), (100, "")]

    def test_a_delisted_leg_ends_the_other(self):
        desk = Desk("us", {"A": [10, 10, None], "B": [10] * 3}, listings={"A": Listing(delisted=WEDNESDAY)})
        desk.order(100, -100)
        assert desk.order(100, -100, together=True) == [(0, "delisted"), (0, "other leg")]

    def test_a_leg_that_a_reverse_split_shrinks_to_nothing_ends_the_other(self):
        desk = Desk("us", {"A": [1, 10], "B": [1, 1]}, actions={1: {"A": Action(split=0.1)}})
        assert desk.order(5, -5, together=True) == [(0, "lot size"), (0, "other leg")]


class TestDividends:
    @pytest.mark.parametrize(
        ("bought", "sold", "tax"),
        [
            ("2023-03-06", "2023-04-06", [-100]),
            ("2023-03-06", "2023-04-07", [-50]),
            ("2023-03-06", "2024-03-06", [-50]),
            ("2023-03-06", "2024-03-07", []),
            ("2023-01-31", "2023-02-28", [-100]),
            ("2023-01-31", "2023-03-01", [-50]),
            ("2015-08-20", "2015-09-07", []),
            ("2015-08-20", "2015-09-08", [-100]),
        ],
    )
    def test_the_tax_falls_with_the_holding_period(self, bought, sold, tax):
        days = [*pd.date_range(pd.Timestamp(bought) - pd.Timedelta(days=1), periods=3), sold]
        desk = Desk("cn", {MAIN: [10, 10, 9.5, 9.5]}, days, {2: {MAIN: Action(0.5)}})
        desk.order(1_000)
        desk.wait()
        assert desk.order(-1_000) == [(-1_000, "")]
        assert desk.posted(Event.DIVIDEND_TAX) == tax

    def test_the_oldest_shares_go_first_and_bonus_shares_share_the_tax(self):
        days = ["2023-01-03", "2023-01-04", "2023-03-06", "2023-03-07", "2023-03-08", "2023-03-09"]
        desk = Desk("cn", {MAIN: [10, 10, 10, 4.5, 4.5, 4.5]}, days, {3: {MAIN: Action(1, 2)}})
        desk.order(100)
        desk.order(100)
        desk.order(100)
        desk.order(-300)
        assert desk.posted(Event.DIVIDEND_TAX) == [-20]  # 10% of 100, and 20% of half of 100
        desk.order(-200)
        assert desk.posted(Event.DIVIDEND_TAX) == [-10]

    def test_years_of_daily_purchases_fit_the_room_for_lots(self):
        days = pd.date_range("2023-01-01", periods=800)
        prices = {MAIN: [1] * 800, SHENZHEN: [1] * 800}
        desk = Desk("cn", prices, days, {798: {MAIN: Action(0.01)}})
        for _ in range(797):
            desk.order(100)
            assert desk.broker.positions["lots"][0, 0] <= MAX_TAX_LOTS
        assert not desk.broker.lots["quantity"][0, 1].any()
        desk.wait()
        desk.order(-79_700)
        # On 2025-03-10, 27 purchases are up to a month old and 337 more up to a year. Each earned 1 yuan.
        assert (desk.held, desk.posted(Event.DIVIDEND_TAX)) == ([0, 0], [-39.10])

    def test_it_is_equity_from_the_ex_date_and_cash_from_the_pay_date_even_after_a_sale(self):
        actions = {2: {"A": Action(1, pay_date=date(2024, 3, 8))}}
        desk = Desk("us", {"A": [10, 10, 9, 9, 9]}, actions=actions, cash=10_000, costs="none")
        desk.order(1_000)
        desk.wait()
        assert (desk.cash, desk.equity) == (0, 10_000)
        desk.order(-1_000)
        assert (desk.cash, desk.equity) == (9_000, 10_000)
        desk.wait()
        assert (desk.cash, desk.equity) == (10_000, 10_000)

    def test_a_purchase_on_the_ex_date_earns_nothing(self):
        desk = Desk("us", {"A": [10, 9]}, actions={1: {"A": Action(1)}})
        desk.order(100)
        assert desk.equity == 100_000

    def test_a_new_dividend_does_not_put_off_one_that_is_due(self):
        actions = {2: {"A": Action(1, 1, date(2024, 3, 7))}, 3: {"A": Action(2, 1, date(2024, 4, 1))}}
        desk = Desk("us", {"A": [10, 10, 9, 7]}, actions=actions)
        desk.order(100)
        desk.wait(2)
        assert (desk.posted(Event.DIVIDEND), desk.equity) == ([100], 100_000)


class TestSplits:
    @pytest.mark.parametrize(("held", "after", "cash"), [(101, 151, 10), (-101, -151, -10)])
    def test_a_us_fraction_becomes_cash(self, held, after, cash):
        desk = Desk("us", {"A": [30, 30, 20]}, actions={2: {"A": Action(split=1.5)}}, costs="none")
        desk.order(held)
        desk.wait()
        assert (desk.held, desk.posted(Event.SPLIT), desk.equity) == ([after], [cash], 100_000)
        assert desk.broker.positions["entry"][0, 0] == 20

    @pytest.mark.parametrize(("implied", "cash"), [(False, 0), (True, 10)])
    def test_an_a_share_fraction_is_lost_unless_the_split_was_read_from_a_factor(self, implied, cash):
        desk = Desk("cn", {STAR: [30, 30, 20]}, actions={2: {STAR: Action(split=1.5)}})
        desk.panel.bars["implied"] = implied
        desk.order(201)
        desk.wait()
        assert (desk.held, desk.posted(Event.ADJUSTMENT if implied else Event.SPLIT)) == ([301], [cash])

    @pytest.mark.parametrize(
        ("ask", "amount", "bought"), [(Desk.order, 10, 40), (Desk.target, 30, 80), (Desk.weigh, 0.1, 40)]
    )
    def test_a_waiting_request_is_rescaled(self, ask, amount, bought):
        desk = Desk("us", {"A": [500, 500, 125]}, actions={2: {"A": Action(split=4)}})
        desk.order(10)
        assert ask(desk, amount) == [(bought, "")]
        assert desk.equity == 100_000

    def test_a_split_during_a_suspension_keeps_equity_whole(self):
        desk = Desk("us", {"A": [500, 500, None], "B": [1] * 3}, actions={2: {"A": Action(20, 4)}})
        desk.order(10)
        desk.wait()
        assert (desk.held, desk.equity) == ([40, 0], 100_000)


class TestDelistings:
    @pytest.mark.parametrize(("held", "haircut", "paid"), [(100, 0, 800), (100, 0.3, 560), (-100, 0.3, -800)])
    def test_a_vanished_stock_waits_for_its_date_and_is_paid_at_its_last_close(self, held, haircut, paid):
        prices = {"A": [10, moving(10, 8), None, None], "B": [1] * 4}
        desk = Desk("us", prices, listings={"A": Listing(delisted=date(2024, 3, 7))}, delisting_haircut=haircut)
        desk.order(held)
        desk.wait()
        assert desk.held == [held, 0]
        desk.wait()
        assert (desk.held, desk.posted(Event.DELISTING)) == ([0, 0], [paid])

    def merger(self, heir, ratio, **more):
        listings = {"OLD": Listing(delisted=WEDNESDAY, merged_into="NEW", merge_ratio=ratio)}
        return Desk("us", {"OLD": [10, 10, None]} | heir, listings=listings, costs="none", **more)

    @pytest.mark.parametrize(("held", "shares", "cash"), [(101, 50, 10), (-101, -50, -10)])
    def test_merged_shares_convert(self, held, shares, cash):
        desk = self.merger({"NEW": [20] * 3}, 0.5)
        desk.order(held)
        desk.wait()
        assert (desk.held, desk.posted(Event.MERGER), desk.equity) == ([0, shares], [cash, 0], 100_000)

    def test_without_the_heir_they_are_paid_out(self):
        desk = self.merger({"OTHER": [20] * 3}, 0.5)
        desk.order(100)
        desk.wait()
        assert (desk.held, desk.posted(Event.DELISTING)) == ([0, 0], [1_000])

    def test_the_heirs_actions_of_that_day_do_not_apply_to_the_new_shares(self):
        desk = self.merger({"NEW": [21, 21, 10]}, 1, actions={2: {"NEW": Action(1, 2)}})
        desk.order(100)
        desk.wait()
        assert (desk.held, desk.equity) == ([0, 100], 100_000)

    def test_new_shares_that_cover_part_of_a_short_leave_its_cost(self):
        desk = self.merger({"NEW": [30] * 3}, 0.5)
        desk.order(100, -60)
        desk.wait()
        assert (desk.held, desk.broker.positions["entry"][0, 1]) == ([0, -10], 30)


class TestUsRules:
    def test_no_new_shorts_from_a_fall_of_ten_percent_through_the_next_session(self):
        desk = Desk("us", {"A": [100, moving(95, 90), 95, 95]})
        assert [desk.order(-10) for _ in range(3)] == [[(-10, "")], [(0, "short restriction")], [(-10, "")]]

    def test_a_gap_down_restricts_at_once_but_a_holding_may_be_sold(self):
        desk = Desk("us", {"A": [100, 100, 90]})
        desk.order(10)
        assert desk.order(-30) == [(-10, "short restriction")]

    @pytest.mark.parametrize(
        ("day", "cash", "outcome"),
        [
            ("2026-06-03", 24_999.99, (0, "day trading")),
            ("2026-06-03", 25_000, (1, "")),
            ("2026-06-04", 24_999.99, (1, "")),
        ],
    )
    def test_a_fourth_day_trade_needed_25_000(self, day, cash, outcome):
        desk = Desk("us", {"A": [10] * 8}, minutes(day, 8), cash=cash, costs="none")
        assert [desk.order(side) for side in (1, -1) * 3] == [[(1, "")], [(-1, "")]] * 3
        assert desk.order(1) == [outcome]

    def test_day_trades_count_for_five_weekdays(self):
        times = [*minutes("2024-03-06", 7), "2024-03-12 15:00", "2024-03-13 15:00"]
        desk = Desk("us", {"A": [10] * 9}, times, cash=5_000)
        for side in (1, -1) * 3:
            desk.order(side)
        assert (desk.order(1), desk.order(1)) == ([(0, "day trading")], [(1, "")])

    @pytest.mark.parametrize(
        ("held", "price", "cash", "safe", "breach"),
        [
            (200, 90, 9_000, 60, 59.99),  # 25%
            (-100, 100, 5_600, 120, 120.01),  # 30%
            (-100, 10, 600, 11, 11.01),  # $5 a share
            (-100, 3, 500, 4, 4.01),  # 100%
            (-100, 1, 300, 1.5, 1.51),  # $2.50 a share
        ],
    )
    def test_a_maintenance_breach_is_closed_at_the_next_open(self, held, price, cash, safe, breach):
        desk = Desk("us", {"A": [price, price, safe, breach, price]}, cash=cash, costs="none")
        assert desk.order(held) + desk.wait(2) == [(held, "")]
        assert desk.wait() == [(-held, "margin call")]

    def test_borrow_accrues_over_a_weekend_and_is_posted_on_the_months_first_bar(self):
        desk = Desk("us", {"A": [120] * 4}, "2024-05-29")
        desk.order(-1_000)
        desk.wait()
        assert desk.posted(Event.BORROW_FEE) == []
        desk.wait()
        assert desk.posted(Event.BORROW_FEE) == [-4.00]

    def test_borrow_is_still_posted_when_a_reverse_split_ends_the_short(self):
        actions = {2: {"A": Action(split=0.1)}}
        desk = Desk("us", {"A": [2_400, 2_400, 24_000, 24_000]}, "2024-05-29", actions)
        desk.order(-5)
        desk.wait(2)
        assert (desk.held, desk.posted(Event.BORROW_FEE)) == ([0], [-0.10])

    @pytest.mark.parametrize(
        ("day", "shares", "fee"),
        [
            ("2024-05-21", 10_000, 9.66),
            ("2024-05-22", 10_000, 29.46),
            ("2025-05-14", 10_000, 1.66),
            ("2025-05-14", 100_000, 8.30),
            ("2026-10-01", 10_000, 20.60),
            ("2027-01-04", 10_000, 22.55),
            ("2029-01-02", 10_000, 22.92),
        ],
    )
    def test_sale_fees_by_date(self, day, shares, fee):
        desk = Desk("us", {"A": [100, 100]}, pd.bdate_range(end=day, periods=2), cash=10**7)
        desk.order(-shares)
        assert desk.fee == fee


class TestRiskLimits:
    @pytest.mark.parametrize(
        ("risk", "held", "near", "past", "cause"),
        [
            (Risk(stop_loss=0.1), 10, 90.01, 90, "stop loss"),
            (Risk(stop_loss=0.1), -10, 109.99, 110, "stop loss"),
            (Risk(take_profit=0.2), 10, 119.99, 120, "take profit"),
            (Risk(take_profit=0.2), -10, 80.01, 80, "take profit"),
        ],
    )
    def test_a_stop_closes_at_the_next_open(self, risk, held, near, past, cause):
        desk = Desk("us", {"A": [100, 100, near, past, 100]}, risk=risk)
        assert desk.order(held) + desk.wait(2) == [(held, "")]
        assert desk.order(held) == [(0, cause), (-held, cause)]

    def test_a_dividend_or_split_trips_no_stop(self):
        desk = Desk("us", {"A": [100, 100, 40, 40]}, actions={2: {"A": Action(20, 2)}}, risk=Risk(stop_loss=0.1))
        desk.order(10)
        assert desk.wait(2) == []

    def test_a_stop_waits_out_a_limit_down(self):
        desk = Desk("cn", {MAIN: [10, 10, 9, 8.10, 8.80]}, risk=Risk(stop_loss=0.05))
        desk.order(100)
        assert desk.wait(3) == [*LOCKED, (-100, "stop loss")]

    def test_the_position_cap_cuts_only_what_is_added(self):
        desk = Desk("us", {"A": [10, 10, 40, 40]}, risk=Risk(position_cap=0.2))
        assert desk.target(5_000) == [(2_000, "position cap")]
        assert (desk.order(1), desk.order(-1)) == ([(0, "position cap")], [(-1, "")])

    def test_gross_exposure_counts_shorts(self):
        desk = Desk("us", {"A": [10] * 2, "B": [10] * 2}, risk=Risk(gross_exposure=1))
        assert desk.order(-7_000, 7_000) == [(-7_000, ""), (3_000, "gross exposure")]

    def test_a_drawdown_halts_until_the_account_is_resumed(self):
        desk = Desk("us", {"A": [10, 10, 20, 16, 16, 16, 16, 15, 15]}, risk=Risk(drawdown_halt=0.2))
        desk.order(10_000)
        assert (desk.wait(2), desk.posted(Event.HALT)) == ([], [0])
        assert desk.wait() == [(-10_000, "drawdown halt")]
        assert desk.order(100) == [(0, "drawdown halt")]
        desk.broker.resume()
        assert desk.order(100) + desk.wait(2) == [(100, "")]

    def test_flatten_closes_and_refuses(self):
        desk = Desk("us", {"A": [10] * 4})
        desk.order(100)
        desk.broker.halt(Reason.FLATTEN)
        assert (desk.wait(), desk.order(100)) == ([(-100, "flatten")], [(0, "flatten")])

    @pytest.mark.parametrize(("step", "bought"), [(10, 10), (1, 2)])
    def test_a_stop_closes_a_holding_below_the_step_or_the_minimum(self, step, bought):
        listings = {COIN: Listing(step=step)}
        desk = Desk("crypto", {COIN: [8, moving(8, 4), 4]}, listings=listings, risk=Risk(stop_loss=0.1))
        desk.order(bought)
        assert (desk.wait(), desk.held) == ([(-bought * 0.999, "stop loss")], [0])

    def test_the_tighter_of_two_limits_binds(self):
        both = Risk(stop_loss=0.1, position_cap=0.5) & Risk(stop_loss=0.2, take_profit=1)
        assert both == Risk(stop_loss=0.1, position_cap=0.5, take_profit=1)


class TestTerms:
    def test_no_costs_drops_fees_tax_and_slippage_and_keeps_the_rules(self):
        actions = {2: {MAIN: Action(1)}}
        desk = Desk("cn", {MAIN: [10, 10, 9.90, 9]}, actions=actions, costs="none", slippage=None)
        assert (desk.order(150), desk.order(100)) == ([(100, "lot size")], LOCKED)
        desk.order(-100)
        assert desk.cash == 100_000

    def test_a_rate_can_be_replaced(self):
        desk = Desk("cn", {MAIN: [10, 10]}, rates={"commission": 0.0001, "min_commission": 0})
        desk.order(1_000)
        assert desk.fee == 1.10

    def test_a_table_takes_over_from_its_first_date(self):
        desk = Desk("cn", {MAIN: [10] * 4}, rates={"stamp_sell": {"2024-03-07": 0.002}})
        desk.order(2_000)
        desk.order(-1_000)
        assert desk.fee == 10.10
        desk.order(-1_000)
        assert desk.fee == 25.10

    def test_an_unknown_rate_is_refused(self):
        with pytest.raises(InputError, match=r"no rate 'comission'.*commission"):
            Desk("cn", {MAIN: [10]}, rates={"comission": 0})

    @pytest.mark.parametrize("rate", [nan, inf, -0.1])
    def test_an_impossible_rate_is_refused(self, rate):
        with pytest.raises(ValueError, match="commission"):
            Terms(rates={"commission": rate})

    def test_mixed_currencies_are_refused(self):
        with pytest.raises(InputError, match="one currency"):
            Desk("crypto", {"ETH/BTC": [0.05], "ETH/USDT": [3_000]})

    def test_cash_and_minimums_follow_the_currency(self):
        desk = Desk("crypto", {"ETH/BTC": [0.05] * 3}, cash=None)
        assert desk.cash == 10
        assert (desk.order(0.0019), desk.order(0.002)) == ([(0, "min notional")], [(0.002, "")])


class TestLargeNumbers:
    @pytest.mark.parametrize("cash", [2e6, 3e7, 1e9])
    def test_rounding_adds_nothing_to_a_large_crypto_account(self, cash):
        desk = Desk("crypto", {COIN: [100, 100]}, cash=cash, costs="none")
        assert desk.equity == cash
        desk.order(15_000)
        assert (desk.cash, desk.equity) == (cash - 1_500_000, cash)

    def test_billions_of_coins_are_not_oversold(self):
        desk = Desk("crypto", {COIN: [at(0.00001, volume=None)] * 3}, costs="none")
        assert desk.order(9e9) == [(9e9, "")]
        assert (desk.weigh(0), desk.held, desk.cash) == ([(-9e9, "")], [0], 100_000)


def test_a_journal_that_grows_in_mid_advance_loses_and_repeats_no_bar():
    panel = Desk("us", {"A": [at(10, volume=4)] * 600}).panel
    broker = Broker(panel, Terms(slippage=0), np.zeros((2, 1), int))
    broker.restart(slice(None), np.array([595, 0]))  # the first account runs out of bars early
    broker.place([(0, Request(RequestKind.POSITION, 1_000))], account=1)
    broker.advance(400)
    assert broker.accounts["steps"].tolist() == [5, 400]
    assert broker.take_journal(1)["row"].tolist() == list(range(400))
    assert broker.accounts["cash"].tolist() == [100_000, 96_000]


def test_an_account_goes_on_in_a_later_panel():
    desk = Desk("us", {"A": [10, 10, 5, 6]}, actions={2: {"A": Action(split=2)}})
    desk.order(100)
    desk.broker.move_to(desk.panel[1:], 1)
    desk.wait(2)
    assert (desk.held, desk.equity) == ([200], 100_200)
