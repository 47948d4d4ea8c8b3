"""Looking at the desk, whether or not the daemon is up."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

from ..options import DEFAULT_CONFIG, AnyAccount, AsJson, ConfigFile, OneAccount, state_dir_of

app = Typer()
LOOK = "Look at the desk"
Most = Annotated[
    int | None,
    Option("--last", "-n", min=0, help="How many of the newest; 0 for all.  [default: 30, or all with --json]"),
]


def _show(config: Path, as_json: bool, read: Callable[..., Any], render: Callable[[Any], Any], *arguments: Any) -> None:
    from ...storage.reader import open_reader
    from ..output import console, print_json

    with open_reader(state_dir_of(config)) as ledger:
        report = read(ledger, *arguments)
    print_json(report) if as_json else console().print(render(report))


def _limit(most: int | None, as_json: bool) -> int | None:
    return (None if as_json else 30) if most is None else most or None


@app.command(rich_help_panel=LOOK)
def status(
    config: ConfigFile = DEFAULT_CONFIG,
    watch: Annotated[bool, Option("--watch", "-w", help="Keep the screen current, until Ctrl-C.")] = False,
    archived: Annotated[bool, Option("--all", help="Include archived accounts.")] = False,
    as_json: AsJson = False,
) -> None:
    """Each account's equity against its benchmark, and what it does next."""
    from ...daemon.queries.status import status_report
    from ..output import console, print_json
    from ..views.status import render_status

    state_dir = state_dir_of(config)
    report = status_report(state_dir, archived)
    if as_json:
        print_json(report)
    elif not watch:
        console().print(render_status(report))
    else:
        from rich.live import Live

        with suppress(KeyboardInterrupt), Live(render_status(report), console=console(), auto_refresh=False) as live:
            while True:
                time.sleep(1)
                live.update(render_status(status_report(state_dir, archived)), refresh=True)


@app.command(rich_help_panel=LOOK)
def positions(account: AnyAccount = None, config: ConfigFile = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """What is held."""
    from ..views import ledger as records

    _show(config, as_json, records.positions, records.render_positions, account)


@app.command(rich_help_panel=LOOK)
def orders(
    account: AnyAccount = None, config: ConfigFile = DEFAULT_CONFIG, most: Most = None, as_json: AsJson = False
) -> None:
    """Past orders with the reason for each cut or refusal, and those that wait."""
    from ..views import ledger as records

    _show(config, as_json, records.orders, records.render_orders, account, _limit(most, as_json))


@app.command(rich_help_panel=LOOK)
def fills(
    account: AnyAccount = None, config: ConfigFile = DEFAULT_CONFIG, most: Most = None, as_json: AsJson = False
) -> None:
    """The trades that were made."""
    from ..views import ledger as records

    _show(config, as_json, records.fills, records.render_fills, account, _limit(most, as_json))


@app.command(rich_help_panel=LOOK)
def log(
    account: AnyAccount = None, config: ConfigFile = DEFAULT_CONFIG, most: Most = None, as_json: AsJson = False
) -> None:
    """Starts, halts, changed settings, dividends, splits and charges."""
    from ..views import ledger as records

    _show(config, as_json, records.log, records.render_log, account, _limit(most, as_json))


@app.command(rich_help_panel=LOOK)
def why(
    account: OneAccount,
    at: Annotated[
        str | None, Option(metavar="TIME", help="A bar's date, or its open in UTC.  [default: the newest]")
    ] = None,
    symbol: Annotated[str | None, Option(help="Give the reasons for this one.")] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Explain a trade, or the lack of one."""
    from ..views.why import render_why, why_report

    _show(config, as_json, why_report, render_why, account, at, symbol)
