"""Telling whether the code behind a result is still the same."""

import inspect
from collections.abc import Iterable, Iterator
from functools import cache
from hashlib import sha256
from pathlib import Path

from .agent import Agent


@cache
def library_fingerprint() -> str:
    """Of the parts of the library that decide what an agent sees, learns and earns."""
    modules = ("agent.py", "decisions.py", "replay.py", "step.py")
    return _digest(_sources(*modules, "broker", "formulas", "learning", "market"))


@cache
def release_fingerprint() -> str:
    """Of all the code behind a verdict."""
    return library_fingerprint() + _digest(_sources("evaluation", "metrics", "reporting"))


@cache
def agent_fingerprint(kind: type[Agent]) -> str:
    """Of the agent's file, or of its whole folder if that is a package. Code without a file has only its name."""
    try:
        file = Path(inspect.getfile(kind))
    except (OSError, TypeError):
        return kind.__qualname__
    return _digest(file.parent.rglob("*.py") if "." in kind.__module__ else [file])


def _sources(*names: str) -> Iterator[Path]:
    """Yield the library's source files under these names. A missing name fails, so that a move cannot hide code."""
    for name in names:
        path = (Path(__file__).parent / name).resolve(strict=True)
        yield from path.rglob("*.py") if path.is_dir() else [path]


def _digest(paths: Iterable[Path]) -> str:
    return sha256(b"\0".join(path.read_bytes() for path in sorted(paths) if path.is_file())).hexdigest()[:12]
