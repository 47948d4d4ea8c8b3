"""Telling whether the code behind a result is still the same."""

import inspect
from collections.abc import Iterable
from functools import cache
from hashlib import sha256
from pathlib import Path

from .agent import Agent


@cache
def library_fingerprint() -> str:
    """Of the parts of the library that decide what an agent sees, learns and earns."""
    root = Path(__file__).parent
    modules = [root / f"{name}.py" for name in ("agent", "decisions", "replay", "step")]
    folders = [root / name for name in ("broker", "formulas", "learning", "market")]
    return _digest([*modules, *(path for folder in folders for path in folder.rglob("*.py"))])


@cache
def release_fingerprint() -> str:
    """Of all the code behind a verdict."""
    root = Path(__file__).parent
    return library_fingerprint() + _digest([*root.glob("judging/*.py"), *root.glob("research/*.py")])


@cache
def agent_fingerprint(kind: type[Agent]) -> str:
    """Of the agent's file, or of its whole folder if that is a package. Code without a file has only its name."""
    try:
        file = Path(inspect.getfile(kind))
    except (OSError, TypeError):
        return kind.__qualname__
    return _digest(file.parent.rglob("*.py") if "." in kind.__module__ else [file])


def _digest(paths: Iterable[Path]) -> str:
    return sha256(b"\0".join(path.read_bytes() for path in sorted(paths) if path.is_file())).hexdigest()[:12]
