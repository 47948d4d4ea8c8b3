"""Steering an account. A running daemon needs no restart, and a stopped one obeys when it starts."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING

from typer import Typer

from paperdesk.errors import InputError

from ..options import DEFAULT_CONFIG, ConfigFile, OneAccount, state_dir_of

if TYPE_CHECKING:
    from ...storage.reader import Reader
    from ...storage.tables import Account

app = Typer()
accounts_app = Typer(help="Start an account afresh, or put it away. Its record stays.", no_args_is_help=True)
STEER = "Steer an account"


@contextmanager
def changing(config: Path, name: str) -> Iterator[tuple["Reader", "Account"]]:
    from ...storage.reader import open_reader

    with open_reader(state_dir_of(config), writes=True) as ledger:
        (account,) = ledger.accounts(name)
        yield ledger, account


def say(message: str) -> None:
    from ..output import console, plain

    console().print(plain(message))


def _command(config: Path, name: str, action: str, effect: str) -> None:
    from ...storage.tables import Command

    with changing(config, name) as (ledger, account):
        if account.archived_at is not None:
            raise InputError(f"{name} is archived. Start it afresh with `paperdesk accounts reset {quote(name)}`.")
        ledger.session.add(Command(account_id=account.id, action=action, given_at=ledger.now()))
    say(f"Recorded. {name} {effect}.")


@app.command(rich_help_panel=STEER)
def pause(account: OneAccount, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Stop asking the agent. Positions and risk limits stay."""
    _command(config, account, "pause", "decides nothing from the next close on")


@app.command(rich_help_panel=STEER)
def resume(account: OneAccount, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Go on after a pause, a flatten, a drawdown halt or a failure of the agent."""
    _command(config, account, "resume", "decides again from the next close on")


@app.command(rich_help_panel=STEER)
def flatten(account: OneAccount, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Close every position, and stay flat until `resume`."""
    _command(config, account, "flatten", "closes its positions at the next open")


@accounts_app.command()
def reset(account: OneAccount, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Archive the account under another name, and open a new one from the config."""
    from ...storage.model_history import archive_shadows

    with changing(config, account) as (ledger, old):
        if old.shadow_of is not None:
            raise InputError(f"{account} is a shadow account. Start it afresh with `paperdesk models add --shadow`.")
        archive_shadows(ledger.session, old, ledger.now())
        old.archive_and_rename(ledger.now())
    say(f"The old record is kept as {old.name}. The daemon opens {account} afresh, now or at its next start.")


@accounts_app.command()
def archive(account: OneAccount, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Stop the account for good, as it stands. `status --all` still shows it."""
    from ...storage.model_history import archive_shadows

    with changing(config, account) as (ledger, old):
        archive_shadows(ledger.session, old, ledger.now())
        old.archived_at = old.archived_at or ledger.now()
    say(f"Archived {account}. You can remove it from the config.")
