"""Known answers for holdings that stop trading, are delisted or change their ticker."""

from datetime import date

import pandas as pd
import pytest

from paperdesk.broker.enums import Event, Reason

from .desk import Desk
from .oracle import Listing

DELISTED = date(2024, 3, 6)


def after_days(*days):
    """Two days on which a position is opened, and then these many days after the second."""
    return pd.Timestamp("2024-03-05") + pd.to_timedelta([-1, 0, *days], "D")


def idle(*days, market="us", symbols=("A", "B"), shares=1_000, resumes=False, **terms):
    """A desk that holds a stock at 10, which then has no bars while another trades on."""
    own = [10, 10, *[None] * (len(days) - resumes), *[10] * resumes]
    prices = dict(zip(symbols, (own, [10] * len(own)), strict=True))
    desk = Desk(market, prices, after_days(*days), **{"costs": "none", "cash": 10_000} | terms)
    desk.order(shares)
    return desk


def equities(desk, count):
    return [(desk.wait(), desk.equity)[1] for _ in range(count)]


class TestIdleHoldings:
    def test_a_long_is_written_down_in_a_straight_line_and_regains_its_value(self):
        assert equities(idle(30, 105, 180, 400, 401, resumes=True), 5) == [10_000, 5_000, 0, 0, 10_000]

    def test_an_a_share_is_given_longer(self):
        desk = idle(180, 217, 365, market="cn", symbols=("600000.SH", "600001.SH"))
        assert equities(desk, 3) == [10_000, 8_000, 0]

    def test_a_request_to_close_writes_it_off_only_at_the_end(self):
        desk = idle(179, 180)
        assert (desk.weigh(0), desk.held) == ([(0, "suspension")], [1_000, 0])
        desk.wait()
        assert (desk.posted(Event.WRITE_OFF), desk.held, desk.cash) == ([0], [0, 0], 0)

    def test_shares_that_were_written_off_come_back_and_are_sold_if_they_trade_again(self):
        desk = idle(180, 500, resumes=True)
        desk.weigh(0)
        assert (desk.held, desk.equity) == ([0, 0], 0)
        assert (desk.wait(), desk.held, desk.equity) == ([(-1_000, "written off")], [0, 0], 10_000)

    def test_flatten_covers_a_short_at_its_last_close(self):
        desk = idle(180, shares=-500)
        desk.broker.halt(Reason.FLATTEN)
        desk.wait()
        assert (desk.posted(Event.WRITE_OFF), desk.held, desk.equity) == ([-5_000], [0, 0], 10_000)

    def test_selling_a_written_down_holding_frees_only_the_margin_that_it_took(self):
        desk = idle(105, 106, resumes=True)
        desk.wait()
        assert desk.order(-1_000, 5_000) == [(-1_000, ""), (1_000, "margin")]


@pytest.mark.parametrize(
    ("facts", "terms", "paid"),
    [
        ({}, {}, 4_500),
        ({}, {"delisting_haircut": 0.3}, 7_000),
        ({}, {"costs": "none"}, 10_000),
        ({"merged_into": "-"}, {}, 4_500),
        ({"merged_into": "cash"}, {}, 10_000),
        ({"merged_into": "ELSEWHERE", "merge_ratio": 2}, {}, 10_000),
        ({"delisting_return": -1}, {"costs": "none"}, 0),
        ({"delisting_return": 0.2}, {}, 12_000),
    ],
)
def test_what_a_delisting_pays(facts, terms, paid):
    listings = {"A": Listing(delisted=DELISTED, **facts)}
    desk = Desk("us", {"A": [10, 10, None], "B": [10] * 3}, listings=listings, **terms)
    desk.order(1_000)
    desk.wait()
    assert (desk.posted(Event.DELISTING), desk.held) == ([paid], [0, 0])


class TestChangeOfTicker:
    def renamed(self, new_prices, **terms):
        listings = {"OLD": Listing(delisted=DELISTED, merged_into="NEW")}
        prices = {"OLD": [10, 10, None, None], "NEW": [None, None, *new_prices], "B": [10] * 4}
        return Desk("us", prices, listings=listings, costs="none", cash=10_000, **terms)

    @pytest.mark.parametrize("new_prices", [[12, 15], [None, 15]])
    def test_the_holding_goes_on_from_the_new_symbols_first_bar(self, new_prices):
        desk = self.renamed(new_prices)
        desk.order(1_000)
        desk.wait(2)
        assert (desk.held, desk.equity) == ([0, 1_000, 0], 15_000)

    @pytest.mark.parametrize(("history", "held"), [([10, 10], 1_000), ([30, 30], 0)])
    def test_a_successor_with_a_history_is_the_same_stock_only_at_the_same_price(self, history, held):
        listings = {"OLD": Listing(delisted=DELISTED, merged_into="NEW")}
        desk = Desk("us", {"OLD": [10, 10, None], "NEW": [*history, history[0]]}, listings=listings, costs="none")
        desk.order(1_000)
        desk.wait()
        assert (desk.held, desk.equity) == ([0, held], 100_000)

    def test_the_successors_first_bar_stands_for_a_missing_date(self):
        desk = Desk(
            "us", {"OLD": [10, 10, None], "NEW": [None, None, 12]}, listings={"OLD": Listing(merged_into="NEW")}
        )
        desk.order(1_000)
        desk.wait()
        assert desk.held == [0, 1_000]

    def test_the_new_shares_still_take_their_margin(self):
        desk = self.renamed([10, 10])
        desk.order(2_000)
        assert desk.order(None, None, 2_000) == [(0, "margin")]
