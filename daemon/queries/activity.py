"""The accounts' orders, fills and log.

A query covers the account `name`, or else every active account. A `limit` keeps only that many of the newest rows,
among those of the `selection`.
"""

import re
from operator import itemgetter
from typing import Any

from paperdesk.market.times import utc_datetime
from paperdesk.reporting.orders import order_status
from paperdesk.reporting.text import money, quantity
from paperdesk.selection import EVERYTHING, Selection

from ...storage.account_record import AccountRecord
from ...storage.reader import Reader
from ...storage.tables import JournalEntry
from .orders import describe_trade
from .ticket import next_orders

Rows = list[dict[str, Any]]

FILL_COLUMNS = ("account", "time", "symbol", "name", "quantity", "price", "fee", "spread", "impact", "cause", "kind")
ORDER_ROW_COLUMNS = (
    *("account", "status", "time", "symbol", "name"),
    *("wanted", "quantity", "price", "fee", "reason", "cause"),
    *("order", "kind", "limit", "stop", "left"),
)
LOG_COLUMNS = ("time", "account", "level", "symbol", "message")
_ACCOUNT_EVENTS = {"halt": "drawdown halt", "interest": "interest on the margin loan"}  # these concern no symbol


def fills(
    reader: Reader,
    name: str | None = None,
    limit: int | None = None,
    selection: Selection = EVERYTHING,
    filled_only: bool = True,
) -> Rows:
    """Return the last `limit` fills of the account `name`, or of all. Without `filled_only`, refusals count too."""
    rows = {}
    for account in reader.accounts(name):
        record = AccountRecord(reader, account)
        for entry in reader.trades(account, record.select(selection), filled_only, limit):
            rows[entry.id] = describe_trade(entry, account) | {"name": record.name_of(entry.symbol)}
    return [rows[number] for number in sorted(rows)[-(limit or 0) :]]


def orders(
    reader: Reader, name: str | None = None, limit: int | None = None, selection: Selection = EVERYTHING
) -> dict[str, Rows]:
    """Return the `past` orders, whether filled or refused, and those `waiting`, unless the span ends before them."""
    waiting = []
    for account in reader.accounts(name):
        record, snapshot = AccountRecord(reader, account), reader.snapshot(account)
        where = record.select(selection)
        if snapshot.step and snapshot.step.bar <= where.last:
            waiting += [order for order in next_orders(reader, record, snapshot) if where.has_symbol(order["symbol"])]
    return {"waiting": waiting, "past": fills(reader, name, limit, selection, filled_only=False)}


def order_rows(report: dict[str, Rows]) -> Rows:
    """Return the result of `orders` as one table with a `status`, in which a waiting order has filled nothing yet."""
    past = [order | {"status": order_status(order)} for order in report["past"]]
    unfilled = {"status": "waiting", "quantity": 0.0, "price": None}
    return past + [
        order | unfilled | {"order": order["id"], "reason": order["reason"] or order["cut"]}
        for order in report["waiting"]
    ]


def log(reader: Reader, name: str | None = None, limit: int | None = None, selection: Selection = EVERYTHING) -> Rows:
    """Return the last `limit` notices, dividends, splits, charges and rule changes as dicts, oldest first.

    With symbols selected, a notice is kept if it names one of them.
    """
    rows = []
    first, last = selection.in_utc()
    spellings = set(selection.symbols)

    def add(time: float, account: str | None, level: str, message: str, symbol: str | None = None) -> None:
        rows.append({"time": time, "account": account, "level": level, "symbol": symbol, "message": message})

    for account in reader.accounts(name):
        where = AccountRecord(reader, account).select(selection)
        spellings |= where.symbols
        for entry, closed_at in reversed(reader.non_trade_entries(account, where, limit)):
            symbol = None if entry.event in _ACCOUNT_EVENTS else entry.symbol
            if symbol or not spellings:
                add(closed_at, account.name, "info", describe_event(entry), symbol)
        for change in reader.rule_changes([account]):
            if first <= change.closed_at <= last and not spellings:
                add(change.closed_at, account.name, "warning", change.note)
    names_symbol = re.compile(rf"(?<![\w/.])(?:{'|'.join(map(re.escape, spellings))})(?![\w/]|\.\w)").search
    for notice in reader.notices(name, None if spellings else limit, first, last):
        if not spellings or names_symbol(notice.message):
            add(notice.at, notice.account, notice.level, notice.message)
    rows.sort(key=itemgetter("time"))
    newest = rows[-limit:] if limit else rows
    return [row | {"time": utc_datetime(row["time"]).isoformat(timespec="seconds")} for row in newest]


def describe_event(entry: JournalEntry) -> str:
    """Return a line for a ledger entry that is not a trade, such as "KO dividend: cash +48.50"."""
    event = _ACCOUNT_EVENTS.get(entry.event, f"{entry.symbol} {entry.event}")
    event += " for a dividend or split" * (entry.event == "adjustment")
    changes = []
    if entry.quantity:
        changes.append(f"{quantity(entry.quantity, signed=True)} share{'s' * (abs(entry.quantity) != 1)}")
    if entry.cash:
        changes.append(f"cash {'+' * (entry.cash > 0)}{money(entry.cash)}")
    return f"{event}: {', '.join(changes)}" if changes else event
