"""The commands that show a desk's accounts, from `today` to `report`, and those that pause, flatten or reset one."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from rich.live import Live
from typer import Option, Typer

from .. import options as opt
from ..options import DEFAULT_CONFIG, read_ledger, require_folder, state_dir_of
from ..output import console, emit, print_csv, print_line
from ..views import desk as views
from ..views.status import render_status
from ..views.verdict import render_verdicts
from . import CONTROL_HEADING, DESK_HEADING

app = Typer()
accounts_app = Typer(help="Start an account afresh, or put it away. Its record stays.", no_args_is_help=True)
_STATUS_COLUMNS = (
    *("account", "agent", "state", "last_bar", "currency", "equity", "cash", "day_profit", "day_return"),
    *("total_return", "benchmark_return", "drawdown", "fills", "verdict", "next_action"),
)


@app.command(rich_help_panel=DESK_HEADING)
def today(
    account: opt.AnyAccount = None,
    config: opt.ConfigFile = DEFAULT_CONFIG,
    as_json: opt.AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print only the next orders, as CSV.")] = False,
) -> None:
    """The last session's profit and fills, what needs attention, and the next orders."""
    from ...daemon.queries.ticket import ORDER_COLUMNS
    from ...daemon.queries.today import today_report
    from ..views.today import render_today

    opt.require_one_format(as_json, as_csv)
    report = today_report(state_dir_of(config), account)
    if as_csv:
        print_csv(ORDER_COLUMNS, (order for each in report["accounts"].values() for order in each["next_orders"]))
    else:
        emit(report, as_json, render_today)


@app.command(rich_help_panel=DESK_HEADING)
def status(
    config: opt.ConfigFile = DEFAULT_CONFIG,
    watch: Annotated[bool, Option("--watch", "-w", help="Keep the screen current, until Ctrl-C.")] = False,
    archived: opt.WithArchived = False,
    as_json: opt.AsJson = False,
    as_csv: opt.AsCsv = False,
) -> None:
    """Each account's equity against its benchmark, and what it does next."""
    from ...daemon.queries.status import status_report

    opt.require_one_format(as_json, as_csv)
    state_dir = state_dir_of(config)
    report = status_report(state_dir, archived)
    if as_csv:
        print_csv(_STATUS_COLUMNS, ({"account": name} | account for name, account in report["accounts"].items()))
        return
    if as_json or not watch:
        emit(report, as_json, render_status)
        return
    with suppress(KeyboardInterrupt), Live(render_status(report), console=console(), auto_refresh=False) as live:
        while True:
            time.sleep(1)
            live.update(render_status(status_report(state_dir, archived)), refresh=True)


@app.command(rich_help_panel=DESK_HEADING)
def why(
    account: opt.OneAccount,
    at: Annotated[
        str | None, Option(metavar="TIME", help="A bar's date, or its open in UTC.  [default: the newest]")
    ] = None,
    symbol: Annotated[str | None, Option(help="Give the reasons for this one.")] = None,
    order: Annotated[int | None, Option(metavar="ID", help="Show the decision that placed this order.")] = None,
    config: opt.ConfigFile = DEFAULT_CONFIG,
    as_json: opt.AsJson = False,
) -> None:
    """Explain a trade, or the lack of one."""
    from ...daemon.queries.why import why_report

    emit(read_ledger(config, why_report, account, at, symbol, order), as_json, views.render_why)


@app.command(rich_help_panel=DESK_HEADING)
def verdict(
    account: opt.AnyAccount = None,
    config: opt.ConfigFile = DEFAULT_CONFIG,
    archived: opt.WithArchived = False,
    as_json: opt.AsJson = False,
) -> None:
    """Is there skill, is the account on track, and how long until you know?"""
    from ...daemon.settings import Config
    from ...daemon.verdicts.judging import desk_verdicts, summary_of

    emit(summary_of(desk_verdicts(Config(config), account, archived), account), as_json, render_verdicts)


@app.command(rich_help_panel=DESK_HEADING)
def report(
    account: opt.AnyAccount = None,
    config: opt.ConfigFile = DEFAULT_CONFIG,
    out: Annotated[Path, Option(metavar="FILE", help="An .html file, or a folder for it.")] = Path("report.html"),
    archived: opt.WithArchived = False,
    as_json: opt.AsJson = False,
) -> None:
    """Write the accounts' record as one HTML file, which needs no network."""
    from paperdesk.reporting.html import page_path

    from ...daemon.queries.report_page import write_desk_report
    from ...daemon.settings import Config

    require_folder(page_path(out).parent)
    emit(write_desk_report(Config(config), account, archived, out), as_json, views.render_desk_report)


def _send(config: Path, name: str, action: Literal["pause", "resume", "flatten"], effect: str) -> None:
    from ...daemon import control

    control.send_command(state_dir_of(config), name, action)
    print_line(f"Recorded. {name} {effect}.")


@app.command(rich_help_panel=CONTROL_HEADING)
def pause(account: opt.OneAccount, config: opt.ConfigFile = DEFAULT_CONFIG) -> None:
    """Stop asking the agent. Positions and risk limits stay."""
    _send(config, account, "pause", "decides nothing from the next close on")


@app.command(rich_help_panel=CONTROL_HEADING)
def resume(account: opt.OneAccount, config: opt.ConfigFile = DEFAULT_CONFIG) -> None:
    """Go on after a pause, a flatten, a drawdown halt or a failure of the agent."""
    _send(config, account, "resume", "decides again from the next close on")


@app.command(rich_help_panel=CONTROL_HEADING)
def flatten(account: opt.OneAccount, config: opt.ConfigFile = DEFAULT_CONFIG) -> None:
    """Close every position, and stay flat until `resume`."""
    _send(config, account, "flatten", "closes its positions at the next open")


@accounts_app.command()
def reset(account: opt.OneAccount, config: opt.ConfigFile = DEFAULT_CONFIG) -> None:
    """Archive the account under another name, and open a new one from the config."""
    from ...daemon import control

    old_name = control.reset(state_dir_of(config), account)
    print_line(f"The old record is kept as {old_name}. The daemon opens {account} afresh, now or at its next start.")


@accounts_app.command()
def archive(account: opt.OneAccount, config: opt.ConfigFile = DEFAULT_CONFIG) -> None:
    """Stop the account for good, as it stands. `status --all` still shows it."""
    from ...daemon import control

    control.archive(state_dir_of(config), account)
    print_line(f"Archived {account}. You can remove it from the config.")
