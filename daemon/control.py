"""Pausing, resuming, flattening, resetting and archiving an account, from outside the daemon.

Each change is written to the ledger, so a running daemon needs no restart, and a stopped one applies it when it starts.
"""

from pathlib import Path
from shlex import quote
from typing import Literal

from paperdesk.errors import InputError

from ..storage.accounts import save
from ..storage.model_history import archive_shadows
from ..storage.reader import open_reader
from ..storage.tables import Command


def send_command(state_dir: Path, name: str, action: Literal["pause", "resume", "flatten"]) -> None:
    """Pause, resume or flatten the named account from its next step on. Raise InputError if it is archived."""
    with open_reader(state_dir, writes=True) as reader:
        account = reader.account(name)
        if account.archived_at is not None:
            raise InputError(f"{name} is archived. Start it afresh with `paperdesk accounts reset {quote(name)}`.")
        save(reader.session, Command(account_id=account.id, action=action, given_at=reader.now()))


def reset(state_dir: Path, name: str) -> str:
    """Archive an account under a new name, so that the daemon opens a fresh one. Return the archived one's name."""
    with open_reader(state_dir, writes=True) as reader:
        account = reader.account(name)
        if account.shadow_of is not None:
            raise InputError(f"{name} is a shadow account. Start it afresh with `paperdesk models add --shadow`.")
        archive_shadows(reader.session, account, reader.now())
        account.archive_and_rename(reader.now())
    return account.name


def archive(state_dir: Path, name: str) -> None:
    """Stop an account and its shadow accounts for good. Their history stays in the ledger."""
    with open_reader(state_dir, writes=True) as reader:
        account = reader.account(name)
        archive_shadows(reader.session, account, reader.now())
        account.archived_at = account.archived_at or reader.now()
