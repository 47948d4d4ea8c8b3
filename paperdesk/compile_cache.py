"""numba keeps compiled code beside the sources, or else in the user's cache. With neither, it refuses to load them."""

import atexit
import os
from pathlib import Path


def ensure_compile_cache() -> None:
    """Call it before numba is imported. Without a lasting place, code is compiled anew for each command."""
    if "NUMBA_CACHE_DIR" in os.environ or _is_writable(Path(__file__).parent / "__pycache__"):
        return
    if _is_writable(Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "numba"):
        return
    import shutil
    import tempfile

    # A private folder, since numba runs what it finds there.
    folder = os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(prefix="paperdesk-compiled-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)


def _is_writable(folder: Path) -> bool:
    """Or could be made."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.access(path, os.F_OK))
    return existing.is_dir() and os.access(existing, os.W_OK)
