"""Waiting orders on a few bars whose right answers are worked out by hand."""

import numpy as np
import pandas as pd
import pytest

from paperdesk import Agent, Cancel, InputError, Order, Orders, Positions, Terms, Weights
from paperdesk.broker.broker import Broker
from paperdesk.broker.order_book import MAX_WAITING_ORDERS
from paperdesk.loading import make_agent
from paperdesk.replay import replay
from tests.test_docs import blocks

from .oracle import Action, Bar, Listing
from .panels import panel_of

FIRST = (100, 101, 99, 100)
QUIET = (100, 100.5, 99.5, 100)
CN = "600000.SH"


class Player(Agent):
    def __init__(self, decisions):
        super().__init__()
        self.decisions = decisions

    def decide(self, market, account):
        decision = self.decisions[account.age] if account.age < len(self.decisions) else None
        is_order = isinstance(decision, Order | list)
        return Orders({market.symbols[0]: decision}) if is_order else decision


def market_of(bars, symbol="A", times=None, action=None, listing=None):
    """A panel that begins with a close of 100. `action` is on the third bar."""
    rows = [{symbol: Bar(*(*bar, 1e9)[:5])} for bar in (FIRST, *bars)]
    times = pd.to_datetime(times) if times else pd.bdate_range("2024-03-04", periods=len(rows))
    actions = action and {times[2].date(): {symbol: action}}
    return panel_of("cn" if symbol == CN else "us", [symbol], times, rows, actions, listing and {symbol: listing})


def play(decisions, bars, terms=None, **market):
    decisions = decisions if isinstance(decisions, list) else [decisions]
    return replay(Player(decisions), market_of(bars, **market), terms or Terms(costs="none"))


def told(result):
    """Return (quantity, price) for each fill, and the reason for every other row."""
    return [(row.quantity, round(row.price, 6)) if row.quantity else row.reason for row in result.orders.itertuples()]


BRACKET = {"stop_loss": 95, "take_profit": 104}


@pytest.mark.parametrize(
    ("order", "bars", "expected"),
    [
        (Order(10, limit=98), [(100, 101, 97.99, 99)], [(10, 98)]),
        (Order(10, limit=98), [(100, 101, 98, 99)], ["expired"]),
        (Order(10, limit=98), [(97, 101, 96, 99)], [(10, 97)]),
        (Order(-10, limit=102, valid="gtc"), [QUIET, (103, 104, 101, 102)], [(-10, 103)]),
        (Order(-10, stop=98), [(100, 101, 98, 99)], [(-10, 98)]),
        (Order(10, stop=102), [(103, 104, 100, 101)], [(10, 103)]),
        (Order(10, stop=102, limit=103), [(100, 105, 99, 105)], [(10, 102)]),
        (Order(10, stop=102, limit=103), [(104, 105, 102.5, 105)], [(10, 103)]),
        # The low may have come before the trigger.
        (Order(10, stop=102, limit=101, valid="gtc"), [(100, 103, 99, 102), (102, 102, 100, 102)], [(10, 101)]),
        (Order(10, stop=102, limit=101), [(100, 103, 99, 102)], ["expired"]),
        (Order(10, stop=102, limit=101), [(100, 103, 99, 100)], [(10, 101)]),
        # The first bar's own high does not count for it.
        (Order(-10, trail=0.05), [(100, 110, 100, 108), (108, 109, 103, 104)], [(-10, 104.5)]),
        (Order(10, trail_amount=3), [(100, 101, 96, 97), (97, 100, 97, 100)], [(10, 99)]),
        (Order(10, **BRACKET), [QUIET, (100, 105, 94, 100)], [(10, 100), (-10, 95), "other exit"]),
        (Order(10, **BRACKET), [QUIET, (105, 105, 94, 100)], [(10, 100), (-10, 105), "other exit"]),
        (Order(10, **BRACKET), [(100, 105, 99, 100)], [(10, 100), (-10, 104), "other exit"]),
        (Order(10, **BRACKET), [(93, 96, 92, 96)], [(10, 93), (-10, 93), "other exit"]),
        (Order(10, limit=98, **BRACKET), [(100, 105, 97, 100)], [(10, 98)]),
        (Order(10, limit=98, **BRACKET), [(100, 105, 97, 105)], [(10, 98), (-10, 104), "other exit"]),
        (Order(10, limit=98, **BRACKET), [(100, 105, 94, 105)], [(10, 98), (-10, 95), "other exit"]),
        (Order(10, stop=102, **BRACKET), [(94, 105, 94, 105)], [(10, 102), (-10, 95), "other exit"]),
        (Order(10, limit=98, **BRACKET), [QUIET], ["expired"]),
        (Order(10, limit=98, trailing_stop=0.05), [(100, 110, 97, 100), (100, 100, 94, 96)], [(10, 98), (-10, 95)]),
        (Order(10, limit=90), [(100, 101, 50, 100)], ["misprint", "expired"]),
        (Order(-10, stop=92), [(100, 101, 50, 100)], [(-10, 92)]),
        (Order(-10, trail=0.05), [(100, 200, 99, 100), QUIET], []),
        (Order(10, limit=98), [(100, 101, 97, 100, 0)], ["suspension", "expired"]),
        (Order(10, limit=98.006), [(100, 101, 97, 99)], ["rounded to tick", (10, 98)]),
        (Order(10, stop=100.501), [(100, 101, 97, 99)], ["rounded to tick", (10, 100.51)]),
        (Order(10, stop=99), [QUIET], ["wrong side"]),
        (Order(10, limit=98, stop_loss=99), [(100, 101, 97, 99)], ["wrong side"]),
        (Order(0, limit=98), [QUIET], ["lot size"]),
        (Order(stop_loss=95), [QUIET], ["no position"]),
        *((Order(10, limit=price), [QUIET], ["bad price"]) for price in (0, -1, np.nan, np.inf, 1e-9)),
        (Order(-10, trail=5), [QUIET], ["bad price"]),
        (Order(-10, trail_amount=100), [QUIET], ["bad price"]),
    ],
)
def test_a_bar_is_read_with_caution(order, bars, expected):
    assert told(play(order, bars)) == expected


