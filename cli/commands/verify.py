"""Proving that the record is what its inputs give."""

import sys
from contextlib import redirect_stdout

from typer import Exit, Typer

from ..options import DEFAULT_CONFIG, AnyAccount, AsJson, ConfigFile
from .admin import OPERATE

app = Typer()


@app.command(rich_help_panel=OPERATE)
def verify(account: AnyAccount = None, config: ConfigFile = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Replay the recorded inputs, and compare every decision, fill and balance. Exits with 1 on a difference."""
    from ...daemon.settings import Config
    from ...daemon.verification.verifier import LedgerVerifier
    from ...storage.reader import open_reader
    from ..output import console, print_json
    from ..progress import progress_bar
    from ..views.checks import render_verification

    loaded = Config(config)
    with (
        open_reader(loaded.state_dir) as ledger,
        redirect_stdout(sys.stderr),
        progress_bar("Verifying", True) as progress,
    ):
        accounts = ledger.accounts(account, with_archived=True)
        done, total = 0, ledger.count_steps(accounts)

        def stepped(count: int) -> None:
            nonlocal done
            progress(done := done + count, total, "")

        audits = {each.name: LedgerVerifier(loaded, ledger, each, stepped).run() for each in accounts}
    report = {"ok": all(audit["ok"] for audit in audits.values()), "accounts": audits}
    print_json(report) if as_json else console().print(render_verification(report))
    if not report["ok"]:
        raise Exit(1)
