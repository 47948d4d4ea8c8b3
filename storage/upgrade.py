"""Upgrading a state folder from an earlier release's format."""

import shutil
import time
from pathlib import Path

from filelock import FileLock

from paperdesk.market.times import moment

from .backup import back_up
from .database import DATABASE, migrate, revision_of
from .tables import REVISION


def upgrade(state_dir: Path) -> None:
    """Create the ledger, or back up an older one and then migrate it in one transaction."""
    path = state_dir / DATABASE
    if revision_of(path) == REVISION:
        return
    with FileLock(state_dir / "upgrade.lock"):  # any command may be the first to meet the old format
        if (revision := revision_of(path)) == REVISION:
            return
        if revision is not None:
            backups = state_dir / "backups"
            for unfinished in backups.glob(".backup-*"):
                shutil.rmtree(unfinished)
            back_up(state_dir, backups / f"format-{revision}-{moment(time.time()):%Y%m%d-%H%M%S-%f}.tar.gz")
        migrate(path)
