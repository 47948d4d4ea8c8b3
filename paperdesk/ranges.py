"""The values among which `tune` searches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Range:
    """The span in which `tune` searches a parameter, ends included. If both ends are ints, it tries whole numbers."""

    low: float
    high: float
    log: bool = False  # search on a logarithmic scale


Ranges = Mapping[str, Range | Sequence[Any]]  # for each parameter, a Range or a list of choices
