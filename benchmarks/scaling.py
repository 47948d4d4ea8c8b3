"""The time and memory of each command that reads the ledger, at ten times the symbols, the accounts and the years."""

import tempfile
from pathlib import Path

import pandas as pd
from paperdesk.storage.database import DATABASE

from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY

from .harness import PAPERDESK, finish, paperdesk, random_walks, report, usage

# The job of the first few is the same on any desk, but for a line for each account.
FIXED = ["status", "positions a0", "fills a0", "orders a0", "log a0", "why a0"]
GROWING = ["report", "compare a0 a1", "verify"]
BASE = {"symbols": 40, "accounts": 2, "years": 1}


def measure(folder: Path, symbols: int, accounts: int, years: int) -> dict[str, tuple[float, float]]:
    """Each command's CPU seconds and peak megabytes, on a desk of daily accounts that trade every few days."""
    folder.mkdir()
    names = [f"S{number}" for number in range(symbols)]
    keys = f'agent = "momentum", feed = "made_up", market = "us", params.every = 3, symbols = {names}'
    tables = "".join(f"accounts.a{n} = {{ {keys}, params.window = {5 + n} }}\n" for n in range(accounts))
    (folder / "config.toml").write_text(f'feeds.made_up.plugin = "simulated"\n{tables}')
    paperdesk(f"run --config {folder}/config.toml --from {2024 - years}-01-01 --to 2023-12-31")
    return {command: usage([*PAPERDESK, *command.split()], cwd=folder) for command in FIXED + GROWING}


def verify_whole_market(folder: Path) -> None:
    """A year of 4,000 symbols, for an agent that looks back 400 bars."""
    (folder / "data").mkdir(parents=True)
    days = pd.to_datetime(calendar_of("us").labels(18_750, 19_720, DAY), unit="s")
    cents = dict.fromkeys(["open", "high", "low", "close"], 2)
    random_walks(days, 4_000, 0.02).round(cents).assign(volume=1e6).to_parquet(folder / "data" / "bars.parquet")
    (folder / "config.toml").write_text(
        'feeds.history = { plugin = "files", path = "data" }\n'
        'accounts.all = { agent = "momentum", feed = "history", market = "us", params.window = 400 }'
    )
    paperdesk(f"run --config {folder}/config.toml --from 2023-01-01 --to 2023-12-28")
    seconds, peak = usage([*PAPERDESK, "verify"], cwd=folder)
    detail = f"{seconds:.1f} s; the ledger has {(folder / 'state' / DATABASE).stat().st_size / 1e6:.0f} MB"
    report("verify, on a year of 4,000 symbols", detail, peak, 1_100, True, " MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        base = measure(Path(scratch, "base"), **BASE)
        for size in BASE:
            larger = measure(Path(scratch, size), **BASE | {size: 10 * BASE[size]})
            for command, (seconds, peak) in larger.items():
                base_seconds, base_peak = base[command]
                detail = f"{seconds:.2f} s and {peak:.0f} MB, against {base_seconds:.2f} s and {base_peak:.0f} MB"
                growth = max(seconds / base_seconds, peak / base_peak)
                report(f"{command}, at ten times the {size}", detail, growth, 1.5 if command in FIXED else 10, True)
        verify_whole_market(Path(scratch, "whole"))
    finish()
