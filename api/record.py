"""A desk's record as tables. Nothing here writes, and each table is read in one transaction."""

from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import pandas as pd

from paperdesk.arguments import Day, Names, as_selection, day_text
from paperdesk.display import Displayed, TextTable
from paperdesk.errors import InputError, join_names
from paperdesk.metrics.trades import SYMBOL_COLUMNS, TRADE_COLUMNS
from paperdesk.reporting.text import money, percent

from ..daemon.queries import activity
from ..daemon.queries.models import MODEL_COLUMNS, models_report
from ..daemon.queries.positions import POSITION_COLUMNS, positions
from ..daemon.queries.status import account_warnings, status_report
from ..daemon.queries.today import today_report
from ..daemon.queries.trades import trades_report
from ..daemon.queries.why import why_report
from ..storage.account_record import AccountRecord
from ..storage.reader import Reader, open_reader
from .desk_results import Today, Why
from .tables import Row, by_account, rows_under, table_of

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_BALANCES = ["equity", "cash", "benchmark", "in_sample", "caught_up"]


class DeskRecord(Displayed):
    """The tables of a state folder. Each covers one `account`, or else all that are not archived."""

    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir

    @property
    def accounts(self) -> list[str]:
        return list(self.summary()["accounts"])

    def summary(self) -> dict[str, Any]:
        """Return what `status --json` prints."""
        return status_report(self.state_dir)

    def status(self, archived: bool = False) -> pd.DataFrame:
        """Return a row for each account, with its state, its figures and its next action."""
        return by_account(status_report(self.state_dir, archived)["accounts"])

    def today(self, account: str | None = None) -> Today:
        """Return the last session's profit and fills, what needs attention, and the next orders."""
        return Today(today_report(self.state_dir, account))

    @overload
    def equity(self, account: str, first: Day = None, last: Day = None) -> pd.Series: ...
    @overload
    def equity(self, account: None = None, first: Day = None, last: Day = None) -> pd.DataFrame: ...
    def equity(self, account: str | None = None, first: Day = None, last: Day = None) -> pd.Series | pd.DataFrame:
        """Return the equity at each close: a Series for one account, or else a column for each."""
        curves = {name: steps["equity"] for name, steps in self._read(_balances, account, first, last).items()}
        return curves[account] if account else pd.DataFrame(curves).sort_index()

    def balances(self, account: str, first: Day = None, last: Day = None) -> pd.DataFrame:
        """Return an account's equity, cash and benchmark at each close, and which bars were in-sample or caught up."""
        return self._read(_balances, str(account), first, last)[account]

    def positions(self, account: str | None = None, last: Day = None, symbols: Names = None) -> pd.DataFrame:
        """Return what is held now, or what was held at the close of the day `last`."""
        return table_of(self._read(positions, account, as_selection(None, last, symbols)), POSITION_COLUMNS)

    def orders(
        self, account: str | None = None, first: Day = None, last: Day = None, symbols: Names = None
    ) -> pd.DataFrame:
        """Return the past orders, with the reason for each cut or refusal, and then those that wait."""
        report = self._read(activity.orders, account, None, as_selection(first, last, symbols))
        return table_of(activity.order_rows(report), activity.ORDER_ROW_COLUMNS)

    def fills(
        self, account: str | None = None, first: Day = None, last: Day = None, symbols: Names = None
    ) -> pd.DataFrame:
        """Return each purchase and sale, with its price and costs."""
        rows = self._read(activity.fills, account, None, as_selection(first, last, symbols))
        return table_of(rows, activity.FILL_COLUMNS)

    def trades(
        self, account: str | None = None, first: Day = None, last: Day = None, symbols: Names = None
    ) -> pd.DataFrame:
        """Return the round trips that closed in the span, and the open ones if it reaches the newest bar."""
        rows = rows_under(self._trades(account, first, last, symbols), "closed", "open")
        return table_of(rows, ("account", *TRADE_COLUMNS))

    def trade_figures(
        self, account: str | None = None, first: Day = None, last: Day = None, symbols: Names = None
    ) -> pd.DataFrame:
        """Return a row for each account, with the win rate, payoff and holding time of those round trips."""
        return by_account(self._trades(account, first, last, symbols))

    def trades_by_symbol(
        self, account: str | None = None, first: Day = None, last: Day = None, symbols: Names = None
    ) -> pd.DataFrame:
        """Return the profit of those round trips, with a row for each account and symbol."""
        rows = rows_under(self._trades(account, first, last, symbols), "by_symbol")
        return table_of(rows, ("account", *SYMBOL_COLUMNS))

    def log(
        self, account: str | None = None, first: Day = None, last: Day = None, symbols: Names = None
    ) -> pd.DataFrame:
        """Return the starts, halts, changed settings, dividends, splits and charges."""
        rows = self._read(activity.log, account, None, as_selection(first, last, symbols))
        return table_of(rows, activity.LOG_COLUMNS)

    def models(self, account: str | None = None, first: Day = None, last: Day = None) -> pd.DataFrame:
        """Return each model that an account was given or offered, with its verdict. `status` has the champions."""
        report = models_report(self.state_dir, account, as_selection(first, last))
        return table_of(rows_under(report["accounts"], "history"), MODEL_COLUMNS)

    def bars(self, account: str) -> pd.DataFrame:
        """Return every bar that an account has seen, its warm-up included, with the time at which it came."""
        from ..daemon.queries.bars import recorded_bars

        return recorded_bars(self.state_dir, account)

    def why(
        self, account: str, at: date | str | None = None, symbol: str | None = None, order: int | None = None
    ) -> Why:
        """Explain an account's newest decision, its last one by `at`, or the one that placed an `order`."""
        return Why(self._read(why_report, account, None if at is None else day_text(at), symbol, order))

    def plot(self, account: str | None = None) -> "Figure":
        """Return a chart of one account's equity beside its benchmark, or of the growth of each of several."""
        from paperdesk.reporting.charts import equity_chart, titled

        balances = {name: steps for name, steps in self._read(_balances, account, None, None).items() if len(steps)}
        if not balances:
            raise InputError(f"{account or 'The desk'} has taken no step yet, so there is nothing to draw.")
        stored = {each.name: each for each in self._read(lambda reader: reader.accounts(account))}
        if len(balances) > 1:
            growth = {name: steps["equity"] / stored[name].initial_cash for name, steps in balances.items()}
            return titled(equity_chart(growth, "from 1", has_benchmark=False), self.title)
        [(name, steps)] = balances.items()
        curves = {name: steps["equity"], f"benchmark of {name}": steps["benchmark"]}
        return titled(equity_chart(curves, stored[name].currency), name)

    @property
    def title(self) -> str:
        return f"The desk in {self.state_dir}"

    def remarks(self) -> list[str]:
        accounts = self.summary()["accounts"].items()
        texts = ((name, text) for name, each in accounts for text in (each["why"], *account_warnings(each)))
        return [f"{name}: {text}" for name, text in texts if text]

    def _headline(self) -> str:
        status = self.summary()
        state = "running" if status["running"] else "a rehearsal" if status["rehearsal"] else "not running"
        returns = [f"{name} {percent(each['total_return'])}" for name, each in status["accounts"].items()]
        return f"{state}; {join_names(returns, 5) or 'no account yet'}"

    def _tables(self) -> list[TextTable]:
        rows = [
            [
                *(name, each["agent"], each["state"], f"{money(each['equity'])} {each['currency']}"),
                *(percent(each[key]) for key in ("day_return", "total_return", "benchmark_return")),
                each["next_action"],
            ]
            for name, each in self.summary()["accounts"].items()
        ]
        return [TextTable(["Account", "Agent", "State", "Equity", "Day", "Return", "Benchmark", "Next"], rows)]

    def _trades(self, account: str | None, first: Day, last: Day, symbols: Names) -> dict[str, Row]:
        return self._read(trades_report, account, None, as_selection(first, last, symbols))["accounts"]

    def _read(self, query: Callable[..., Any], *arguments: Any) -> Any:
        with open_reader(self.state_dir) as reader:
            return query(reader, *arguments)


def _balances(reader: Reader, name: str | None, first: Day, last: Day) -> dict[str, pd.DataFrame]:
    from ..storage.track_record import steps_of

    selection, tables = as_selection(first, last), {}
    for account in reader.accounts(name):
        steps, where = steps_of(reader.session, account), AccountRecord(reader, account).select(selection)
        tables[account.name] = steps.loc[steps["bar"].between(where.first, where.last), _BALANCES]
    return tables
