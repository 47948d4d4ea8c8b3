"""The compiled broker against the Decimal oracle, and against itself, on random markets."""

from collections import Counter
from datetime import timedelta
from math import isclose

import numpy as np
import pytest

from paperdesk.broker.broker import Broker
from paperdesk.broker.enums import Event, Reason, Request, RequestKind, display_name
from paperdesk.broker.terms import Terms

from .oracle import Bar, Oracle
from .oracle_rates import FED_TARGET_PERCENT
from .panels import panel_of
from .scenarios import BOARDS, Scenario

MARKETS = ("cn", "us", "crypto")
SEEDS = 160

EVERYWHERE = {
    *("trade", "dividend", "split", "delisting", "merger", "write off", "halt"),
    *("lot size", "suspension", "volume", "cash", "position cap", "gross exposure", "other leg", "delisted"),
    *("stale price", "misprint", "write back", "written off"),
    *("stop loss", "take profit", "drawdown halt", "flatten"),
}
ONLY_IN = {
    "cn": {"dividend tax", "price limit", "T+1", "no shorting"},
    "us": {"borrow fee", "interest", "short restriction", "day trading", "margin", "margin call"},
    "crypto": {"min notional", "no shorting"},
}

# The journal has no word for these rules, so the oracle counts them.
UNNAMED_EVERYWHERE = {
    *("fixed slippage", "half a tick", "most slippage", "impact continued", "impact reversed"),
    *("weights share the cash", "weight ends for cash", "weight waits for cash"),
    *("write-down", "value regained", "long written off"),
    *("change of ticker", "wait for a new ticker", "merger for shares", "merger for cash"),
    *("delisting return", "delisting haircut", "delisting after a write-down"),
}
UNNAMED_ONLY_IN = {
    "cn": {
        *(f"{outcome} on {board}" for outcome in ("fill", "price limit") for board in BOARDS),
        *("locked all day", "locked all day as ST", "locked as ST", "locked at the open", "locked off the tick"),
        *("locked by Beijing's rounding", "fund sold on the day"),
    },
    "us": {"symbol's borrow fee", "short written off", "delisted short"},
    "crypto": {"symbol's taker fee", "account's taker fee", "odd holding closed", "small holding closed"},
}


def told(entries, symbols):
    """Return the journal in the oracle's words."""
    return [
        (
            display_name(Event(entry["event"])),
            None if entry["event"] in (Event.HALT, Event.INTEREST) or entry["column"] < 0 else symbols[entry["column"]],
            *(float(entry[name]) for name in ("quantity", "fee", "cash")),
            *(display_name(Reason(entry[name])) or None for name in ("reason", "cause")),
        )
        for entry in entries
    ]


def assert_agree(broker, oracle, entries, where):
    """Compare the accounts after one bar, and the entries that it made."""
    account, expected = broker.accounts[0], oracle.journal
    assert told(entries, list(oracle.holdings)) == [
        (e.event, e.symbol, float(e.quantity), float(e.fee), float(e.cash), e.reason, e.cause) for e in expected
    ], where
    for entry, wanted in zip(entries, expected, strict=True):
        for name in ("price", "spread", "impact"):
            assert isclose(entry[name], getattr(wanted, name), rel_tol=1e-12, abs_tol=1e-12), f"{where}: {name}"
    assert (account["cash"], account["equity"]) == (float(oracle.cash), float(oracle.equity)), where
    assert list(broker.positions[0]["quantity"]) == [float(h.quantity) for h in oracle.holdings.values()], where
    unrounded = {"accrued_interest": oracle.interest, "accrued_borrow": oracle.borrow, "slippage": oracle.slippage}
    for name, amount in unrounded.items():
        assert isclose(account[name], amount, rel_tol=1e-10, abs_tol=1e-9), f"{where}: {name}"


def compare(market, seed):
    """Run one scenario through both, and count the events, reasons and other rules that it met."""
    scenario = Scenario(market, seed)
    broker, oracle, met, journal = Broker(scenario.panel, scenario.terms), scenario.oracle(), Counter(), []
    for row in range(len(scenario.times)):
        broker.advance()
        scenario.step(oracle, row)
        journal.append(broker.take_journal())
        assert_agree(broker, oracle, journal[-1], f"{market} seed {seed}, bar {row}")
        met.update(word for entry in oracle.journal for word in (entry.event, entry.reason, entry.cause) if word)
        oracle.journal.clear()
        scenario.act(row, broker, oracle)
    assert_books_balance(scenario, broker, oracle, np.concatenate(journal))
    return met + oracle.met


def assert_books_balance(scenario, broker, oracle, journal):
    account, positions, unit = broker.accounts[0], broker.positions[0], float(oracle.costs.unit)
    cash = scenario.cash + np.rint(journal["cash"] / unit).cumsum() * unit
    assert account["cash"] == pytest.approx(cash[-1] if len(cash) else scenario.cash, abs=unit / 10)

    moves = journal[journal["quantity"] != 0]
    received = moves["quantity"].copy()
    if scenario.market == "crypto":
        takers = np.array([float(oracle.costs.taker(holding)) for holding in oracle.holdings.values()])
        received *= 1 - takers[moves["column"]] * ((moves["event"] == Event.TRADE) & (received > 0))
    totals = np.bincount(moves["column"], received, len(positions))
    assert positions["quantity"] == pytest.approx(totals, abs=1e-7)

    values = float(sum(holding.value for holding in oracle.holdings.values()))
    accrued = account["accrued_interest"] + account["accrued_borrow"]
    worth = account["cash"] + values + positions["receivable"].sum() - accrued
    assert account["equity"] == broker.curves[0, -1] == pytest.approx(worth, abs=unit * 0.51)

    def paid(event):
        return journal["cash"][journal["event"] == event].sum()

    totals = {
        "fees": journal["fee"].sum(),
        "spread": journal["spread"].sum(),
        "impact": journal["impact"].sum(),
        "interest": -paid(Event.INTEREST),
        "borrow": -paid(Event.BORROW_FEE),
        "taxes": -paid(Event.DIVIDEND_TAX),
        "dividends": paid(Event.DIVIDEND) + positions["receivable"].sum(),
        "fills": np.count_nonzero(journal["quantity"][journal["event"] == Event.TRADE]),
    }
    assert {name: account[name] for name in totals} == pytest.approx(totals, abs=unit / 10)


