"""The values among which `tune` searches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Range:
    """Both ends are included. It holds whole numbers if both ends are ints."""

    low: float
    high: float
    log: bool = False


# For each parameter, a Range or a list of choices.
Ranges = Mapping[str, Range | Sequence[Any]]
