"""`status`: every account in 80 columns."""

from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from paperdesk.reporting.text import age, brief

from ...daemon.queries.status import account_warnings
from ..output import gain, plain, table


def render_status(report: dict[str, Any]) -> RenderableType:
    rehearsal, accounts = report["rehearsal"], report["accounts"]
    heading = Text("paperdesk  ", "bold")
    heading.append("running" if report["running"] else "not running", "green" if report["running"] else "yellow")
    if not accounts:
        return Group(heading, Text("No account has been opened yet. Start the daemon with `paperdesk run`."))
    kind = f"rehearsal to {rehearsal['to']}" if rehearsal else "live"
    heading.append(f"  {kind}  {report['time'][:16].replace('T', ' ')} UTC", "not bold")

    columns = ["Equity", "Return", "Bench", "Drawdn", "Data", "Model"]
    figures = table(["Account"], columns, map(_row, accounts.items()), last="Next")
    notes = [
        plain(f"{name}: {account['why']}", "red" if account["state"] in ("halted", "stale") else "yellow")
        for name, account in accounts.items()
        if account["why"]
    ]
    notes += [
        plain(f"{name}: {text}", "yellow") for name, account in accounts.items() for text in account_warnings(account)
    ]
    notes += [plain(f"{name}: {own['text']}") for name, account in accounts.items() if (own := account["agent_status"])]
    return Group(heading, Text(), figures, *([Text(), *notes] if notes else []))


def _row(named: tuple[str, dict[str, Any]]) -> list[object]:
    name, account = named
    label = plain(name)
    label.truncate(12, overflow="ellipsis")
    return [
        label,
        f"{brief(account['equity'])} {account['currency']}",
        gain(account["total_return"]),
        "-" if account["benchmark_return"] is None else gain(account["benchmark_return"]),
        f"{account['drawdown']:.1%}",
        *("-" if account[key] is None else age(account[key]) for key in ("data_age", "model_age")),
        plain(account["next_action"], "" if account["state"] == "trading" else "yellow"),
    ]
