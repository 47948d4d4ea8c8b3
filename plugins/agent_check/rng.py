"""Noticing random draws that follow no seed, also where they change no decision."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
from numpy.random import bit_generator


def shared_generators() -> dict[str, object]:
    """Where the generators stand that a whole process shares."""
    _, keys, *rest = np.random.get_state()
    return {"`random`": random.getstate(), "`numpy.random`": (np.asarray(keys).tobytes(), *rest)}


@contextmanager
def unseeded_draws() -> Iterator[list[str]]:
    """Around a second run. An agent that seeds a shared generator leaves it where its first run did."""
    sources, before = [], shared_generators()
    with patch.object(bit_generator, "randbits", wraps=vars(bit_generator)["randbits"]) as entropy:
        yield sources
    sources += [name for name, state in shared_generators().items() if state != before[name]]
    sources += ["a new numpy generator"] * entropy.called
