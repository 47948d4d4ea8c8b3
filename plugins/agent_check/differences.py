"""Where two runs of an agent first part, in words."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from paperdesk.errors import describe_exception, join_names
from paperdesk.learning.model import Model

from .replays import BarOutput


class Difference(NamedTuple):
    row: int
    what: str


def first_difference(rows: range, expected: Iterable[BarOutput], found: Iterator[BarOutput]) -> Difference | None:
    """An error in the agent's code is a difference too."""
    expected = iter(expected)
    for row in rows:
        try:
            what = _difference(next(expected), next(found))
        except (Exception, SystemExit) as error:
            what = f"it fails with {describe_exception(error).rstrip('.')}"
        if what:
            return Difference(row, what)
    return None


def model_difference(expected: Model, found: Model) -> str:
    """Empty if there is none."""
    if expected.digest == found.digest:
        return ""
    names = [
        name
        for name in expected.tensors | found.tensors
        if not np.array_equal(expected.tensors.get(name, []), found.tensors.get(name, []), equal_nan=True)
    ]
    names += [name for name, value in expected.manifest if repr(value) != repr(getattr(found.manifest, name))]
    return f"the model differs in {join_names(names, 3)}"


def _difference(expected: BarOutput, found: BarOutput) -> str:
    for name, values in found.features.items():
        if name not in expected.features or not _alike(np.asarray(expected.features[name]), np.asarray(values)):
            return f"the feature {name!r} differs"
    for symbol in expected.requests | found.requests:
        before, after = expected.requests.get(symbol), found.requests.get(symbol)
        if before == after:
            continue
        if before and after and before[0] == after[0] and math.isclose(before[1], after[1], rel_tol=1e-6):
            return f"the {after[0]} of {symbol} differs in its last digits, so round it"
        return f"it asks for {_spell(after)} in {symbol} instead of {_spell(before)}"
    return "" if expected.manner == found.manner else "it makes another kind of decision"


def _alike(expected: np.ndarray, found: np.ndarray) -> bool:
    if expected.shape != found.shape or expected.dtype.kind != "f":
        return np.array_equal(expected, found)
    return np.allclose(expected, found, rtol=1e-9, atol=1e-12, equal_nan=True)


def _spell(request: tuple[str, float] | None) -> str:
    return f"the {request[0]} {request[1]:.7g}" if request else "nothing"
