"""The screen of `status`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.text import Text

from paperdesk.errors import join_names
from paperdesk.metrics.excess import EXCESS_FIGURES
from paperdesk.metrics.performance import METRICS
from paperdesk.reporting.orders import trades_at_open
from paperdesk.reporting.text import duration, short_money, to_the_minute

from ..output import coloured_return, console, plain, shortened, table
from .activity import waiting_orders_table
from .columns import fitted_table

NO_ACCOUNTS = "No account has been opened yet. Start the daemon with `paperdesk run`."
_DIVIDENDS = {True: ", with dividends", False: ", without dividends", None: ", dividends unknown"}
_MAX_NAMES = 8
_NAME_WIDTH = 12
_MAX_WAITING = 6
_LEVELS, _ASCII_LEVELS = "▁▂▃▄▅▆▇█", "_.-~^"


def desk_heading(report: dict[str, Any]) -> Text:
    """Return a line that says whether the daemon is running, live or as a rehearsal, and the desk's time."""
    heading = Text("paperdesk  ", "bold")
    heading.append("running" if report["running"] else "not running", "green" if report["running"] else "yellow")
    if report["accounts"]:
        mode = f"rehearsal to {report['rehearsal']['to']}" if report["rehearsal"] else "live"
        heading.append(f"  {mode}  {to_the_minute(report['time'])} UTC", "not bold")
    return heading


def render_status(report: dict[str, Any]) -> RenderableType:
    """Return the status screen: the accounts' figures and next actions within 80 columns, and any warnings below."""
    from ...daemon.queries.status import account_warnings  # not at the top, since `--help` needs no database

    accounts = report["accounts"]
    if not accounts:
        return Group(desk_heading(report), Text(NO_ACCOUNTS))
    states, warnings, agent_notes = [], [], []
    for name, account in accounts.items():
        if account["why"]:
            colour = "red" if account["state"] in ("halted", "stale") else "yellow"
            states.append(plain(f"{name}: {account['why']}", colour))
        warnings += [plain(f"{name}: {text}", "yellow") for text in account_warnings(account)]
        if account["agent_status"] and account["agent_status"]["text"]:  # it is empty once a trouble has passed
            agent_notes.append(plain(f"{name}: {account['agent_status']['text']}"))
    if report["backup_warning"]:
        warnings.append(plain(report["backup_warning"], "yellow"))
    notes = states + warnings + agent_notes + _verdict_lines(accounts)
    tables = [*_account_tables(accounts), *_waiting(accounts), *excess_lines(accounts)]
    return Group(desk_heading(report), Text(), *forbidden_lines(accounts), *tables, *notes)


def forbidden_lines(accounts: dict[str, Any]) -> list[Text]:
    """Return a line for each account whose shorts or leverage were refused, and then a blank one. Else none."""
    lines = [plain(f"{name}: {each['warning']}", "bold yellow") for name, each in accounts.items() if each["warning"]]
    return [*lines, Text()] if lines else []


def _account_tables(accounts: dict[str, Any]) -> list[RenderableType]:
    """Return one table of the accounts' results and next actions, or on a narrow terminal one of each."""
    results = ["Account", "Equity", "Day", "Return", "Bench", "Drawdn", "Curve"]
    plans = ["Data", "Model", "Next"]
    rows = [_row(name, account) for name, account in accounts.items()]
    widths = [max(cell_len(str(cell)) for cell in column) for column in zip(results + plans, *rows, strict=True)]
    if sum(widths) + 2 * (len(widths) - 1) <= console().width:
        return [fitted_table(results + plans, rows), Text()]
    first = fitted_table(results, [row[: len(results)] for row in rows], ["Curve"])
    second = fitted_table(["Account", *plans], [[row[0], *row[len(results) :]] for row in rows])
    return [first, Text(), second, Text()]


def _waiting(accounts: dict[str, Any]) -> list[RenderableType]:
    orders = [order for account in accounts.values() for order in account["next_orders"] if not trades_at_open(order)]
    more = [Text(f"`paperdesk orders` has all {len(orders):,}.")] if orders[_MAX_WAITING:] else []
    return [*waiting_orders_table(orders[:_MAX_WAITING])[1:], *more, Text()] if orders else []


def _row(name: str, account: dict[str, Any]) -> list[str | Text]:
    returns = (account[key] for key in ("day_return", "total_return", "benchmark_return"))
    return [
        name,
        f"{short_money(account['equity'])} {account['currency']}",
        *("-" if fraction is None else coloured_return(fraction) for fraction in returns),
        f"{account['drawdown']:.1%}",
        Text(sparkline(account["equity_curve"]), "cyan"),
        *("-" if account[key] is None else duration(account[key]) for key in ("data_age", "model_age")),
        plain(account["next_action"], "" if account["state"] == "trading" and not account["idle"] else "yellow"),
    ]


def sparkline(values: Sequence[float]) -> str:
    """Draw each value as one character, whose height is its place between the lowest and the highest."""
    if len(values) < 2:
        return ""
    levels = _ASCII_LEVELS if console().options.ascii_only else _LEVELS
    low, spread = min(values), max(values) - min(values)
    heights = [(value - low) / spread if spread else 0.5 for value in values]
    return "".join(levels[round(height * (len(levels) - 1))] for height in heights)


def excess_lines(accounts: dict[str, Any]) -> list[RenderableType]:
    """Return a table of the accounts' results against their benchmarks, and a line on those with too little data."""
    rows, short = [], []
    for name, account in accounts.items():
        if account["information_ratio"] is None:
            short.append(name)
            continue
        figures = [METRICS[key].format(account[key]) for key in EXCESS_FIGURES]
        dividends = _DIVIDENDS[account["benchmark_includes_dividends"]] if account["benchmark_kind"] == "series" else ""
        rows.append([shortened(name, _NAME_WIDTH), account["benchmark"] + dividends, *figures])
    lines: list[RenderableType] = []
    if rows:
        lines += [table(["Account", "Against"], ["Excess a year", "Tracking error", "Inf. ratio"], rows), Text()]
    if short:
        lines.append(plain(f"Too little data for an information ratio: {join_names(short, _MAX_NAMES)}."))
    return lines


def _verdict_lines(accounts: dict[str, Any]) -> list[Text]:
    """Return a line for each verdict that some account has, with the accounts' names."""
    from ...daemon.verdicts.short_form import in_words

    names = defaultdict(list)
    for name, account in accounts.items():
        names[account["verdict"], account["on_track"]].append(name)
    lines = []
    for (verdict, on_track), named in names.items():
        colour = "red" if on_track is False else "green" if verdict == "skill" else ""
        lines.append(plain(f"Verdict on {join_names(named, _MAX_NAMES)}: {in_words(verdict, on_track)}.", colour))
    return lines
