"""An in-memory cache for features that every fold and tuning trial would otherwise compute again.

A result is keyed by the exact bytes of its inputs, so the cache cannot leak data from outside a fold's span.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from hashlib import sha256
from typing import Any, ParamSpec

import numpy as np

from .panel import Panel

Arguments = ParamSpec("Arguments")


class FeatureCache:
    """Holds the results of `@cached` functions, up to a size limit, while `in_use` is active.

    It never evicts: each fold reads from the start, so the oldest result is the one that is needed next.
    """

    def __init__(self, max_bytes: int = 2**30) -> None:
        self.free_bytes = max_bytes
        self.kept: dict[bytes, np.ndarray] = {}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[FeatureCache | None] = ContextVar("feature_cache", default=None)


def cached(compute: Callable[Arguments, np.ndarray]) -> Callable[Arguments, np.ndarray]:
    """Make a pure function of panels, arrays, numbers, strings and tuples use the active FeatureCache, if there is one.

    Callers must not write to the array that it returns.
    """

    @wraps(compute)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> np.ndarray:
        if (cache := _current.get()) is None:
            return compute(*args, **kwargs)
        key = _digest((compute.__module__, compute.__qualname__, args, tuple(kwargs.items())))
        if (values := cache.kept.get(key)) is None:
            values = compute(*args, **kwargs)
            if values.nbytes <= cache.free_bytes:
                values.flags.writeable = False
                cache.kept[key] = values
                cache.free_bytes -= values.nbytes
        return values

    return wrapper


def _digest(value: Any) -> bytes:
    if isinstance(value, Panel):
        arrays = value.clock, value.bars, *value.series.items(), *value.fields.items()
        return _digest((value.market, repr(value.securities), *arrays))
    if isinstance(value, tuple | list):
        return sha256(b"".join(map(_digest, value))).digest()
    if isinstance(value, np.ndarray):
        return sha256(np.ascontiguousarray(value).data).digest() + repr((value.dtype.str, value.shape)).encode()
    return repr(value).encode() + b"\0"
