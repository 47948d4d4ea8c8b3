"""`pause`, `resume`, `flatten`, `accounts reset` and `accounts archive`."""

from pathlib import Path
from typing import Literal

from typer import Typer

from .. import options as opt
from ..options import DEFAULT_CONFIG, state_dir_of
from ..output import print_line
from . import CONTROL_HEADING

app = Typer()
accounts_app = Typer(help="Start an account afresh, or put it away. Its record stays.", no_args_is_help=True)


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
