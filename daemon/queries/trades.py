"""The round trips of a desk's accounts, or of a replay's folder, for `trades`."""

from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from paperdesk.errors import InputError
from paperdesk.metrics.round_trips import Holding, RoundTripMatcher
from paperdesk.metrics.trades import TRADES_FILE, Trades
from paperdesk.selection import EVERYTHING, Selection

from ...storage.account_record import AccountRecord
from ...storage.reader import Reader
from ...storage.tables import Account
from .positions import present_holdings


def trades_report(
    reader: Reader, name: str | None = None, limit: int | None = None, selection: Selection = EVERYTHING
) -> dict[str, Any]:
    """Return the figures and the round trips of the account `name`, or of all, with the last `limit` closed ones."""
    accounts = reader.accounts(name)
    return {"accounts": {each.name: account_trades(reader, each).report(selection, limit) for each in accounts}}


def replay_trades_report(folder: Path, limit: int | None = None, selection: Selection = EVERYTHING) -> dict[str, Any]:
    """Return the same report for the folder that `replay --out` wrote, with the agent as its one account."""
    path = folder / TRADES_FILE
    fix = "`paperdesk replay` writes it with --out."
    if not path.is_file():
        raise InputError(f"{folder} has no {TRADES_FILE}, so it is no replay's folder. {fix}")
    try:
        trades = TypeAdapter(Trades).validate_json(path.read_bytes())
        return {"accounts": {trades.account: trades.report(selection, limit)}}
    except (ValidationError, ArithmeticError, ValueError):
        raise InputError(f"{path} is damaged, or of another release. {fix}") from None


def account_trades(reader: Reader, account: Account) -> Trades:
    """Return all of an account's round trips, with the open ones valued at its last close."""
    record = AccountRecord(reader, account)
    matcher = RoundTripMatcher(record.venue, record.ex_date)
    last = record.balances()
    interest = 0.0
    if last:
        totals = reader.books(account).all_totals()
        interest = totals["interest"] + totals["accrued_interest"]
        matcher.add(record.entries())
        positions = reader.positions(account)
        values = {held.symbol: held.value for held in present_holdings(record, last.bar, positions)}
        holdings = (
            Holding(p.symbol, p.quantity, values.get(p.symbol, 0.0), p.receivable, p.accrued_borrow) for p in positions
        )
        matcher.mark_to_market(last.bar, holdings)
    return Trades(
        account=account.name,
        market=record.market,
        interval=record.interval,
        currency=account.currency,
        decimals=record.currency.decimals,
        last_bar=last.bar if last else 0,
        interest=interest,
        trips=matcher.trips,
        names={symbol: record.name_of(symbol) for symbol in {trip.symbol for trip in matcher.trips}},
    )
