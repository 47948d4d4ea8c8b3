"""What the queries work out from the ledger, against the broker's own arrays on random markets that meet every rule."""

from collections import Counter
from dataclasses import astuple

import numpy as np
import pytest
from paperdesk.daemon.queries.positions import positions_report
from paperdesk.daemon.queries.ticket import next_orders
from paperdesk.daemon.queries.today import sources_of_profit
from paperdesk.daemon.queries.trades import account_trades
from paperdesk.storage.account_record import AccountRecord
from paperdesk.storage.books import Bookkeeper, to_json
from paperdesk.storage.inputs import record_inputs
from paperdesk.storage.ledger import Ledger, RawConnection
from paperdesk.storage.reader import Reader
from paperdesk.storage.steps import StepRow, append_step
from paperdesk.storage.tables import Account, SessionStart, SettingsVersion

from paperdesk import Agent
from paperdesk.market.times import interval_name, utc_datetime
from paperdesk.selection import Selection
from paperdesk.step import Trader
from tests.broker.scenarios import Scenario

MARKETS = ("cn", "us", "crypto")
KNOWN_AT_THE_CLOSE = ("", "lot size", "no shorting", "position cap")


class RecordedScenario:
    """Writes a scenario's steps to a ledger as the daemon does."""

    def __init__(self, session, folder, market, seed):
        self.scenario = scenario = Scenario(market, seed)
        self.panel, self.oracle = scenario.panel, scenario.oracle()
        self.ledger, self.reader = RawConnection.of(session), Reader(session, folder)
        trader = Trader(Agent(), self.panel, scenario.terms)
        self.broker = trader.broker
        self.unit = 10.0**-self.broker.currency.decimals
        facts = {"agent": "", "market": market, "interval": interval_name(self.panel.interval), "started_at": 0}
        self.account = Account(name=str(seed), currency=self.broker.currency.name, initial_cash=scenario.cash, **facts)
        session.add(self.account)
        session.flush()
        config = scenario.terms.model_dump(mode="json")
        self.version = SettingsVersion(account_id=self.account.id, since=0, config=config)
        session.add(self.version)
        session.flush()
        layout = to_json({"securities": list(map(astuple, self.panel.securities))})
        self.ledger.insert(SessionStart, [(self.account.id, 0, layout, "{}")])
        self.bookkeeper = Bookkeeper(self.ledger, self.account.id, False, trader)
        self.record = AccountRecord(self.reader, self.account)

    def step(self, row):
        """Take and record a step, and return its journal."""
        self.broker.advance()
        self.scenario.step(self.oracle, row)
        self.scenario.act(row, self.broker, self.oracle)
        label, totals = self.panel.clock["time"].item(row), self.broker.accounts[0]
        record_inputs(self.ledger, self.account.id, self.panel, row, 0)
        entries = self.bookkeeper.save(0, ("{}", None))
        balances = totals["equity"].item(), totals["cash"].item(), 0.0
        append_step(
            self.ledger, StepRow(self.account.id, label, label, label, False, self.version.id, *balances, "", None)
        )
        self.reader.session.expire_all()
        return entries

    def totals(self):
        """The account's equity, dividends and costs so far."""
        totals = self.broker.accounts[0]
        costs = ("fees", "taxes", "borrow", "interest", "accrued_borrow", "accrued_interest")
        return np.array([totals["equity"], totals["dividends"], sum(totals[name] for name in costs)])


def check_ticket(run, ticket, entries, row, met):
    """The next bar asks for the ticket's trades and no others, unless it brings an action that no ticket can know."""
    bars = run.panel.bars[row]
    if bars["dividend"].any() or (bars["split"] != 1).any() or any(entry.event != "trade" for entry in entries):
        return
    if run.broker.accounts[0]["halted"] or any(entry.reason == entry.cause != "" for entry in entries):
        return
    orders = {order["symbol"]: order for order in ticket}
    is_estimated = run.scenario.terms.estimates_slippage  # the next bar has new estimates of the costs
    for entry in entries:
        if entry.reason in ("stop loss", "take profit", "margin call", "written off", "flatten", "drawdown halt"):
            continue  # a request that a forced close overrules
        order = orders[entry.symbol]
        if is_estimated and order["request"] == "weight" and order["side"] == "buy":
            continue
        assert order["wanted"] == pytest.approx(entry.wanted, abs=1e-7)
        is_held_up = any(each["reason"] for each in ticket) or any(
            each.reason not in KNOWN_AT_THE_CLOSE for each in entries
        )
        if not is_held_up and order["cut"] in KNOWN_AT_THE_CLOSE:
            assert (order["quantity"], order["cut"]) == (pytest.approx(abs(entry.quantity), abs=1e-7), entry.reason)
            met.update([order["request"], entry.reason])
    # The journal notes the refusal of a standing target only once.
    assert all(order["reason"] for order in ticket if order["symbol"] not in {entry.symbol for entry in entries})


def check(session, folder, market, seed):
    run, met = RecordedScenario(session, folder, market, seed), Counter()
    reader, clock = run.reader, run.panel.clock
    ticket, history, before = [], {}, np.array([run.scenario.cash, 0, 0])
    for row, label in enumerate(clock["time"].tolist()):
        entries = run.step(row)
        met.update(entry.event for entry in entries)
        check_ticket(run, ticket, entries, row, met)
        snapshot = reader.snapshot(run.account)
        ticket = next_orders(reader, run.record, snapshot)
        if row + 1 == len(clock) or clock["day"][row + 1] != clock["day"][row]:
            profit, dividends, costs = run.totals() - before
            found = sources_of_profit(reader, run.record, snapshot.step, profit)
            # Each position's value is rounded, and a fee in kind is known to a unit.
            assert (found["dividends"], found["costs"]) == pytest.approx(
                (dividends, costs), abs=max(6 * run.unit, 1e-4)
            )
            before = run.totals()
            history[label] = {
                held.symbol: (held.quantity, held.written_down) for held in snapshot.positions if held.quantity
            }

    totals, trades = run.broker.accounts[0], account_trades(reader, run.account)
    figures = trades.figures()
    assert figures["profit"] == pytest.approx(totals["equity"] - run.scenario.cash, abs=run.unit / 2)
    assert sum(trip.dividends for trip in trades.trips) == pytest.approx(totals["dividends"], abs=run.unit)
    assert {trip.symbol for trip in trades.trips if trip.closed is None} == set(history[max(history)])
    for label in list(history)[::7]:
        then = positions_report(reader, run.account.name, Selection(last=utc_datetime(label)))[run.account.name]
        found = {held["symbol"]: (held["quantity"], held["written_down"]) for held in then["positions"]}
        assert found == {symbol: pytest.approx(held, abs=1e-6) for symbol, held in history[label].items()}
    return met


def check_all(folder, market, seeds):
    ledger = Ledger(folder)
    with ledger.session() as session:
        met = sum((check(session, folder, market, seed) for seed in seeds), Counter())
    ledger.close()
    return set(met)


@pytest.mark.parametrize("market", MARKETS)
def test_the_ticket_the_movers_the_round_trips_and_earlier_positions_agree_with_the_broker(tmp_path, market):
    assert check_all(tmp_path, market, range(2)) >= {"order", "dividend", "split"}


@pytest.mark.slow
@pytest.mark.parametrize("market", MARKETS)
def test_they_agree_through_every_corporate_action(tmp_path, market):
    requests = {"order", "position", "weight", "lot size", "position cap"}
    assert check_all(tmp_path, market, range(40)) >= requests | {"merger", "delisting", "write off", "write back"}