def test_a_stop_pays_slippage_and_a_limit_never_fills_beyond_its_price():
    orders = [Order(10, limit=100.5), Order(10, limit=102), Order(10, limit=98), Order(-10, stop=97)]
    result = play([orders], [(100, 101, 96, 99)], Terms(costs="none", slippage=100))
    assert told(result) == [(10, 100.5), (10, 101), (10, 98), (-10, 96.03)]


@pytest.mark.parametrize(("low", "expected"), [(97.9, ["expired"]), (97.5, [(10, 98)])])
def test_a_limit_must_be_passed_by_the_half_spread(low, expected):
    result = play(Order(10, limit=98), [(100, 101, low, 99)], Terms(), listing=Listing(half_spread_bps=40))
    assert told(result) == expected


def test_orders_share_the_volume_cap_and_exits_follow_what_filled():
    decision = Positions({"A": 10}, orders={"A": Order(40, limit=99, valid="gtc", **BRACKET)})
    result = play(decision, [(100, 101, 98, 100, 100)])
    assert told(result) == [(10, 100), (15, 99)]
    assert [(each.kind, each.quantity) for each in result.waiting] == [
        ("limit", 25),
        ("stop loss", -15),
        ("take profit", -15),
    ]


def test_a_sale_within_a_bar_pays_for_no_purchase_in_it():
    orders = [Order(-100, limit=101), Order(100, limit=99)]
    result = play([Order(100), orders], [QUIET, (100, 102, 98, 100)], Terms(costs="none", cash=10_000), symbol=CN)
    assert told(result) == [(100, 100), (-100, 101), "cash"]


def test_a_stop_that_t_plus_1_or_a_lock_holds_up_sells_at_the_next_open_that_it_can():
    bars = [(100, 101, 94, 95), (85.5, 85.5, 85.5, 85.5), (84, 86, 83, 85)]
    result = play(Order(100, stop_loss=95), bars, symbol=CN)
    assert told(result) == [(100, 100), "T+1", "price limit", (-100, 84)]


@pytest.mark.parametrize(("valid", "limit", "waits"), [("day", 89, False), ("gtc", 89, True), ("gtc", 111, False)])
def test_a_price_outside_the_days_limits(valid, limit, waits):
    result = play(Order(100, limit=limit, valid=valid), [QUIET], symbol=CN)
    assert (told(result), bool(result.waiting)) == (["outside price limits"], waits)


def test_a_split_rescales_and_a_dividend_lowers_only_what_it_would_reach():
    orders = [Order(10, limit=90, valid="gtc"), Order(-10, limit=110, valid="gtc"), Order(-10, trail_amount=8)]
    result = play([orders], [QUIET, (49.5, 49.6, 49, 49.5)], action=Action(dividend=1, split=2))
    assert [(each.quantity, each.limit or each.stop) for each in result.waiting] == [
        (20, 44.5),
        (-20, 55),
        (-20, 45.75),
    ]


def test_a_day_order_from_the_last_close_waits_through_the_next_session():
    times = ["2024-03-04 20:59", "2024-03-05 14:30", "2024-03-05 14:31", "2024-03-05 14:32", "2024-03-06 14:30"]
    orders = [Order(10, limit=99), Order(10, limit=98), Order(10, limit=99, valid="bar")]
    result = play([orders], [QUIET, QUIET, (100, 100, 98.5, 100), (100, 100, 97, 99)], times=times)
    assert list(zip(result.orders["order"], told(result), strict=True)) == [
        (3, "expired"),
        (1, (10, 99)),
        (2, "expired"),
    ]


def test_cancelling():
    orders = [Order(10, limit=99.9), Order(10, limit=90, valid="gtc"), Order(10, limit=91, valid="gtc")]
    result = play([orders, Cancel([1, 2, 9]), Cancel("a")], [QUIET, QUIET])
    assert told(result) == [(10, 99.9), "cancelled", "already ended", "unknown order", "cancelled"]


