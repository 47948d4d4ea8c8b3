"""Temporary changes to a client library, so that other code in the process finds it as it was."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_MISSING = object()
_lock = threading.Lock()
_originals: dict[tuple[int, str], Any] = {}
_users: Counter[tuple[int, str]] = Counter()


@contextmanager
def patched(owner: Any, name: str, replace: Callable[[Any], Any]) -> Iterator[None]:
    """Set an attribute to `replace(its value)` within the block. Overlapping blocks share the first one's patch."""
    key = id(owner), name
    with _lock:
        if not _users[key]:
            _originals[key] = getattr(owner, name, _MISSING)
            setattr(owner, name, replace(_originals[key]))
        _users[key] += 1
    try:
        yield
    finally:
        with _lock:
            _users[key] -= 1
            if not _users[key]:
                if (original := _originals.pop(key)) is _MISSING:
                    delattr(owner, name)
                else:
                    setattr(owner, name, original)
