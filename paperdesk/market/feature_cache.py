"""Keeping features that folds and trials would each compute again.

A result is found by the very bytes that it was computed from, so nothing can reach a span from outside it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from hashlib import sha256
from typing import Any, ParamSpec

import numpy as np

Arguments = ParamSpec("Arguments")


class FeatureCache:
    """Once full it keeps what it has: each fold reads from the start, so evicting the oldest would evict the next."""

    def __init__(self, most_bytes: int = 2**30) -> None:
        self.room, self.kept = most_bytes, dict[bytes, np.ndarray]()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[FeatureCache | None] = ContextVar("memo", default=None)


def cached(compute: Callable[Arguments, np.ndarray]) -> Callable[Arguments, np.ndarray]:
    """For a pure function of arrays, numbers, text and tuples of them. Callers must not write to its result."""

    @wraps(compute)
    def recall(*args: Arguments.args, **kwargs: Arguments.kwargs) -> np.ndarray:
        if (memo := _current.get()) is None:
            return compute(*args, **kwargs)
        key = _digest((compute.__module__, compute.__qualname__, args, tuple(kwargs.items())))
        if (values := memo.kept.get(key)) is None:
            values = compute(*args, **kwargs)
            if values.nbytes <= memo.room:
                values.flags.writeable = False
                memo.kept[key], memo.room = values, memo.room - values.nbytes
        return values

    return recall


def _digest(value: Any) -> bytes:
    if isinstance(value, tuple | list):
        return sha256(b"".join(map(_digest, value))).digest()
    if isinstance(value, np.ndarray):
        return sha256(np.ascontiguousarray(value).data).digest() + repr((value.dtype.str, value.shape)).encode()
    return repr(value).encode() + b"\0"
