"""The errors that a user can fix, and helpers for wording their messages."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from traceback import extract_tb

from .redaction import redact, redact_with_urls

# Torch's allocator, CUDA itself, and cuBLAS or cuDNN each report a full GPU in their own words.
_FULL_GPU_MESSAGES = ("CUDA out of memory", "CUDA error: out of memory", "_STATUS_ALLOC_FAILED")


class InputError(Exception):
    """An error in the user's input, whose message names the place, the value and the fix. Commands exit with 2."""

    def __str__(self) -> str:
        return redact(super().__str__())


class MissingSecret(InputError):
    """Raised when a model was trained with a secret parameter, which it does not store, and none is given."""


class SymbolError(InputError):
    """An error in the data of only these `symbols`, so that the other symbols can still be used."""

    def __init__(self, message: str, symbols: Iterable[object] = ()) -> None:
        super().__init__(message)
        self.symbols = tuple(map(str, symbols))


class UnknownSymbolError(InputError):
    """Raised when the data has no bars for a symbol that the user named. It has them for those `available`."""

    def __init__(self, message: str, available: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.available = tuple(available)


def suggest(typed: str, choices: Iterable[str]) -> str:
    """Return a sentence that proposes the choice nearest to a mistyped name, or else lists the choices."""
    spellings = {choice.lower(): choice for choice in choices}
    if nearest := get_close_matches(typed[:200].lower(), spellings, n=1):
        return f"Did you mean {spellings[nearest[0]]!r}?"
    return f"Choose from {join_names(sorted(spellings.values()), 20)}." if spellings else "There are none."


def join_names(names: Iterable[object], limit: int = 12) -> str:
    """Join names with commas for a message, and give only the count of those beyond `limit`."""
    texts = [str(name)[:200] for name in names]
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def describe_exception(error: BaseException) -> str:
    """Return an InputError's message, or another error's type and message with any plugin line that raised it.

    The text has no secrets, so it may be stored or sent.
    """
    if isinstance(error, InputError):
        return str(error)
    frames = extract_tb(error.__traceback__)
    library = str(Path(__file__).parent)
    outside = [frame for frame in frames if not frame.filename.startswith((library, sys.prefix, sys.base_prefix, "<"))]
    place = f" (at {Path(outside[-1].filename).name}:{outside[-1].lineno})" if outside else ""
    return f"{type(error).__name__}: {redact_with_urls(str(error))}{place}"


@contextmanager
def gpu_memory_errors() -> Iterator[None]:
    """Turn torch's error for a GPU that runs out of memory in this block into an InputError that names the fix."""
    try:
        yield
    except RuntimeError as error:
        if not any(message in str(error) for message in _FULL_GPU_MESSAGES):
            raise
        raise InputError(
            "The GPU has too little free memory for this training. Pass --device cpu, or train on fewer symbols."
        ) from error


@contextmanager
def agent_errors(agent: str) -> Iterator[None]:
    """Turn any exception from an agent's code in this block into an InputError that names the failing line."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"The agent {agent} failed: {describe_exception(error)}. Fix it, and try again.") from error
