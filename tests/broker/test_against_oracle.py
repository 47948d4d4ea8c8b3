"""The compiled broker against the Decimal oracle, and against itself, on random markets."""

from collections import Counter

import numpy as np
import pytest

from paperdesk.broker.broker import Broker
from paperdesk.broker.codes import Event, Reason, Request, spoken

from .scenarios import Scenario

MARKETS = ("cn", "us", "crypto")
SEEDS = 160

EVERYWHERE = {
    *("trade", "dividend", "split", "delisting", "merger", "halt"),
    *("lot size", "suspension", "volume", "cash", "position cap", "gross exposure", "other leg", "delisted"),
    *("stop loss", "take profit", "drawdown halt", "flatten"),
}
ONLY_IN = {
    "cn": {"dividend tax", "price limit", "T+1", "no shorting"},
    "us": {"borrow fee", "short restriction", "day trading", "margin", "margin call"},
    "crypto": {"min notional", "no shorting"},
}


def told(entries, symbols):
    """The journal in the oracle's words."""
    return [
        (
            spoken(Event(entry["event"])),
            None if entry["event"] == Event.HALT else symbols[entry["column"]],
            *(float(entry[name]) for name in ("quantity", "fee", "cash")),
            *(spoken(Reason(entry[name])) or None for name in ("reason", "cause")),
        )
        for entry in entries
    ]


def compare(market, seed):
    """Run one scenario through both, and count the events and reasons that it met."""
    scenario = Scenario(market, seed)
    broker, oracle, met = Broker(scenario.panel, scenario.terms), scenario.oracle(), Counter()
    account, positions, journal = broker.accounts[0], broker.positions[0], []
    for row in range(len(scenario.times)):
        broker.advance()
        scenario.step(oracle, row)
        where = f"{market} seed {seed}, bar {row}"
        entries, expected, oracle.journal = broker.take_journal(), oracle.journal, []
        journal.append(entries)

        assert told(entries, scenario.symbols) == [
            (e.event, e.symbol, float(e.quantity), float(e.fee), float(e.cash), e.reason, e.cause) for e in expected
        ], where
        assert np.allclose(entries["price"], [float(entry.price) for entry in expected], 1e-13, 0), where
        assert (account["cash"], account["equity"]) == (float(oracle.cash), float(oracle.equity)), where
        assert list(positions["quantity"]) == [float(h.quantity) for h in oracle.holdings.values()], where
        met.update(word for entry in expected for word in (entry.event, entry.reason, entry.cause) if word)
        scenario.act(row, broker, oracle)
    assert_books_balance(scenario, broker, np.concatenate(journal))
    return met


def assert_books_balance(scenario, broker, journal):
    account, positions, unit = broker.accounts[0], broker.positions[0], 1 / broker.accounts["scale"][0]
    cash = scenario.cash + np.rint(journal["cash"] / unit).cumsum() * unit
    assert account["cash"] == pytest.approx(cash[-1] if len(cash) else scenario.cash, abs=unit / 10)

    received = journal["quantity"].copy()
    if scenario.market == "crypto" and scenario.costs:
        received[(journal["event"] == Event.TRADE) & (received > 0)] *= 0.999
    totals = np.bincount(journal["column"], received, len(positions))
    assert positions["quantity"] == pytest.approx(totals, abs=1e-7)

    values = np.nan_to_num(scenario.panel.bars["mark"][-1]) @ positions["quantity"]
    worth = account["cash"] + values + positions["receivable"].sum()
    assert account["equity"] == broker.curves[0, -1] == pytest.approx(worth, abs=unit * 0.51)

    def paid(event):
        return journal["cash"][journal["event"] == event].sum()

    totals = {
        "fees": journal["fee"].sum(),
        "borrow": -paid(Event.BORROW_FEE),
        "taxes": -paid(Event.DIVIDEND_TAX),
        "dividends": paid(Event.DIVIDEND) + positions["receivable"].sum(),
        "fills": np.count_nonzero(journal["quantity"][journal["event"] == Event.TRADE]),
    }
    assert {name: account[name] for name in totals} == pytest.approx(totals, abs=unit / 10)


@pytest.mark.parametrize("market", MARKETS)
def test_the_broker_agrees_with_the_oracle_and_meets_each_of_its_markets_rules(market):
    met = sum((compare(market, seed) for seed in range(SEEDS)), Counter())
    assert set(met) == EVERYWHERE | ONLY_IN[market]


def test_the_three_markets_cover_every_event_and_reason():
    # An adjustment is a split under another name, which test_rules covers.
    assert EVERYWHERE.union(*ONLY_IN.values()) == {spoken(code) for code in (*Event, *Reason)} - {"", "adjustment"}


def random_requests(random, slots):
    return [
        (slot, Request.WEIGHT, random.uniform(-0.6, 0.9))
        if random.random() < 0.5
        else (slot, Request(random.randint(1, 2)), random.randint(-500, 900))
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
