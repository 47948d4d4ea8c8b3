"""A scheduled backup of a large ledger: the memory that it takes, and how long it delays the commits beside it."""

import os
import resource
import sys
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

from paperdesk.storage.ledger import Ledger
from paperdesk.storage.scheduled_backups import BackupFolder

from .harness import finish, report


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main(megabytes: int = 1_000) -> None:
    with tempfile.TemporaryDirectory() as scratch, closing(Ledger(Path(scratch))) as ledger:
        ledger.execute("CREATE TABLE padding (bytes)")
        for _ in range(megabytes):  # random, so that compression saves nothing, as for bars that are packed already
            ledger.execute("INSERT INTO padding VALUES (?)", os.urandom(1_000_000))
        folder = BackupFolder(Path(scratch), Path(scratch, "backups"), "bench")
        backing_up = threading.Thread(target=folder.add, args=(time.time(), threading.Event()))
        memory_before, cpu_before, delays = peak_mb(), time.process_time(), []
        backing_up.start()
        while backing_up.is_alive():
            began = time.perf_counter()
            ledger.notice(began, None, "info", "a commit")
            delays.append(time.perf_counter() - began)
            time.sleep(0.05)
        assert len(folder.backups()) == 1
    detail = f"{megabytes:,} MB in {time.process_time() - cpu_before:.0f} s of CPU"
    report("memory added by a backup", detail, peak_mb() - memory_before, 50, at_most=True, unit=" MB")
    detail = f"of {len(delays):,}, whose median is {sorted(delays)[len(delays) // 2] * 1e3:.1f} ms"
    report("slowest commit during a backup", detail, max(delays), 1, at_most=True, unit=" s")
    finish()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
