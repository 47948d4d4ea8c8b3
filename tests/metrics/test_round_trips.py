"""Round trips of journals that are short enough to work out by hand."""

import pytest

from paperdesk.market.times import DAY
from paperdesk.market.venues import VENUES
from paperdesk.metrics.round_trips import Holding, RoundTripMatcher
from paperdesk.metrics.trades import Trades


def fill(day, quantity, price, fee=0.0, symbol="A", cause=""):
    return day * DAY, symbol, "trade", quantity, price, fee, -quantity * price - fee, cause


def event(day, kind, quantity=0.0, price=0.0, cash=0.0, symbol="A"):
    return day * DAY, symbol, kind, quantity, price, 0.0, cash, ""


def trades(*entries, market="us", holdings=(), ex_day=None):
    matcher = RoundTripMatcher(VENUES[market], lambda _, paid: paid if ex_day is None else ex_day * DAY)
    matcher.add(entries)
    matcher.mark_to_market(30 * DAY, holdings)
    return Trades("one", market, DAY, "USD", 2, 30 * DAY, 0.0, matcher.trips, {})


def columns(found, *names):
    return [pytest.approx(tuple(row[name] for name in names)) for row in found.rows()]


def test_additions_and_partial_exits_are_one_round_trip():
    found = trades(
        fill(1, 100, 10, 1), fill(2, 100, 12, 1), fill(3, -50, 14, 1), fill(6, -150, 10, 1, cause="stop loss")
    )
    names = "quantity", "entry_price", "exit_price", "fees", "profit", "return", "holding_days", "ended_by"
    assert columns(found, *names) == [(200, 11, 11, 4, -4, -4 / 2_200, 5, "stop loss")]


def test_a_reversal_shares_its_fee_and_the_charges_after_it_go_to_the_side_that_it_closed():
    entries = fill(1, -100, 10), fill(3, 400, 8, fee=4), event(3, "borrow fee", cash=-2)
    found = trades(*entries, holdings=[Holding("A", 300, 2_700, 0, 0)])
    assert columns(found, "side", "status", "quantity", "fees", "profit") == [
        ("short", "closed", 100, 3, 197),
        ("long", "open", 300, 3, 297),
    ]


def test_a_split_restates_the_quantity_and_prices_and_its_fraction_is_an_exit():
    found = trades(fill(1, 15, 30), fill(2, -10, 33), event(3, "split", 2, 22, cash=11), fill(4, -7, 24))
    assert columns(found, "quantity", "entry_price", "exit_price", "profit") == [(22.5, 20, 509 / 22.5, 59)]


@pytest.mark.parametrize(("ex_day", "dividends"), [(3, [50, 0]), (5, [50, 0]), (6, [0, 50])])
def test_a_dividend_goes_to_the_position_that_was_held_on_its_ex_date(ex_day, dividends):
    entries = fill(1, 100, 10), fill(5, -100, 10), fill(5, 100, 10), event(9, "dividend", cash=50), fill(10, -100, 10)
    assert [row["profit"] for row in trades(*entries, ex_day=ex_day).rows()] == dividends


def test_a_fee_in_kind_leaves_no_remainder():
    bought = DAY, "A", "trade", 3.0, 7.0, 0.021, -21.0, ""
    found = trades(bought, fill(2, -2.997, 10, fee=0.03), fill(3, 1, 5), market="crypto")
    assert columns(found, "status", "fees", "profit")[0] == ("closed", 0.05, 8.94)


def test_a_new_ticker_goes_on_with_the_round_trip_unless_it_is_held_already():
    merger = event(4, "merger", -100, 12), event(4, "merger", 50, 24, symbol="B")
    alone = trades(fill(1, 100, 10), *merger, fill(8, -50, 30, symbol="B"))
    assert columns(alone, "symbol", "quantity", "entry_price", "holding_days", "profit") == [("B", 50, 20, 7, 500)]
    both = trades(fill(1, 100, 10), fill(1, 10, 20, symbol="B"), *merger, fill(8, -60, 30, symbol="B"))
    assert columns(both, "symbol", "ended_by", "profit") == [("A", "merger", 200), ("B", "", 400)]


def test_a_delisting_ends_a_round_trip_and_a_write_back_takes_one_up_again():
    delisted = trades(fill(1, 100, 10), event(5, "delisting", -100, 4.5, cash=450))
    assert columns(delisted, "ended_by", "exit_price", "profit") == [("delisting", 4.5, -550)]
    back = trades(fill(1, 100, 10), event(5, "write off", -100), event(9, "write back", 100), fill(9, -100, 3))
    assert columns(back, "holding_days", "exit_price", "profit") == [(8, 3, -700)]


def test_the_figures_count_only_closed_round_trips():
    entries = [fill(1, 1, 10), fill(2, -1, 16), fill(3, 1, 10), fill(5, -1, 12), fill(6, 1, 10, symbol="B")]
    entries += [fill(15, -1, 9, symbol="B"), fill(16, 1, 10, symbol="B")]
    figures = trades(*entries, holdings=[Holding("B", 1, 110, 0, 0)]).figures()
    expected = {"round_trips": 3, "win_rate": 2 / 3, "payoff": 4, "profit_factor": 8, "open_profit": 100, "profit": 107}
    expected |= {"mean_holding_days": 4, "median_holding_days": 2}
    assert {key: figures[key] for key in expected} == expected
    assert [(each["symbol"], each["win_rate"], each["profit"]) for each in figures["by_symbol"]] == [
        ("B", 0, 99),
        ("A", 1, 8),
    ]
