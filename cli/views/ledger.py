"""`positions`, `orders`, `fills` and `log`."""

from collections.abc import Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from paperdesk.broker.enums import Reason, RequestKind, display_name
from paperdesk.market.times import moment
from paperdesk.reporting.idle_holdings import NOTABLE_IDLE_DAYS, describe_idle
from paperdesk.reporting.text import bar_label, money, price, quantity, short_label

from ...storage.reader import Reader
from ...storage.tables import Account, Entry, Position
from ..output import gain, plain, table

Records = list[dict[str, Any]]


def positions(ledger: Reader, name: str | None) -> Records:
    return [
        {"account": account.name, **_position(held, mark, standing.step.equity if standing.step else 0.0)}
        for account in ledger.accounts(name)
        for standing in [ledger.standing(account)]
        for held, mark in standing.positions
        if held.quantity
    ]


def _position(held: Position, mark: float, equity: float) -> dict[str, Any]:
    worth = mark * (1 - held.written_down)
    return {
        "symbol": held.symbol,
        "quantity": held.quantity,
        "cost": held.entry,
        "price": mark,
        "value": held.quantity * worth,
        "weight": held.quantity * worth / equity if equity else 0.0,
        "gain": (worth / held.entry - 1) * (1 if held.quantity > 0 else -1) if held.entry > 0 else 0.0,
        "idle_days": held.idle_days,
        "written_down": held.written_down,
    }


def render_positions(records: Records) -> RenderableType:
    columns = {
        "Quantity": quantity,
        "Cost": price,
        "Price": price,
        "Value": money,
        "Weight": "{:.1%}".format,
        "Gain": gain,
    }
    rows = ([r["account"], r["symbol"], *(shown(r[name.lower()]) for name, shown in columns.items())] for r in records)
    idle = [
        plain(f"{r['account']}: {r['symbol']} has had {describe_idle(r['idle_days'], r['written_down'])}.", "yellow")
        for r in records
        if r["idle_days"] >= NOTABLE_IDLE_DAYS
    ]
    return Group(table(["Account", "Symbol"], list(columns), rows), *idle) if records else Text("Nothing is held.")


def trade(entry: Entry, account: Account) -> dict[str, Any]:
    decimals = account.currency_rules().decimals
    return {
        "account": account.name,
        "time": bar_label(entry.bar, account.interval),
        **{key: getattr(entry, key) for key in ("symbol", "wanted", "quantity", "price", "fee", "reason", "cause")},
        **{key: round(getattr(entry, key), decimals) for key in ("spread", "impact")},
    }


def fills(ledger: Reader, name: str | None, most: int | None, filled_only: bool = True) -> Records:
    accounts = {account.id: account for account in ledger.accounts(name)}
    entries = ledger.trades(list(accounts.values()), filled_only, most)
    return [trade(entry, accounts[entry.account_id]) for entry in entries]


def render_fills(records: Records) -> RenderableType:
    rows = ([*_place(r), quantity(r["quantity"], True), price(r["price"]), money(r["fee"])] for r in records)
    return table(["Account", "Bar", "Symbol"], ["Quantity", "Price", "Fee"], rows) if records else Text("No fills.")


def _place(trade: dict[str, Any]) -> list[str]:
    return [trade["account"], short_label(trade["time"]), trade["symbol"]]


def sizes(trade: dict[str, Any]) -> list[str]:
    """What was wanted, and what was permitted."""
    return [quantity(trade["wanted"], True), quantity(trade["quantity"], True)]


def orders(ledger: Reader, name: str | None, most: int | None) -> dict[str, Records]:
    waiting = [
        {
            "account": account.name,
            "symbol": held.symbol,
            "request": display_name(RequestKind(held.request)) or "position",
            "amount": held.amount,
            "reason": display_name(Reason(held.refused)),
            "cause": display_name(Reason(held.forced)),
        }
        for account in ledger.accounts(name)
        for held, _ in ledger.standing(account).positions
        if held.request or held.forced
    ]
    return {"waiting": waiting, "past": fills(ledger, name, most, filled_only=False)}


def render_orders(report: dict[str, Records]) -> RenderableType:
    past = ([*_place(r), *sizes(r), outcome(r)] for r in report["past"])
    waiting = (
        [r["account"], r["symbol"], request_text(r["request"], r["amount"]), _remark(r)] for r in report["waiting"]
    )
    return Group(
        table(["Account", "Bar", "Symbol"], ["Wanted", "Filled"], past, "Outcome")
        if report["past"]
        else "No orders yet.",
        Text(),
        table(["Waiting in", "Symbol", "Request"], [], waiting, "Remark")
        if report["waiting"]
        else "Nothing is waiting.",
    )


def _remark(waiting: dict[str, Any]) -> str:
    return "; ".join(filter(None, [waiting["cause"], waiting["reason"] and f"held up by {waiting['reason']}"]))


def request_text(request: str, amount: float) -> str:
    if request == "order":
        return f"{'buy' if amount > 0 else 'sell'} {quantity(abs(amount))}"
    if not amount:
        return "close"
    return f"hold {amount:.2%} of equity" if request == "weight" else f"hold {quantity(amount)}"


def outcome(trade: dict[str, Any]) -> str:
    result = f"{'cut' if trade['quantity'] else 'refused'}: {trade['reason']}" if trade["reason"] else "filled"
    return f"{result} ({trade['cause']})" if trade["cause"] else result


def event_text(entry: Entry) -> str:
    shares = f" {quantity(entry.quantity, True)} shares" if entry.quantity else ""
    cash = f" cash {'+' if entry.cash > 0 else ''}{money(entry.cash)}" if entry.cash else ""
    subject = {"halt": "drawdown halt", "interest": "interest on the margin loan"}.get(entry.event)
    return f"{subject or f'{entry.symbol} {entry.event}'}:{shares}{cash}".rstrip(":")


def log(ledger: Reader, name: str | None, most: int | None) -> Records:
    accounts: Sequence[Account] = ledger.accounts(name)
    names = {account.id: account.name for account in accounts}
    lines = [(notice.at, notice.account, notice.level, notice.message) for notice in ledger.notices(name, most)]
    for entry, closed_at in reversed(ledger.other_entries(accounts, most)):
        lines.append((closed_at, names[entry.account_id], "info", event_text(entry)))
    for change in ledger.rule_changes(accounts):
        lines.append((change.closed_at, names[change.account_id], "warning", change.note))
    return [
        {"time": moment(at).isoformat(timespec="seconds"), "account": account, "level": level, "message": message}
        for at, account, level, message in sorted(lines, key=lambda line: line[0])[-(most or 0) :]
    ]


def render_log(records: Records) -> RenderableType:
    colours = {"error": "red", "warning": "yellow"}
    rows = (
        [r["time"][:16].replace("T", " "), r["account"] or "", plain(r["message"], colours.get(r["level"], ""))]
        for r in records
    )
    return table([], ["Time (UTC)", "Account"], rows, "Event")
