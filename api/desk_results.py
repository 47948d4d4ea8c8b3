"""The results of `today`, `why`, `verdict` and `verify`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from paperdesk.display import TextTable
from paperdesk.errors import InputError, join_names, suggest
from paperdesk.reporting.orders import describe_status
from paperdesk.reporting.text import money, percent, price, quantity, rough_money, signed_money

from ..daemon.queries.activity import FILL_COLUMNS
from ..daemon.queries.ticket import ORDER_COLUMNS
from ..daemon.verdicts.short_form import in_words
from .results import Report
from .tables import Row, by_account, rows_under, table_of

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from ..daemon.verdicts.judging import AccountVerdict

_MAX_NAMED = 5  # accounts in a headline


def _fills_table(fills: Sequence[Row]) -> TextTable:
    rows = [
        [
            *(fill[key] for key in ("account", "time", "symbol")),
            *(quantity(fill["quantity"], signed=True), price(fill["price"]), fill["reason"]),
        ]
        for fill in fills
    ]
    return TextTable(["Account", "Open of", "Symbol", "Filled", "Price", "Cut by"], rows)


class Today(Report):
    """The last session and the next orders of each account."""

    @property
    def table(self) -> pd.DataFrame:
        """A row for each account, with its equity and the session's profit."""
        return by_account(self["accounts"])

    @property
    def movers(self) -> pd.DataFrame:
        return table_of(rows_under(self["accounts"], "movers"), ("account", "symbol", "name", "profit", "change"))

    @property
    def fills(self) -> pd.DataFrame:
        return table_of(rows_under(self["accounts"], "fills"), FILL_COLUMNS)

    @property
    def next_orders(self) -> pd.DataFrame:
        return table_of(rows_under(self["accounts"], "next_orders"), ORDER_COLUMNS)

    @property
    def attention(self) -> list[str]:
        """A sentence for each thing that needs attention, on the desk or in an account."""
        own = (f"{name}: {text}" for name, account in self["accounts"].items() for text in account["attention"])
        return [*self["attention"], *own]

    @property
    def title(self) -> str:
        sessions = [account["session"] for account in self["accounts"].values() if account["session"]]
        return f"The session of {max(sessions)}" if sessions else "No session yet"

    def remarks(self) -> list[str]:
        return self.attention

    def _headline(self) -> str:
        changes = [f"{name} {percent(each['day_return']) or each['state']}" for name, each in self["accounts"].items()]
        counts = f"fills {len(self.fills):,}, next orders {len(self.next_orders):,}, attention {len(self.attention):,}"
        return f"{join_names(changes, _MAX_NAMED) or 'no account'}; {counts}"

    def _tables(self) -> list[TextTable]:
        accounts = [
            [
                *(name, each["state"], f"{money(each['equity'])} {each['currency']}"),
                *(signed_money(each["day_profit"] or 0), percent(each["day_return"])),
            ]
            for name, each in self["accounts"].items()
        ]
        orders = [
            [
                *(each["account"], each["side"], quantity(each["quantity"]), each["symbol"], each["name"]),
                rough_money(each["value"] or 0),
            ]
            for each in rows_under(self["accounts"], "next_orders")
        ]
        return [
            TextTable(["Account", "State", "Equity", "Profit", "Change"], accounts),
            _fills_table(rows_under(self["accounts"], "fills")),
            TextTable(["Account", "Next order", "Quantity", "Symbol", "Name", "About"], orders),
        ]


class Why(Report):
    """One decision: its `note`, its `requests` and `orders`, the reasons in `because`, and the trades around it."""

    @property
    def title(self) -> str:
        return f"{self['account']} at the close of {self['time']}"

    def remarks(self) -> list[str]:
        return self["events"]

    def _headline(self) -> str:
        symbols = dict.fromkeys([*self["requests"], *(order["symbol"] for order in self["orders"])])
        asked = f"asked for {join_names(symbols, _MAX_NAMED) or 'nothing new'}"
        return f"{self['note']}; {asked}" if self["note"] else asked

    def _tables(self) -> list[TextTable]:
        return [
            TextTable(["Because", ""], [[name, _brief(value)] for name, value in self["because"].items()]),
            TextTable(["Symbol", "Request"], [[symbol, _brief(each)] for symbol, each in self["requests"].items()]),
            TextTable(["Symbol", "Order", "Kind", "Outcome"], list(map(_order_row, self["orders"]))),
            _fills_table(self["at_this_open"] + self["at_next_open"]),
        ]


