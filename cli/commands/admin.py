"""Setting a desk up, and keeping it healthy."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from paperdesk.market.times import moment

from ..options import DEFAULT_CONFIG, AsJson, ConfigFile, InMarket, parse_symbols, state_dir_of

app = Typer()
OPERATE = "Set up and look after"


@app.command(rich_help_panel=OPERATE)
def init(
    config: ConfigFile = DEFAULT_CONFIG,
    market: InMarket = "us",
    symbols: Annotated[str | None, Option(metavar="A,B", help="[default: what suits the market]")] = None,
    state_dir: Annotated[str, Option(metavar="DIR", help="Where the desk keeps its state.")] = "state",
) -> None:
    """Write a config with one account on a free live feed. `run` does the rest."""
    from ..config_template import write_starter
    from ..output import console, plain

    write_starter(config, market, parse_symbols(symbols), state_dir)
    option = "" if config == DEFAULT_CONFIG else f" --config {config}"
    console().print(plain(f"Wrote {config}. Check it with `paperdesk doctor{option}`, then `paperdesk run{option}`."))


@app.command(rich_help_panel=OPERATE)
def doctor(
    config: ConfigFile = DEFAULT_CONFIG,
    notify: Annotated[bool, Option("--notify", help="Also send a test notification.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check the accounts, feeds, calendars, clock, disk, ledger and models. Exits with 1 if one fails."""
    from ...daemon.doctor import examine
    from ...daemon.settings import Config
    from ..output import console, print_json
    from ..views.checks import render_checks

    checks = examine(Config(config), notify)
    healthy = all(check.result != "failed" for check in checks)
    report = {"ok": healthy, "checks": [check._asdict() for check in checks]}
    print_json(report) if as_json else console().print(render_checks(report))
    if not healthy:
        raise Exit(1)


@app.command(rich_help_panel=OPERATE)
def backup(
    file: Annotated[Path | None, Argument(help="A new file, or a folder for one.  [default: here]")] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Copy the ledger, the models and the recorded data into one file. The daemon may be running."""
    from rich.filesize import decimal

    from ...storage.backup import back_up
    from ..output import console, plain, print_json

    file = file or Path()
    file = file / f"paperdesk-{moment(time.time()):%Y%m%d-%H%M%S}.tar.gz" if file.is_dir() else file
    back_up(state_dir_of(config), file)
    size = file.stat().st_size
    print_json({"file": str(file), "bytes": size}) if as_json else console().print(
        plain(f"Wrote {file} ({decimal(size)}).")
    )


@app.command(rich_help_panel=OPERATE)
def restore(
    file: Annotated[Path, Argument(help="What `backup` wrote.")],
    config: ConfigFile = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Bring a backup back, while the daemon is stopped. The state that it replaces is kept."""
    from ...storage.backup import restore_backup
    from ..output import console, plain, print_json

    state_dir = state_dir_of(config)
    replaced = restore_backup(file, state_dir)
    kept = f" The state that was there is kept in {replaced}." if replaced else ""
    report = {"state_dir": str(state_dir), "replaced": replaced and str(replaced)}
    print_json(report) if as_json else console().print(plain(f"Restored {state_dir}.{kept}"))
