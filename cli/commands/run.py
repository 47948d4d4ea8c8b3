"""`demo` and `run`, which start the daemon."""

import os
import sys
from typing import Annotated

from typer import Exit, Option, Typer

from paperdesk.errors import InputError

from .. import options as opt
from ..options import DEFAULT_CONFIG, parse_span
from ..output import emit, prints_to_stderr
from ..views.desk import render_status
from . import RUN_HEADING

app = Typer()


@app.command(rich_help_panel=RUN_HEADING)
def demo(
    seconds: Annotated[float, Option(min=0, help="How long the simulated half year plays.")] = 20,
    as_json: opt.AsJson = False,
) -> None:
    """Watch the real daemon trade simulated markets, offline."""
    from ..demo import run_demo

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

    from ...daemon.runtime.monitoring import configure_logs
    from ...daemon.runtime.scheduler import stopped_by_signals
    from ...daemon.settings import Config
    from ...storage.database import already_running, daemon_is_up

    loaded = Config(config)
    if daemon_is_up(loaded.state_dir):
        raise already_running(loaded.state_dir)
    configure_logs(sys.stderr)
    os.umask(0o077)
    with stopped_by_signals() as stop, prints_to_stderr():
        # These imports are slow, so they come after the signal handlers are in place.
        from ...daemon.accounts.startup import RehearsalPeriod
        from ...daemon.daemon import run_daemon
        from ...daemon.queries.status import status_report

        completed = run_daemon(loaded, stop, RehearsalPeriod(start, end) if start and end else None, speed)
    if as_json or start:
        emit(status_report(loaded.state_dir), as_json, render_status)
    if not completed:
        raise Exit(1)
