"""A desk's scheduled backups: naming, writing and pruning their files, and the record that `status` reads."""

import os
import re
import shutil
import threading
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from paperdesk.errors import InputError
from paperdesk.fileio import remove_abandoned, write_atomically
from paperdesk.market.times import utc_datetime

from .backup import write_archive
from .database import DATABASE
from .ledger import RawConnection

_RECORD = "backup.json"
_STAMP = "%Y%m%d-%H%M%S"
_RESERVED_BYTES = 1e9  # left free on the disk, or a tenth of a smaller disk


class ScheduledBackup(NamedTuple):
    """One backup file. They are ordered by number, since the clock may have jumped between them."""

    number: int
    at: float
    path: Path


class BackupRecord(BaseModel):
    """What the daemon last knew of its scheduled backups."""

    newest: str | None = None  # the file's path
    newest_at: float | None = None
    overdue_at: float | None = None  # none in a rehearsal
    failure: str | None = None  # why the last attempt failed
    progress: int | None = None  # how far a rehearsal had come at its last backup

    def warning(self, now: float, is_running: bool) -> str | None:
        """Return a sentence if the backups fail or are overdue. A stopped desk has nothing new to back up."""
        if self.failure:
            return f"The scheduled backup fails: {self.failure}"
        if is_running and self.overdue_at and now > self.overdue_at:
            return "The scheduled backup is overdue. Check that its folder can be reached."
        return None


def read_record(state_dir: Path) -> BackupRecord:
    """Return the saved record. A missing or damaged one counts as empty, as the daemon finds the files again."""
    try:
        return BackupRecord.model_validate_json((state_dir / _RECORD).read_bytes())
    except (OSError, ValidationError):
        return BackupRecord()


def write_record(state_dir: Path, record: BackupRecord) -> None:
    write_atomically(state_dir / _RECORD, record.model_dump_json().encode())


def desk_id(ledger: RawConnection, state_dir: Path) -> str:
    """Return a name for this desk, which differs for a copy of it and for a new desk in the same place."""
    first_notice = ledger.execute("SELECT at FROM notice ORDER BY id LIMIT 1")
    return sha256(os.fsencode(f"{state_dir.resolve()} {first_notice}")).hexdigest()[:8]


def progress_of(ledger: RawConnection) -> int:
    """Return a number that changes with every step of any account."""
    return ledger.execute("SELECT coalesce(sum(next_close), 0) FROM books")[0][0]


class BackupFolder:
    """One desk's scheduled backups in a folder, which may also hold the user's files and other desks' backups."""

    def __init__(self, state_dir: Path, folder: Path, desk: str) -> None:
        self._state_dir, self._folder = state_dir, folder
        self._prefix = f"scheduled-{desk}-"

    def backups(self) -> list[ScheduledBackup]:
        """List the desk's backups, newest first."""
        found = []
        for path in self._folder.glob(f"{self._prefix}*"):
            if match := re.fullmatch(rf"{self._prefix}(\d{{6,}})-(\d{{8}}-\d{{6}})\.tar\.gz", path.name):
                with suppress(ValueError):
                    at = datetime.strptime(match[2], _STAMP).replace(tzinfo=UTC).timestamp()
                    found.append(ScheduledBackup(int(match[1]), at, path))
        return sorted(found, reverse=True)

    def remove_partial_files(self) -> None:
        remove_abandoned(self._folder)
        remove_abandoned(self._state_dir)  # those of a `restore` that was killed

    def add(self, now: float, cancelled: threading.Event) -> None:
        """Write a new backup. Raise InputError if the ledger is damaged, the disk is nearly full or it is cancelled."""

        def check() -> None:
            if cancelled.is_set():
                raise InputError("The daemon stopped.")
            self._require_room(0)

        self._folder.mkdir(parents=True, exist_ok=True)
        self._require_room((self._state_dir / DATABASE).stat().st_size)
        number = max((backup.number for backup in self.backups()), default=0) + 1
        file = self._folder / f"{self._prefix}{number:06}-{utc_datetime(now):{_STAMP}}.tar.gz"
        write_archive(self._state_dir, file, check, checks_integrity=True)

    def prune(self, keep: int, keep_weekly: int) -> None:
        for backup in surplus(self.backups(), keep, keep_weekly):
            backup.path.unlink(missing_ok=True)

    def _require_room(self, needed: int) -> None:
        disk = shutil.disk_usage(self._folder)
        reserved = min(_RESERVED_BYTES, disk.total / 10)
        if disk.free - needed < reserved:
            shortage = f"It would leave less than {reserved / 1e6:,.0f} MB free at {self._folder}."
            raise InputError(f"{shortage} Free some space, or set backup.folder to another disk.")


def surplus(backups: Sequence[ScheduledBackup], keep: int, keep_weekly: int) -> list[ScheduledBackup]:
    """Return the backups beyond the first `keep` and the newest of each of the `keep_weekly` weeks that come next.

    Only weeks that have a backup count, so neither downtime nor a jump of the clock expires any.
    """
    older = backups[keep:]
    weekly: dict[tuple[int, int], ScheduledBackup] = {}
    for backup in older:
        weekly.setdefault(utc_datetime(backup.at).isocalendar()[:2], backup)
    kept = list(weekly.values())[:keep_weekly]
    return [backup for backup in older if backup not in kept]
