"""The label and number format of each metric, which all tables share."""

from typing import NamedTuple


class Metric(NamedTuple):
    """How a metric appears in a table: its label, and a `str.format` pattern for its value."""

    label: str
    pattern: str

    def format(self, value: float) -> str:
        """Return the value as text. Huge values, such as a few good days annualised, are shortened to fit a column."""
        if "%" in self.pattern and value >= 1_000:
            return f"×{value + 1:.3g}"
        return self.pattern.format(value) if abs(value) < 1e15 else f"{value:.1e}"

    def format_spread(self, mean: float, deviation: float) -> str:
        return f"{self.format(mean)} ± {self.format(deviation).removeprefix('+')}"


METRICS = {
    "total_return": Metric("Return", "{:+,.2%}"),
    "annual_return": Metric("Annual return", "{:+,.2%}"),
    "sharpe": Metric("Sharpe", "{:.2f}"),
    "max_drawdown": Metric("Max drawdown", "{:.2%}"),
    "turnover": Metric("Turnover a year", "{:,.1f}×"),
    "fills": Metric("Fills", "{:,.0f}"),
    "edge": Metric("Edge a year", "{:+,.2%}"),
    "ic": Metric("IC", "{:.2%}"),
    "rank_ic": Metric("Rank IC", "{:.2%}"),
    "icir": Metric("ICIR", "{:.2f}"),
    "coverage": Metric("Scored", "{:.1%}"),
}
_SHORT_LABELS = {"annual_return": "A year", "max_drawdown": "Drawdown"}
# The same metrics for tables with many columns.
COMPACT_METRICS = {
    key: Metric(_SHORT_LABELS.get(key, label), pattern.replace(".2%", ".1%"))
    for key, (label, pattern) in METRICS.items()
}