@pytest.mark.parametrize("market", MARKETS)
def test_the_broker_agrees_with_the_oracle_and_meets_each_of_its_markets_rules(market):
    met = sum((compare(market, seed) for seed in range(SEEDS)), Counter())
    assert set(met) == EVERYWHERE | ONLY_IN[market] | UNNAMED_EVERYWHERE | UNNAMED_ONLY_IN[market]


def test_a_margin_loan_follows_each_change_of_the_feds_target():
    days = sorted({since - timedelta(before) for since, _ in FED_TARGET_PERCENT[1:] for before in (3, 2, 1, 0)})
    # The price rises faster than the loan, so that no margin call ends it.
    bars = [{"A": Bar(price, price + 1, price, price + 1)} for price in range(20, 20 + len(days))]
    broker = Broker(panel_of("us", ["A"], days, bars), Terms(cash=100_000, slippage=0))
    oracle = Oracle("us", ["A"], cash=100_000, slippage=0)
    for day, row in zip(days, bars, strict=True):
        broker.advance()
        oracle.step(day, row)
        assert_agree(broker, oracle, broker.take_journal(), day)
        oracle.journal.clear()
        if day == days[0]:
            broker.place([(0, Request(RequestKind.ORDER, 7_000))])
            oracle.place({"A": 7_000})
    assert oracle.cash < 0 < oracle.interest


def test_the_three_markets_cover_every_event_and_reason():
    # An adjustment is a split under another name, which test_rules covers. Waiting orders have their own tests.
    of_requests = [reason for reason in Reason if reason < Reason.BAD_PRICE]
    assert EVERYWHERE.union(*ONLY_IN.values()) == {display_name(code) for code in (*Event, *of_requests)} - {
        "",
        "adjustment",
    }


def random_requests(random, slots):
    return [
        (slot, Request(RequestKind.WEIGHT, random.uniform(-0.6, 0.9)))
        if random.random() < 0.5
        else (slot, Request(random.choice([RequestKind.ORDER, RequestKind.POSITION]), random.randint(-500, 900)))
        for slot in range(slots)
        if random.random() < 0.5
    ]


def state(broker, account=0):
    """Everything that an account holds, apart from its journal."""
    books, positions = broker.accounts[account], broker.positions[account]
    named = {name: books[name] for name in books.dtype.names if name != "entries"}
    return named | {name: list(positions[name]) for name in ("quantity", "entry", "request", "receivable")}


@pytest.mark.parametrize("market", MARKETS)
@pytest.mark.parametrize("seed", range(6))
def test_a_batch_equals_its_accounts_run_alone(market, seed):
    scenario, count = Scenario(market, seed), 8
    panel, terms, random = scenario.panel, scenario.terms, scenario.random

    def draw():
        return random.randrange(len(panel) - 5), random.sample(range(len(panel.symbols)), 2)

    def lone(row, columns):
        broker = Broker(panel.only([panel.symbols[column] for column in columns]), terms)
        broker.move_to(broker.panel, row)
        return broker

    rows, columns = zip(*(draw() for _ in range(count)), strict=True)
    batch = Broker(panel, terms, np.array(columns), recorded=False)
    batch.restart(slice(None), np.array(rows))
    alone, fills = list(map(lone, rows, columns)), 0
    for _ in range(50):
        batch.advance()
        for index, broker in enumerate(alone):
            broker.advance()
            assert state(batch, index) == state(broker)
            fills = max(fills, broker.accounts["fills"][0])
            if random.random() < 0.05:
                row, chosen = draw()
                batch.restart(np.array([index]), row, np.array([chosen]))
                alone[index] = lone(row, chosen)
            else:
                requests, together = random_requests(random, 2), random.random() < 0.2
                batch.place(requests, together, account=index)
                broker.place(requests, together)
    assert fills > 0


@pytest.mark.parametrize("market", MARKETS)
@pytest.mark.parametrize("seed", range(6))
def test_many_bars_at_once_equal_one_at_a_time(market, seed):
    scenario = Scenario(market, seed, length=240)
    leaping, stepping = (Broker(scenario.panel, scenario.terms) for _ in range(2))
    journal = []
    while stepping.accounts["row"][0] < len(scenario.panel) - 1:
        count = scenario.random.randint(1, 9)
        leaping.advance(count)
        for _ in range(count):
            stepping.advance()
            journal += stepping.take_journal().tolist()
        assert state(leaping) == state(stepping)
        requests = random_requests(scenario.random, len(scenario.symbols))
        leaping.place(requests)
        stepping.place(requests)
    assert journal
    assert leaping.take_journal().tolist() == journal
    assert (leaping.curves == stepping.curves).all()
