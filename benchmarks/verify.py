"""`verify` on a year of minute decisions, and on a tenth of that."""

import io
import resource
import tempfile
import threading
from datetime import date
from pathlib import Path

from paperdesk.daemon.accounts.validation import RehearsalPeriod
from paperdesk.daemon.daemon import run_daemon
from paperdesk.daemon.runtime.monitoring import configure_logs
from paperdesk.daemon.settings import Config

from .daemon import configure
from .harness import finish, paperdesk, report


def verify_until(config: Path, last: date) -> tuple[int, float]:
    """The decisions, and the whole command's CPU seconds."""
    run_daemon(Config(config), threading.Event(), RehearsalPeriod(date(2023, 1, 1), last))
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    (audit,) = paperdesk(f"verify --config {config}")["accounts"].values()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return audit["decisions"], sum(after[:2]) - sum(before[:2])


if __name__ == "__main__":
    configure_logs(io.StringIO())
    with tempfile.TemporaryDirectory() as folder:
        config = configure(Path(folder, "desk"), 1).path
        (few, short), (many, long) = (verify_until(config, last) for last in (date(2023, 2, 7), date(2023, 12, 31)))
    report("Verifying a year of minute decisions", f"{many:,} decisions, start-up included", long, 10, True, " s")
    report("The same, over a tenth of it", f"{few:,} decisions take {short:.1f} s", long / short, many // few, True)
    finish()