def test_exits_without_a_quantity_follow_the_position_until_weights_drop_it():
    protected = Weights({"A": 0.1}, orders={"A": Order(stop_loss=90)})
    result = play([protected, Weights({"A": 0.2}), Order(stop_loss=96)], [QUIET, QUIET, (100, 100, 95, 97)])
    assert told(result) == [(100, 100), (100, 100), "replaced", (-200, 96)]
    assert told(play([protected, Weights({})], [QUIET, QUIET])) == [(100, 100), "cancelled", (-100, 100)]


@pytest.mark.parametrize(
    "order", [Order(10, 98.5), Order(-2.5, np.float64(101), valid="gtc"), Order(0, 1, valid="bar")]
)
def test_the_quick_way_to_place_a_limit_writes_the_same_record(order):
    quick, usual = (Broker(market_of([QUIET]), Terms()).orders for _ in range(2))
    for book in (quick, usual, usual):
        book.place(0, order)
    assert quick.place_limit(0, order)
    assert not any(quick.place_limit(0, order._replace(**{name: 0.5})) for name in Order._fields[2:])
    assert (quick.states(), quick.records[:2].tobytes()) == (usual.states(), usual.records[:2].tobytes())


def test_orders_past_the_limit_are_refused():
    result = play([[Order(1, limit=50, valid="gtc")] * (MAX_WAITING_ORDERS + 1)], [QUIET])
    assert (told(result), len(result.waiting)) == (["too many orders"], MAX_WAITING_ORDERS)


@pytest.mark.parametrize(
    ("decision", "words"),
    [
        (Order(10, limit="98"), "as numbers"),
        (Order(10, limit=98, valid="week"), '"gtc"'),
        (Order(np.nan, limit=98), "finite quantity"),
        (Order(limit=98), "Give it a quantity"),
        (Order(10, limit=98, trail=0.1), "only one of"),
        (Orders({"A": [10]}), "paperdesk.Order"),
        (Orders({"A": Order(10, limit=98)}, together=True), "together"),
        (Positions({"A": Order(10, limit=98)}), "finite, real amount"),
        (Cancel(1.5), "their ids"),
    ],
)
def test_an_order_without_a_meaning_is_the_agents_error(decision, words):
    with pytest.raises(InputError, match=words):
        play(decision, [QUIET])


def scripted(tmp_path, text, bars):
    (tmp_path / "script.csv").write_text(text)
    return replay(make_agent("scripted", {"file": tmp_path / "script.csv"}), market_of(bars), Terms(costs="none"))


@pytest.mark.parametrize(
    "text",
    [
        "date,symbol,quantity,limit,stop,valid\n2024-03-04,A,10,98.5,,gtc\n2024-03-04,A,-10,,97.5,gtc",
        "Date;Ticker;Side;Qty;Limit Price;Stop Price;Time in Force\n"
        "2024.03.04;A;Buy;10;98,50;0;GTC\n2024.03.04;A;Sell;10;0;97,50;Good 'til Canceled",
        "date,symbol,qty,Order Type,Price,TIF\n2024-03-04,A,10,LMT,$98.50,GTC\n2024-03-04,A,-10,Stop,$97.50,GTC",
        "date,symbol,quantity,limit,S/L,valid\n2024-03-04,A,10,98.5,97.5,GTC",
        "date,symbol,quantity,limit,Trail %\n2024-03-05,A,10,98.5,\n2024-03-05,A,-10,,2.5",
    ],
)
def test_a_script_places_orders_under_the_usual_headings(tmp_path, text):
    assert sorted(told(scripted(tmp_path, text, [QUIET, (100, 100, 97, 99)]))) == [(-10, 97.5), (10, 98.5)]


def test_a_script_cancels_and_protects_a_weight(tmp_path):
    text = "date,symbol,weight,stop_loss,cancel\n2024-03-04,A,0.1,98,\n2024-03-05,A,,,yes"
    assert told(scripted(tmp_path, text, [QUIET, (100, 100, 97, 99)])) == [(100, 100), "cancelled"]


@pytest.mark.parametrize(
    ("column", "cell", "words"),
    [("valid", "week", "no validity"), ("trail", "5", "no fraction"), ("stop_loss", "5%", "no price")],
)
def test_a_script_names_a_cell_that_it_cannot_use(tmp_path, column, cell, words):
    with pytest.raises(InputError, match=f"line 2.*{words}"):
        scripted(tmp_path, f"date,symbol,quantity,{column}\n2024-03-04,A,10,{cell}", [QUIET])


def test_the_manuals_agent_and_environment_trade(monkeypatch):
    panel = market_of([(100, 101, 97, 99), (99, 103, 98.5, 101), QUIET])
    monkeypatch.setattr("paperdesk.load_panel", lambda *_: panel, raising=False)
    names = {}
    for code in blocks("docs/orders.md", "python"):
        exec(code, names)
    assert told(replay(names["Dip"](), panel, Terms(costs="none")))[:2] == [(100, 98), (-100, 101.92)]
    names["env"].reset()
    assert names["env"].step(1)[-1]["cash"] == 100_000 - 100 * 99


def test_the_fills_are_those_of_backtesting_py():
    pytest.importorskip("backtesting")
    from benchmarks.orders import same_fills

    assert len(same_fills(400)) == 6
