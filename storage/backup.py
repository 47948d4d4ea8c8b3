"""Backing up a desk's state folder, restoring it, and upgrading an older format after a backup."""

import os
import tarfile
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from paperdesk.errors import InputError
from paperdesk.fileio import scratch_folder
from paperdesk.market.times import utc_datetime

from . import BACKUPS
from .archives import ARCHIVE_ERRORS, BYTES_AT_ONCE, new_archive
from .database import DATABASE, check_integrity, copy_ledger, daemon_lock, migrate, revision_of
from .scrubbing.folders import remove_secrets, scrub_backup, scrub_copy
from .tables import REVISION

_FOLDERS = ("models", "data")


def back_up(state_dir: Path, target: Path) -> Path:
    """Write a consistent copy of the ledger, models and market data to a new .tar.gz, even while the daemon runs.

    Return the file's path, which is `target`, or a dated name in it if `target` is a folder.
    """
    file = target / f"paperdesk-{utc_datetime(time.time()):%Y%m%d-%H%M%S}.tar.gz" if target.is_dir() else target
    if revision_of(state_dir / DATABASE) is None:
        raise InputError(f"{state_dir} has no ledger yet, so there is nothing to back up. Check --config.")
    if os.path.lexists(file):
        raise InputError(f"{file} exists already. Name a new file.")
    file.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(file.parent, os.W_OK, effective_ids=True):
        raise InputError(f"{file.parent.absolute()} cannot be written. Name a file in another folder.")
    write_archive(state_dir, file)
    return file


def write_archive(
    state_dir: Path, file: Path, on_progress: Callable[[], None] = lambda: None, checks_integrity: bool = False
) -> None:
    """Write a backup to `file`, whole or not at all. `on_progress` is called every few MB, and may raise to end it."""
    with scratch_folder(file.parent) as scratch:
        snapshot, partial = scratch / DATABASE, scratch / "partial"
        copy_ledger(state_dir / DATABASE, snapshot, on_progress)
        if checks_integrity:
            check_integrity(snapshot, original=state_dir / DATABASE)
        with new_archive(partial, on_progress) as archive:
            archive.add(snapshot, DATABASE)
            # Files only grow and are replaced whole, so those copied later hold all that earlier ones
            # mention: the ledger's models, and the bars in each dataset's index.
            for pattern in ("*.json", "*.safetensors", "*.parquet"):
                _add_files(archive, state_dir, pattern)
        scrub_backup(partial, state_dir)
        partial.replace(file)
        _sync_folder(file.parent)  # older backups may be deleted next


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems cannot
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _add_files(archive: tarfile.TarFile, state_dir: Path, pattern: str) -> None:
    for path in [path for folder in _FOLDERS for path in (state_dir / folder).rglob(pattern) if path.is_file()]:
        # Take the size from the open file, since the daemon may replace or delete the path at any moment.
        with suppress(FileNotFoundError), path.open("rb") as content:
            archive.addfile(archive.gettarinfo(arcname=str(path.relative_to(state_dir)), fileobj=content), content)


def restore_backup(file: Path, state_dir: Path) -> Path | None:
    """Check a backup and unpack it into `state_dir`. Return the folder to which the old state was moved, or None."""
    if not file.is_file():
        raise InputError(f"There is no file {file}. Name one that `paperdesk backup` wrote.")
    with daemon_lock(state_dir), scratch_folder(state_dir) as scratch:
        try:
            with tarfile.open(file, "r:gz") as archive:
                archive.extractall(scratch, filter="data")
                while archive.fileobj.read(BYTES_AT_ONCE):  # gzip checks its checksum only at the very end
                    pass
            if revision_of(scratch / DATABASE) is None:
                raise tarfile.ReadError("it has no ledger")
        except ARCHIVE_ERRORS as error:
            raise InputError(f"{file} is damaged, or not a backup ({error}). Name another.") from None
        check_integrity(scratch / DATABASE)
        scrub_copy(scratch, state_dir)

        # The ledger leaves first and comes last, so a kill in between leaves none, and `restore` can run again.
        names = [DATABASE, f"{DATABASE}-wal", f"{DATABASE}-shm", *_FOLDERS]
        replaced = None
        if present := [name for name in names if (state_dir / name).exists()]:
            replaced = Path(
                tempfile.mkdtemp(prefix=f"replaced-{utc_datetime(time.time()):%Y%m%d-%H%M%S}-", dir=state_dir)
            )
            for name in present:
                (state_dir / name).rename(replaced / name)
        for name in (*_FOLDERS, DATABASE):
            if (scratch / name).exists():
                (scratch / name).rename(state_dir / name)
        if replaced:
            scrub_copy(replaced, state_dir)
    return replaced


def upgrade(state_dir: Path) -> None:
    """Create the ledger if there is none, or back up and migrate one of an older format. Leave a current one alone."""
    path = state_dir / DATABASE
    if revision_of(path) == REVISION:
        return
    with FileLock(state_dir / "upgrade.lock"):  # any command may be the first to meet the old format
        if (revision := revision_of(path)) == REVISION:
            return
        if revision is not None:
            remove_secrets(state_dir)
            backups = state_dir / BACKUPS
            back_up(state_dir, backups / f"format-{revision}-{utc_datetime(time.time()):%Y%m%d-%H%M%S-%f}.tar.gz")
        migrate(path)
