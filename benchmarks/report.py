"""`report` on a year of minute decisions."""

import tempfile
from contextlib import chdir
from pathlib import Path

from .harness import best_times, finish, paperdesk, report
from .status import CONFIG


def main() -> None:
    Path("config.toml").write_text(CONFIG)
    paperdesk("run --from 2023-01-01 --to 2023-12-31")
    account = paperdesk("report")["accounts"]["minutes"]
    assert account["last"] == "2023-12-29T20:59:00Z"
    (seconds,) = best_times(lambda: paperdesk("report"), repeats=3)
    detail = f"a year of minute decisions, with {account['fills']:,} fills"
    report("report, time", f"{detail}; the whole command", seconds, 5, at_most=True, unit=" s")
    report("report, size", detail, Path("report.html").stat().st_size / 1e6, 10, at_most=True, unit=" MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        main()
    finish()
