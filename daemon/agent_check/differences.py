"""This module finds and describes the first difference between two runs of an agent, or between two models."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from paperdesk.broker.enums import Request, display_name
from paperdesk.errors import describe_exception, join_names
from paperdesk.learning.model import Model

from .replays import BarOutput


class Difference(NamedTuple):
    """The first bar on which two runs of an agent differ, and a description of how."""

    row: int
    what: str


def first_difference(rows: range, expected: Iterable[BarOutput], found: Iterator[BarOutput]) -> Difference | None:
    """Return the first bar on which two runs differ or the agent raises an error, or None if they agree."""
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
    """Return a phrase that names the tensors and manifest keys in which two models differ, or an empty string."""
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
        if name not in expected.features or not _arrays_match(np.asarray(expected.features[name]), np.asarray(values)):
            return f"the feature {name!r} differs"
    for symbol in expected.requests | found.requests:
        before, after = expected.requests.get(symbol), found.requests.get(symbol)
        if before == after:
            continue
        if before and after and before.kind == after.kind and math.isclose(before.amount, after.amount, rel_tol=1e-6):
            return f"the {display_name(after.kind)} of {symbol} differs in its last digits, so round it"
        return f"it asks for {_describe_request(after)} in {symbol} instead of {_describe_request(before)}"
    return "" if expected.flags == found.flags else "it makes another kind of decision"


def _arrays_match(expected: np.ndarray, found: np.ndarray) -> bool:
    if expected.shape != found.shape or expected.dtype.kind != "f":
        return np.array_equal(expected, found)
    return np.allclose(expected, found, rtol=1e-9, atol=1e-12, equal_nan=True)


def _describe_request(request: Request | None) -> str:
    return f"the {display_name(request.kind)} {request.amount:.7g}" if request else "nothing"
