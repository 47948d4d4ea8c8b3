"""Hashes of source code, which tell whether the code behind a stored result has changed."""

import inspect
from collections.abc import Iterable, Iterator
from functools import cache
from hashlib import sha256
from pathlib import Path

from .agent import Agent


@cache
def library_fingerprint() -> str:
    """Return a hash of the library code that decides what an agent sees, learns and earns."""
    modules = ("agent.py", "decisions.py", "replay.py", "step.py")
    return _digest(_sources(*modules, "broker", "formulas", "learning", "market", "metrics"))


@cache
def release_fingerprint() -> str:
    """Return a hash of all library code behind a verdict: simulation, training, metrics and evaluation."""
    return library_fingerprint() + _digest(_sources("evaluation"))


@cache
def agent_fingerprint(agent_cls: type[Agent]) -> str:
    """Return a hash of the agent's source file or package folder, or just its name if the class has no file."""
    try:
        file = Path(inspect.getfile(agent_cls))
    except (OSError, TypeError):
        return agent_cls.__qualname__
    return _digest(file.parent.rglob("*.py") if "." in agent_cls.__module__ else [file])


def _sources(*names: str) -> Iterator[Path]:
    """Yield the library's source files under these names. A missing name fails, so that a move cannot hide code."""
    for name in names:
        path = (Path(__file__).parent / name).resolve(strict=True)
        yield from path.rglob("*.py") if path.is_dir() else [path]


def _digest(paths: Iterable[Path]) -> str:
    return sha256(b"\0".join(path.read_bytes() for path in sorted(paths) if path.is_file())).hexdigest()[:12]
