"""The type of the remarks that an agent adds to the report on its replay."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


@dataclass(frozen=True)
class Finding:
    """A remark that an agent adds to the report on its replay, with optional figures and a chart."""

    title: str
    text: str  # a sentence or two
    figures: Mapping[str, Any] = field(default_factory=dict)  # for --json
    chart: "Callable[[], Figure] | None" = None  # drawn only when report.html is written
