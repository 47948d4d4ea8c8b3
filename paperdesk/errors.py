"""Errors that the user can fix, and the wording they share."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from traceback import extract_tb


class InputError(Exception):
    """Bad input. The message names the place, the value and the fix; the command line exits with 2."""


class SymbolError(InputError):
    """Bad data that concerns only `symbols`, so the rest can be used without them."""

    def __init__(self, message: str, symbols: Iterable[object] = ()) -> None:
        super().__init__(message)
        self.symbols = tuple(map(str, symbols))


def suggest(typed: str, choices: Iterable[str]) -> str:
    """The fix for a mistyped name: the nearest choice, or else a list of them."""
    spellings = {choice.lower(): choice for choice in choices}
    if nearest := get_close_matches(typed[:200].lower(), spellings, n=1):
        return f"Did you mean {spellings[nearest[0]]!r}?"
    return f"Choose from {join_names(sorted(spellings.values()), 20)}." if spellings else "There are none."


def join_names(names: Iterable[object], most: int = 12) -> str:
    """Names joined for a message, cut short when there are many."""
    texts = [str(name)[:200] for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def describe_exception(error: BaseException) -> str:
    """An error in a plugin's code, with the line of that code from which it came."""
    if isinstance(error, InputError):
        return str(error)
    frames = extract_tb(error.__traceback__)
    library = str(Path(__file__).parent)
    own = [frame for frame in frames if not frame.filename.startswith((library, sys.prefix, sys.base_prefix, "<"))]
    place = f" (at {Path(own[-1].filename).name}:{own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


@contextmanager
def agent_errors(agent: str) -> Iterator[None]:
    """A fault in an agent's own code becomes a message that names its line."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"The agent {agent} failed: {describe_exception(error)}. Fix it, and try again.") from error