def _order_row(order: Row) -> list[str]:
    events = [describe_status(event) for event in order["events"]] + ["waiting"] * bool(order["waiting"])
    return [order["symbol"], f"#{order['id']}", order["kind"], "; ".join(events) or "ended with its entry"]


def _brief(value: Any) -> str:
    if isinstance(value, dict):
        return join_names(f"{key} {_brief(each)}" for key, each in value.items())
    if isinstance(value, list):
        return join_names(map(_brief, value))
    return f"{value:.6g}" if isinstance(value, float) else str(value)


class Verdicts(Report):
    """The verdict on each account. For one account, `verdict`, `p_value`, `on_track` and `days_needed` are keys."""

    def __init__(self, summary: dict[str, Any], verdicts: Mapping[str, "AccountVerdict"]) -> None:
        super().__init__(summary)
        self._verdicts = verdicts
        self._accounts = summary["accounts"] if "accounts" in summary else {summary["account"]: summary}

    @property
    def table(self) -> pd.DataFrame:
        return by_account(self._accounts)

    @property
    def title(self) -> str:
        return "The verdict"

    def plot(self, account: str | None = None) -> "Figure":
        """Return a chart of an account's edge inside the range that its backtest promised."""
        from paperdesk.reporting.charts import range_chart, titled

        name = account or (next(iter(self._verdicts)) if len(self._verdicts) == 1 else "")
        if name not in self._verdicts:
            raise InputError(f"Name one of the judged accounts to draw. {suggest(name, self._verdicts)}")
        track = self._verdicts[name].track
        if not track.tracking:
            raise InputError(f"{name} has no promise to draw. {track.reason} The desk's plot() shows its equity.")
        return titled(range_chart(track.tracking.expected_range()), f"{name} against its promise")

    def _headline(self) -> str:
        words = (f"{name}: {in_words(each['verdict'], each['on_track'])}" for name, each in self._accounts.items())
        return "; ".join(words) or "no account"

    def _tables(self) -> list[TextTable]:
        from paperdesk.reporting.verdict_text import answers_of

        tables = []
        for name, verdict in self._accounts.items():
            rows = [[answer.question, answer.short, " ".join(answer.sentences)] for answer in answers_of(verdict)]
            tables.append(TextTable([name, "Answer", "Why"], rows))
        return tables


class Verification(Report):
    """The outcome of `verify`: `ok`, and under `accounts` the first `difference` of each."""

    @property
    def table(self) -> pd.DataFrame:
        return table_of(self["accounts"].values()).set_axis(pd.Index(list(self["accounts"]), name="account"))

    @property
    def title(self) -> str:
        return "The record, verified"

    def remarks(self) -> list[str]:
        remarks = [f"No step has the hash {prefix}." for prefix, place in self["hashes"].items() if not place]
        remarks += [f"Account number {number} has been removed from the ledger." for number in self["missing_accounts"]]
        for name, each in self["accounts"].items():
            if first := each["difference"]:
                remarks.append(f"{name}: the first difference is in the {first['what']} of {first['time']}.")
        return remarks

    def _headline(self) -> str:
        if not self["ok"]:
            return f"failed. {' '.join(self.remarks())}"
        return f"passed, with {sum(each['decisions'] for each in self['accounts'].values()):,} decisions replayed"

    def _tables(self) -> list[TextTable]:
        keys = ("ok", "decisions", "fills", "summed_steps", "hash")
        rows = [[name, *(each[key] for key in keys)] for name, each in self["accounts"].items()]
        return [TextTable(["Account", "Passed", "Decisions", "Fills", "Only summed", "Newest hash"], rows)]
