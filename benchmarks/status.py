"""`status` on a year of minute decisions, against the import of its libraries."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from .harness import PAPERDESK, best_times, finish, report

CONFIG = """
feeds.made_up.plugin = "simulated"
accounts.minutes = { agent = "sma-cross", feed = "made_up", market = "us", interval = "1m", symbols = ["SIMA"] }
"""


def main(folder: Path) -> None:
    (folder / "config.toml").write_text(CONFIG)

    def run(*command: str) -> str:
        return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout

    ran = json.loads(run(*PAPERDESK, "run", "--from", "2023-01-01", "--to", "2023-12-31", "--json"))
    assert ran["accounts"]["minutes"]["last_bar"] == "2023-12-29T20:59:00Z"
    imports, status = best_times(
        lambda: run(sys.executable, "-c", "import sqlmodel, rich, typer"), lambda: run(*PAPERDESK, "status"), repeats=15
    )
    detail = f"{status:.3f} s against {imports:.3f} s"
    report("status, over importing its libraries", detail, status / imports, 1.5, at_most=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
    finish()
