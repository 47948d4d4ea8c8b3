"""When the daemon backs itself up, and what it tells the user about that."""

import math
import threading
import time
from concurrent.futures import Future, wait
from contextlib import suppress

from paperdesk.errors import describe_exception
from paperdesk.market.times import HOUR, MINUTE

from ...storage.scheduled_backups import (
    BackupFolder,
    BackupRecord,
    ScheduledBackup,
    desk_id,
    progress_of,
    read_record,
    write_record,
)
from ..context import DaemonContext

_SECONDS_TO_FINISH = 3  # at a stop, after which the backup is given up


class BackupScheduler:
    """Writes and prunes the scheduled backups. Only a thread touches their folder, so that trading never waits.

    A live desk backs up whenever the newest backup is too old. A rehearsal does so by the real clock and at its end,
    and writes nothing about it to its ledger, so that it repeats exactly.
    """

    def __init__(self, context: DaemonContext) -> None:
        self._context = context
        self._settings = context.config.settings.backup
        self._interval = self._settings.every_hours * HOUR
        self._now = context.clock.now if context.is_live else time.time
        self._saved = read_record(context.config.state_dir)
        self._record = self._saved.model_copy() if self._settings.enabled else BackupRecord()
        self._attempt: Future[ScheduledBackup] | None = None
        self._cancelled = threading.Event()
        self._retry_pause: float = MINUTE
        # The next attempt comes once the clock is `_pause` away from `_since`, in either direction.
        self._since = self._now()
        self._pause = 0 if context.is_live else self._interval

    def work(self) -> None:
        """Report an attempt that has ended, and start one that is due."""
        self._collect()
        if self._settings.enabled and not self._attempt and abs(self._now() - self._since) >= self._pause:
            self._start(self._interval)
        self._save()

    def finish_rehearsal(self) -> None:
        """Back up a rehearsal that has reached its end, unless it has taken no step since it last did."""
        progress = progress_of(self._context.ledger)
        if self._settings.enabled:
            self._wait_for_attempt()
            self._start(math.inf if progress == self._record.progress else 0)
            self._wait_for_attempt()
            if not self._record.failure:
                self._record.progress = progress
        self._save()

    def close(self) -> None:
        """Give a backup that is under way a moment to finish, and then cancel it."""
        if not self._attempt:
            return
        if wait([self._attempt], _SECONDS_TO_FINISH).done:
            with suppress(*self._context.ledger.FAILURES):
                self._collect()
            self._save()
        else:
            self._cancelled.set()
            wait([self._attempt], _SECONDS_TO_FINISH)

    def _wait_for_attempt(self) -> None:
        while self._attempt and not wait([self._attempt], 1).done:
            self._context.heartbeat()
        self._collect()

    def _start(self, max_age: float) -> None:
        """Start a thread that writes a backup, unless the newest is younger than `max_age` seconds."""
        config, now = self._context.config, self._now()
        folder = BackupFolder(config.state_dir, config.backup_dir, desk_id(self._context.ledger, config.state_dir))
        attempt = self._attempt = Future()

        def back_up() -> None:
            try:
                folder.remove_partial_files()
                existing = folder.backups()
                if not existing or abs(now - existing[0].at) >= max_age:
                    folder.add(now, self._cancelled)
                    # Only after a success, so that a sound backup always remains.
                    folder.prune(self._settings.keep, self._settings.keep_weekly)
                attempt.set_result(folder.backups()[0])
            except Exception as error:  # whatever went wrong is told to the user
                attempt.set_exception(error)

        if self._context.is_live:
            self._record.overdue_at = now + max(self._interval, HOUR)
        # Not an executor, whose threads are joined at exit: a folder on a dead mount must not prevent a stop.
        threading.Thread(target=back_up, name="backup", daemon=True).start()

    def _collect(self) -> None:
        if not (self._attempt and self._attempt.done()):
            return
        if error := self._attempt.exception():
            self._note_failure(error)
        else:
            self._note_success(self._attempt.result())
        self._attempt = None

    def _note_failure(self, error: BaseException) -> None:
        if isinstance(error, OSError):
            fix = "Check its permissions and free space, or set backup.folder."
            cause = f"{self._context.config.backup_dir} cannot take it ({error}). {fix}"
        else:
            cause = describe_exception(error)
        cause = self._context.storable(cause)
        if not self._record.failure:
            self._tell("error", f"the scheduled backup failed, and will be tried again: {cause}")
        self._record.failure = cause
        self._since, self._pause = self._now(), min(self._retry_pause, self._interval)
        self._retry_pause = 2 * self._pause

    def _note_success(self, newest: ScheduledBackup) -> None:
        if self._record.failure:
            self._tell("info", "the scheduled backup works again")
        self._record.failure = None
        self._record.newest, self._record.newest_at = self._context.storable(str(newest.path)), newest.at
        self._since, self._pause, self._retry_pause = newest.at, self._interval, MINUTE
        if self._context.is_live:
            self._record.overdue_at = newest.at + self._interval + max(self._interval, HOUR)

    def _tell(self, level: str, message: str) -> None:
        if self._context.is_live:
            self._context.notice(None, level, message, alert=True)
        else:
            self._context.announce(None, level, message, alert=False)

    def _save(self) -> None:
        if self._record != self._saved:
            with suppress(OSError):  # a full disk is reported elsewhere, and the next call tries again
                write_record(self._context.config.state_dir, self._record)
                self._saved = self._record.model_copy()
