"""What `evaluate` and `tune` are told, beside the agent and the data."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date

from ..broker.terms import Terms
from ..learning.training import DEFAULT_SEEDS, Progress


@dataclass(frozen=True)
class EvalOptions:
    first: date | None = None
    last: date | None = None
    test_from: date | None = None
    folds: int | None = None
    gap: int | None = None  # bars between a training and its test; by default, as far as the agent's labels look
    terms: Terms = field(default_factory=Terms)
    seeds: range = range(DEFAULT_SEEDS)
    device: str = "auto"
    deadline: float = math.inf  # on time.monotonic()
    jobs: int = 1
    cluster: str | None = None
    progress: Progress = lambda done, most, remark: None
    say: Callable[[str], None] = lambda text: None
