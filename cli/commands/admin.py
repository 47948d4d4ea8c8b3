"""`init` and `new agent`, which write starter files; `doctor`, `verify` and `check`; and `backup` and `restore`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from paperdesk.errors import InputError
from paperdesk.market.venues import Market

from .. import options as opt
from ..options import DEFAULT_CONFIG, parse_assignments, parse_span, parse_symbols, require_folder, state_dir_of
from ..output import emit, emit_checks, print_line, prints_to_stderr, progress_bar
from ..templates import write_agent, write_config
from ..views import admin as views
from . import ADMIN_HEADING, AGENTS_HEADING

if TYPE_CHECKING:
    from ...daemon.runtime.guard import PluginGuard

app = Typer()
new_app = Typer(help="Write a working file to start from.", no_args_is_help=True)
app.add_typer(new_app, name="new", rich_help_panel=AGENTS_HEADING)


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
    """Check the accounts, feeds, calendars, clock, disk, ledger, models and backups. Exits with 1 if one fails."""
    from ...daemon.settings import Config
    from ...daemon.supervision.supervisor import supervise_check

    def check(guard: "PluginGuard") -> dict[str, Any]:
        from ...daemon.doctor import run_checks

        return run_checks(loaded, notify, guard)

    loaded = Config(config)
    emit_checks(supervise_check(check), as_json, views.render_checks)


@app.command(rich_help_panel=ADMIN_HEADING)
def backup(
    file: Annotated[Path | None, Argument(help="A new file, or a folder for one.  [default: here]")] = None,
    config: opt.ConfigFile = DEFAULT_CONFIG,
    as_json: opt.AsJson = False,
) -> None:
    """Copy the ledger, the models and the recorded data into one file. The daemon may be running."""
    from ...storage.backup import back_up

    written = back_up(state_dir_of(config), file or Path())
    emit({"file": str(written), "bytes": written.stat().st_size}, as_json, views.render_backup)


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
    emit({"state_dir": str(state_dir), "replaced": replaced and str(replaced)}, as_json, views.render_restore)


@app.command(rich_help_panel=ADMIN_HEADING)
def verify(
    account: opt.AnyAccount = None,
    config: opt.ConfigFile = DEFAULT_CONFIG,
    hashes: Annotated[
        list[str] | None, Option("--hash", metavar="HASH", help="From an earlier digest. A step must still have it.")
    ] = None,
    as_json: opt.AsJson = False,
) -> None:
    """Check the record's hashes, replay it, and compare every decision, fill and balance. Exits with 1 if one fails."""
    from ...daemon.settings import Config
    from ...daemon.supervision.supervisor import supervise_check

    def check(guard: "PluginGuard") -> dict[str, Any]:
        from ...daemon.verification.verifier import verify_desk

        with prints_to_stderr(), progress_bar("Verifying", estimates=True) as progress:
            return verify_desk(loaded, account, progress, hashes or (), guard)

    loaded = Config(config)
    emit_checks(supervise_check(check), as_json, views.render_verification)


@new_app.command()
def agent(
    name: Annotated[str, Argument(metavar="NAME", help="Such as dip-buyer, for the class DipBuyer in dip_buyer.py.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the file.")] = Path(),
    as_json: opt.AsJson = False,
) -> None:
    """Write a small agent that passes `check`."""
    require_folder(out)
    plugin = write_agent(name, out)
    emit({"file": plugin.rpartition(":")[0], "agent": plugin}, as_json, views.render_new_agent, soft_wrap=True)


@app.command(rich_help_panel=AGENTS_HEADING)
def check(
    agent: opt.AgentName,
    data: Annotated[Path | None, Option(help="A dataset or price files.  [default: simulated markets]")] = None,
    market: Annotated[Market | None, Option(case_sensitive=False, help="[default: one that it trades]")] = None,
    interval: Annotated[
        str | None, Option(metavar="1d", help="Of the simulated bars, or merge the data's into these.")
    ] = None,
    symbols: opt.Symbols = None,
    universe: opt.Universe = None,
    first: Annotated[str | None, Option("--from", metavar="DATE", help="[default: the last 120 bars]")] = None,
    last: opt.Last = None,
    model: Annotated[Path | None, Option(metavar="DIR", help="[default: train briefly on earlier bars]")] = None,
    params: opt.Params = None,
    as_json: opt.AsJson = False,
) -> None:
    """Test an agent for look-ahead, chance and lost state. Exits with 1 if it fails."""
    start, end = parse_span(first, last, times=True)
    agent_params = parse_assignments(params, "--set")
    if universe and not data:
        raise InputError(f"--universe {universe}: the simulated markets have no index. Give --data too.")

    from paperdesk.learning.model import Model
    from paperdesk.loading import require_market

    from ... import api

    if market:
        require_market(agent, market)
    trained = Model.load(model) if model else None
    code = market or (trained.manifest.market if trained else None)
    if not data:
        on: dict[str, Any] = {"market": code, "interval": interval, "symbols": parse_symbols(symbols)}
    elif code:
        on = {"history": api.load(data, code, parse_symbols(symbols), universe, interval=interval)}
    else:
        raise InputError(f"--data {data} needs its market. Add --market us, cn or crypto.")
    with prints_to_stderr(), progress_bar("Checking") as progress:
        checks = api.check(agent, first=start, last=end, model=trained, params=agent_params, progress=progress, **on)
    emit_checks(checks.summary(), as_json, views.render_agent_check)
