"""Ten examples whose figures were worked out apart from the broker."""

import pytest

from paperdesk.broker.enums import Event

from .desk import Desk, at
from .oracle import Action

MAIN, STAR = "600000.SH", "688001.SH"


def test_an_a_share_purchase_pays_commission_and_transfer_fee():
    desk = Desk("cn", {MAIN: [10, 10]})
    assert desk.order(1_000) == [(1_000, "")]
    assert (desk.fee, desk.cash) == (5.10, 89_994.90)


def test_a_purchase_is_sellable_from_the_next_day():
    times = ["2024-03-04 01:30", "2024-03-04 01:35", "2024-03-04 01:40", "2024-03-05 01:30"]
    desk = Desk("cn", {MAIN: [10, 10, 10, at(10.50, is_st=False)]}, times)
    desk.order(1_000)
    assert desk.order(-1_000) == [(0, "T+1")]
    assert desk.order(-1_000) == [(-1_000, "")]
    assert (desk.fee, desk.cash) == (10.36, 100_484.54)


def test_a_buyer_paid_stamp_duty_in_june_2007():
    desk = Desk("cn", {MAIN: [20, 20]}, "2007-05-31", cash=300_000)
    desk.order(10_000)
    assert (desk.fee, desk.posted(Event.TRADE)) == (654.00, [-200_654.00])


@pytest.mark.parametrize(("is_st", "up", "down"), [(False, 11.06, 9.05), (True, 10.55, 9.55)])
def test_limit_prices_round_half_up(is_st, up, down):
    def trade(price, quantity):
        desk = Desk("cn", {MAIN: [10.05, 10.05, at(round(price, 2), is_st=is_st)]})
        desk.order(100)
        return desk.order(quantity)

    assert trade(up, 100) == trade(down, -100) == [(0, "price limit")]
    assert trade(up - 0.01, 100) == [(100, "")]
    assert trade(down + 0.01, -100) == [(-100, "")]


def test_star_trades_single_shares_from_200():
    desk = Desk("cn", {STAR: [50, 50, 50]})
    assert desk.order(199) == [(0, "lot size")]
    assert desk.order(201) == [(201, "")]
    assert desk.posted(Event.TRADE) == [-10_055.10]


def test_an_odd_remainder_is_sold_whole():
    desk = Desk("cn", {MAIN: [10, 10, 8, 8]}, actions={2: {MAIN: Action(split=1.25)}})
    desk.order(200)
    assert (desk.order(-30), desk.held) == ([(0, "lot size")], [250])
    assert desk.order(-50) == [(-50, "")]
    assert desk.posted(Event.TRADE) == [394.80]


def test_a_dividend_with_bonus_shares():
    # 9.99 is 10% above a reference of 9.08, and would lie outside the band of 9.07 or of 9.0769.
    desk = Desk("cn", {MAIN: [12, 12, 9.99]}, actions={2: {MAIN: Action(0.20, 1.3)}})
    desk.order(1_000)
    assert desk.order(100) == [(0, "price limit")]
    assert (desk.held, desk.posted(Event.DIVIDEND)) == ([1_300], [200.00])
    assert round(desk.panel.bars["reference"][2, 0], 2) == 9.08


def test_a_short_sale_pays_sec_and_taf_fees():
    desk = Desk("us", {"A": [70, 70]}, "2016-05-31", cash=10_000)
    assert desk.order(-100) == [(-100, "")]
    assert (desk.fee, desk.cash) == (0.18, 16_999.82)


@pytest.mark.parametrize(("cash", "outcome"), [(3_500, (-100, "")), (3_499.99, (-99, "margin"))])
def test_that_short_sale_needs_3_500_of_margin(cash, outcome):
    assert Desk("us", {"A": [70, 70]}, "2016-05-31", cash=cash).order(-100) == [outcome]


def test_a_short_through_borrow_dividend_and_split():
    days = ["2016-05-31", "2016-06-01", "2016-06-06", "2016-06-08", "2016-06-11"]
    actions = {2: {"A": Action(dividend=0.50)}, 3: {"A": Action(split=2)}}
    desk = Desk("us", {"A": [70, 70, 70, 35, 34]}, days, actions, cash=10_000)
    desk.order(-100)
    desk.wait(2)
    assert (desk.posted(Event.DIVIDEND), desk.held) == ([-50.00], [-200])
    assert desk.order(200) == [(200, "")]
    assert (desk.posted(Event.BORROW_FEE), desk.cash) == ([-0.58], 10_149.24)


def test_a_crypto_purchase_pays_its_fee_in_the_coin():
    desk = Desk("crypto", {"BTC/USDT": [60_000] * 3}, cash=1_000)
    assert desk.order(0.012345678) == [(0.01234, "lot size")]
    assert (desk.held, desk.cash) == ([0.01232766], 259.60)
    assert desk.order(0.00008) == [(0, "min notional")]
