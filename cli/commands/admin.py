"""`init`, `doctor`, `backup`, `restore` and `verify`, which set a desk up and keep it healthy."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from .. import options as opt
from ..options import DEFAULT_CONFIG, parse_symbols, state_dir_of
from ..output import emit, emit_checks, print_line, prints_to_stderr
from ..progress import progress_bar
from ..templates import write_config
from ..views.admin import render_backup, render_checks, render_restore, render_verification
from . import ADMIN_HEADING

app = Typer()


@app.command(rich_help_panel=ADMIN_HEADING)
def init(
    config: opt.ConfigFile = DEFAULT_CONFIG,
    market: opt.InMarket = "us",
    symbols: Annotated[str | None, Option(metavar="A,B", help="[default: what suits the market]")] = None,
    state_dir: Annotated[str, Option(metavar="DIR", help="Where the desk keeps its state.")] = "state",
) -> None:
    """Write a config with one account on a free live feed. `run` does the rest."""
    write_config(config, market, parse_symbols(symbols), state_dir)
    option = "" if config == DEFAULT_CONFIG else f" --config {config}"
    print_line(f"Wrote {config}. Check it with `paperdesk doctor{option}`, then `paperdesk run{option}`.")


@app.command(rich_help_panel=ADMIN_HEADING)
def doctor(
    config: opt.ConfigFile = DEFAULT_CONFIG,
    notify: Annotated[bool, Option("--notify", help="Also send a test notification.")] = False,
    as_json: opt.AsJson = False,
) -> None:
    """Check the accounts, feeds, calendars, clock, disk, ledger and models. Exits with 1 if one fails."""
    from ...daemon.doctor import run_checks
    from ...daemon.settings import Config

    emit_checks(run_checks(Config(config), notify), as_json, render_checks)


@app.command(rich_help_panel=ADMIN_HEADING)
def backup(
    file: Annotated[Path | None, Argument(help="A new file, or a folder for one.  [default: here]")] = None,
    config: opt.ConfigFile = DEFAULT_CONFIG,
    as_json: opt.AsJson = False,
) -> None:
    """Copy the ledger, the models and the recorded data into one file. The daemon may be running."""
    from ...storage.backup import back_up

    written = back_up(state_dir_of(config), file or Path())
    emit({"file": str(written), "bytes": written.stat().st_size}, as_json, render_backup)


@app.command(rich_help_panel=ADMIN_HEADING)
def restore(
    file: Annotated[Path, Argument(help="What `backup` wrote.")],
    config: opt.ConfigFile = DEFAULT_CONFIG,
    as_json: opt.AsJson = False,
) -> None:
    """Bring a backup back, while the daemon is stopped. The state that it replaces is kept."""
    from ...storage.backup import restore_backup

    state_dir = state_dir_of(config)
    replaced = restore_backup(file, state_dir)
    emit({"state_dir": str(state_dir), "replaced": replaced and str(replaced)}, as_json, render_restore)


@app.command(rich_help_panel=ADMIN_HEADING)
def verify(
    account: opt.AnyAccount = None, config: opt.ConfigFile = DEFAULT_CONFIG, as_json: opt.AsJson = False
) -> None:
    """Replay the recorded inputs, and compare every decision, fill and balance. Exits with 1 on a difference."""
    from ...daemon.settings import Config
    from ...daemon.verification.verifier import verify_desk

    loaded = Config(config)
    with prints_to_stderr(), progress_bar("Verifying", estimates=True) as progress:
        report = verify_desk(loaded, account, progress)
    emit_checks(report, as_json, render_verification)
