"""What each account holds, at its last close or at an earlier one, for `positions`."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from paperdesk.metrics.round_trips import RoundTripMatcher
from paperdesk.reporting.text import bar_label
from paperdesk.selection import EVERYTHING, Selection

from ...storage.account_record import AccountRecord, Balances
from ...storage.reader import Reader
from ...storage.tables import Account, Position

POSITION_COLUMNS = (
    *("account", "time", "symbol", "name", "quantity", "cost", "price", "value", "weight", "gain"),
    *("idle_days", "written_down", "currency", "cash", "equity"),
)


class Held(NamedTuple):
    """An open position at a bar's close."""

    symbol: str
    quantity: float
    cost: float
    price: float
    idle_days: int
    written_down: float

    @property
    def value(self) -> float:
        return self.quantity * self.price * (1 - self.written_down)


def positions(reader: Reader, name: str | None = None, selection: Selection = EVERYTHING) -> list[dict[str, Any]]:
    """Return a dict of POSITION_COLUMNS for each position of the account `name`, or of all, at the selection's end."""
    return position_rows(positions_report(reader, name, selection))


def position_rows(report: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the positions of a report as one table, in which each row has its account's cash and equity too."""
    rows = ({"account": name} | account | held for name, account in report.items() for held in account["positions"])
    return [{column: row[column] for column in POSITION_COLUMNS} for row in rows]


def positions_report(reader: Reader, name: str | None = None, selection: Selection = EVERYTHING) -> dict[str, Any]:
    """Return by account the selected positions, largest first, with the cash and the equity."""
    return {account.name: _account(reader, account, selection) for account in reader.accounts(name)}


def _account(reader: Reader, account: Account, selection: Selection) -> dict[str, Any]:
    record = AccountRecord(reader, account)
    where = record.select(selection)
    step = record.balances(where.last)
    holdings = _holdings(reader, record, step) if step else []
    cash, equity = (step.cash, step.equity) if step else (account.initial_cash, account.initial_cash)
    selected = sorted((held for held in holdings if where.has_symbol(held.symbol)), key=lambda held: -abs(held.value))
    unselected = sum(held.value for held in holdings if not where.has_symbol(held.symbol))
    return {
        "time": step and bar_label(step.bar, account.interval),
        "currency": account.currency,
        "positions": [_row(record, held, equity) for held in selected],
        "other_positions": unselected,
        "cash": cash,
        # Dividends due, less the borrow fees and interest that have not yet been charged.
        "accrued": round(equity - cash - sum(held.value for held in holdings), record.currency.decimals) + 0.0,
        "equity": equity,
    }


def _row(record: AccountRecord, held: Held, equity: float) -> dict[str, Any]:
    return held._asdict() | {
        "name": record.name_of(held.symbol),
        "value": held.value,
        "weight": held.value / equity if equity else 0.0,
        "gain": (held.value / held.quantity / held.cost - 1) * (1 if held.quantity > 0 else -1)
        if held.cost > 0
        else 0.0,
    }


def _holdings(reader: Reader, record: AccountRecord, step: Balances) -> list[Held]:
    if step == record.balances():
        return present_holdings(record, step.bar, reader.snapshot(record.account).positions)
    # The ledger keeps only the newest positions, so earlier ones follow from the journal.
    matcher = RoundTripMatcher(record.venue, record.ex_date)
    matcher.add(record.entries(last=step.bar))
    quantities = {symbol: round(trip.held * trip.side, 8) for symbol, trip in matcher.open.items()}
    return [
        held._replace(cost=matcher.open[held.symbol].average_cost)
        for held in earlier_holdings(record, step.bar, quantities)
    ]


def present_holdings(record: AccountRecord, label: int, stored: Iterable[Position]) -> list[Held]:
    """Return the open ones among an account's stored positions, valued at its newest bar."""
    stored = [held for held in stored if held.quantity]
    marks = _marks(record, label, [held.symbol for held in stored])
    return [Held(p.symbol, p.quantity, p.entry, marks[p.symbol], p.idle_days, p.written_down) for p in stored]


def earlier_holdings(record: AccountRecord, label: int, quantities: Mapping[str, float]) -> list[Held]:
    """Return these quantities as the broker valued them at an earlier bar. Their cost is left at zero."""
    symbols = [symbol for symbol, quantity in quantities.items() if quantity]
    marks, idle_days = _marks(record, label, symbols), record.idle_days(label, symbols)
    start, end = record.venue.write_down_days
    holdings = []
    for symbol in symbols:
        days = idle_days.get(symbol, 0)
        written_down = min(max((days - start) / (end - start), 0.0), 1.0) if quantities[symbol] > 0 else 0.0
        holdings.append(Held(symbol, quantities[symbol], 0.0, marks[symbol], days, written_down))
    return holdings


def _marks(record: AccountRecord, label: int, symbols: list[str]) -> dict[str, float]:
    quotes = record.quotes(label, symbols)
    return dict.fromkeys(symbols, 0.0) | {symbol: quote.mark for symbol, quote in quotes.items() if quote.mark > 0}
