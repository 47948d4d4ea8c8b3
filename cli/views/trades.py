"""The screen of `trades`."""

from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from paperdesk.reporting.text import price, quantity, short_label
from paperdesk.reporting.trades_text import describe_averages, describe_profit, describe_round_trips, holding_time

from ..output import coloured_money, coloured_return, plain
from .columns import fitted_table

Rows = list[dict[str, Any]]

_BEST_AND_WORST = 5
_LEAST_NEEDED = ("Opened", "Quantity", "Entry, Exit", "Name", "Ended by")


def render_trades(report: dict[str, Any], by_symbol: bool) -> RenderableType:
    """Return each account's round trips and its best and worst symbols, or with `by_symbol` only all its symbols."""
    parts: list[RenderableType] = []
    for name, account in report["accounts"].items():
        parts += [Text(), plain(name, "bold reverse")]
        if not account["by_symbol"]:
            parts.append(Text("No trades."))
            continue
        if account["closed"] and not by_symbol:
            is_cut = len(account["closed"]) < account["round_trips"]
            title = f"Closed: the last {len(account['closed']):,}; --last 0 shows all" if is_cut else "Closed"
            parts += [Text(title, "bold"), _closed(account["closed"]), Text()]
        if account["open"] and not by_symbol:
            parts += [Text("Open", "bold"), _open(account["open"]), Text()]
        if by_symbol or len(account["by_symbol"]) > 1:
            parts += [*_symbols(account["by_symbol"], by_symbol), Text()]
        sentences = describe_round_trips(account), describe_averages(account), describe_profit(account)
        parts += map(plain, filter(None, sentences))
    return Group(*parts[1:]) if parts else Text("No trades.")


def _closed(trips: Rows) -> RenderableType:
    has_shorts = any(trip["side"] == "short" for trip in trips)
    headings = ["Symbol", "Name", "Side", "Opened", "Closed", "Held", "Quantity", "Entry", "Exit", "Profit", "Return"]
    rows = (
        [
            *(
                trip["symbol"],
                trip["name"],
                trip["side"] if has_shorts else "",
                short_label(trip["opened"]),
                short_label(trip["closed"]),
            ),
            *(holding_time(trip["holding_days"]), _size(trip["quantity"])),
            *(price(trip["entry_price"]), price(trip["exit_price"]), *_result(trip), trip["ended_by"]),
        ]
        for trip in trips
    )
    return fitted_table([*headings, "Ended by"], rows, _LEAST_NEEDED)


def _size(amount: float) -> str:
    """Format a closed quantity, which an adjustment may have restated as a long fraction."""
    return quantity(round(amount, 2) if amount >= 10 else amount)


def _open(trips: Rows) -> RenderableType:
    has_shorts = any(trip["side"] == "short" for trip in trips)
    headings = ["Symbol", "Name", "Side", "Opened", "Held", "Quantity", "Entry", "Profit", "Return"]
    rows = (
        [
            *(trip["symbol"], trip["name"], trip["side"] if has_shorts else "", short_label(trip["opened"])),
            *(holding_time(trip["holding_days"]), quantity(trip["held"]), price(trip["entry_price"]), *_result(trip)),
        ]
        for trip in trips
    )
    return fitted_table(headings, rows, ["Entry", "Quantity", "Name"])


def _result(trip: dict[str, Any]) -> list[str | Text]:
    return [coloured_money(trip["profit"]), "" if trip["return"] is None else coloured_return(trip["return"])]


def _symbols(symbols: Rows, everything: bool) -> list[RenderableType]:
    title = "By symbol"
    if not everything and len(symbols) > 2 * _BEST_AND_WORST:
        title += f": the best and worst of {len(symbols):,}; --by-symbol shows all"
        symbols = symbols[:_BEST_AND_WORST] + symbols[-_BEST_AND_WORST:]
    rows = (
        [
            *(each["symbol"], each["name"], f"{each['round_trips']:,}"),
            "" if each["win_rate"] is None else f"{each['win_rate']:.0%}",
            coloured_money(each["open_profit"]) if each["open_profit"] else "",
            coloured_money(each["profit"]),
        ]
        for each in symbols
    )
    headings = ["Symbol", "Name", "Round trips", "Win rate", "Still open", "Profit"]
    return [Text(title, "bold"), fitted_table(headings, rows, ["Still open"])]
