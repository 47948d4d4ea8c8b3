"""`demo` and `run`, which start the daemon."""

import os
import sys
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option, Typer

from paperdesk.errors import InputError

from .. import options as opt
from ..options import DEFAULT_CONFIG, parse_span
from ..output import emit, prints_to_stderr
from ..views.status import render_status
from . import RUN_HEADING

if TYPE_CHECKING:
    from ...daemon.runtime.guard import PluginGuard
    from ...daemon.settings import Config

app = Typer()


@app.command(rich_help_panel=RUN_HEADING)
def demo(
    seconds: Annotated[float, Option(min=0, help="How long the three simulated months play.")] = 5,
    as_json: opt.AsJson = False,
) -> None:
    """Watch the real daemon trade simulated markets, offline."""
    from ..demo.screens import run_demo

    run_demo(seconds, as_json)


@app.command(rich_help_panel=RUN_HEADING)
def run(
    config: opt.ConfigFile = DEFAULT_CONFIG,
    first: opt.First = None,
    last: opt.Last = None,
    speed: Annotated[
        float | None, Option(help="Rehearse this many times faster than real time.  [default: flat out]")
    ] = None,
    as_json: opt.AsJson = False,
) -> None:
    """Trade every account of the config until stopped. With dates, rehearse that span and exit."""
    start, end = parse_span(first, last)
    if bool(start) != bool(end):
        raise InputError("A rehearsal needs both --from and --to. Give both, or neither to trade live.")
    if speed is not None and not (start and 0 < speed < float("inf")):
        raise InputError(f"--speed {speed:g} must be above zero, and goes only with --from and --to.")

    from ...daemon.supervision.supervisor import stopped_by_signals, supervise

    with stopped_by_signals() as stop:
        from ...daemon.runtime.systemd import Systemd
        from ...daemon.settings import Config

        loaded = Config(config)
        os.umask(0o077)
        with prints_to_stderr():
            completed = supervise(partial(_trade, loaded, start, end, speed), stop, Systemd().notify)
    if as_json or (start and completed is not None):
        from ...daemon.queries.status import status_report

        emit(status_report(loaded.state_dir), as_json, render_status)
    if completed is False:
        raise Exit(1)


def _trade(config: "Config", first: date | None, last: date | None, speed: float | None, guard: "PluginGuard") -> bool:
    """Run the daemon in the worker process, which alone makes the heavy imports."""
    from ...storage.database import daemon_is_up, daemon_lock

    if daemon_is_up(config.state_dir):
        with daemon_lock(config.state_dir):  # refuses before the slow imports, unless that daemon is just ending
            pass

    from ...daemon.accounts.validation import RehearsalPeriod
    from ...daemon.daemon import run_daemon
    from ...daemon.runtime.monitoring import configure_logs

    configure_logs(sys.stderr)
    period = RehearsalPeriod(first, last) if first and last else None
    return run_daemon(config, guard.link.stop, period, speed, guard=guard)
