"""Verifying all of a desk's accounts."""

from collections.abc import Callable
from typing import Any

from ...storage.reader import open_reader
from ..settings import Config
from .verifier import LedgerVerifier


def verify_desk(config: Config, name: str | None, progress: Callable[[int, int, str], None]) -> dict[str, Any]:
    """Replay the recorded inputs of one account, or of all, and return whether each matches its ledger."""
    with open_reader(config.state_dir) as reader:
        accounts = reader.accounts(name, with_archived=True)
        total = reader.count_steps(accounts)
        done = 0

        def advance(steps: int) -> None:
            nonlocal done
            done += steps
            progress(done, total, "")

        results = {account.name: LedgerVerifier(config, reader, account, advance).run() for account in accounts}
    return {"ok": all(result["ok"] for result in results.values()), "accounts": results}
