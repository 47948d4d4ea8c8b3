"""This module detects unseeded random draws, even those that change no decision."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.random import bit_generator


def _global_states() -> dict[str, object]:
    """Return the states of the process-wide generators of `random` and `numpy.random`."""
    _, keys, *rest = np.random.get_state()
    return {"`random`": random.getstate(), "`numpy.random`": (np.asarray(keys).tobytes(), *rest)}


@contextmanager
def unseeded_draws() -> Iterator[list[str]]:
    """Yield a list that afterwards names the unseeded random sources that the block drew from.

    Wrap an agent's second run in this: one that seeds a global generator leaves it in the state that its first run did.
    """
    sources = []
    before = _global_states()
    # numpy has no hook for a generator made without a seed, but each such one takes its entropy from this function.
    namespace: Any = vars(bit_generator)
    randbits = namespace["randbits"]
    entropy_requests = []

    def recording_randbits(bits: int) -> int:
        entropy_requests.append(bits)
        return randbits(bits)

    namespace["randbits"] = recording_randbits
    try:
        yield sources
    finally:
        namespace["randbits"] = randbits
    sources += [name for name, state in _global_states().items() if state != before[name]]
    if entropy_requests:
        sources.append("a new numpy generator")
