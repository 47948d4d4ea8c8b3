"""Naming a backup."""

import time
from pathlib import Path
from typing import Any

from paperdesk.market.times import moment

from .backup import back_up


def back_up_to(state_dir: Path, target: Path) -> dict[str, Any]:
    """Back a desk up to the file `target`, or to a dated file if `target` is a folder. Return its path and size."""
    file = target / f"paperdesk-{moment(time.time()):%Y%m%d-%H%M%S}.tar.gz" if target.is_dir() else target
    back_up(state_dir, file)
    return {"file": str(file), "bytes": file.stat().st_size}
