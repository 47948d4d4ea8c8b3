"""The words and tables for a result against a benchmark, which screens and pages share. This needs no numpy."""

from collections.abc import Mapping
from typing import Any

from .excess import Excess
from .performance import METRICS

YEAR_HEADINGS = ["Year", "Return", "Benchmark", "Difference", "Tracking error", "Inf. ratio", "Drawdown"]
_YEAR_METRICS = {
    "total_return": METRICS["total_return"],
    "benchmark_return": METRICS["total_return"],
    "difference": METRICS["total_return"],
    "tracking_error": METRICS["tracking_error"],
    "information_ratio": METRICS["information_ratio"],
    "max_drawdown": METRICS["max_drawdown"],
}


def describe_excess(benchmark: str, excess: Excess) -> str:
    if excess.information_ratio is None:
        return f"Against {benchmark}: too little data for an information ratio."
    gain, error, ratio = (METRICS[key].format(value or 0.0) for key, value in excess.figures().items())
    return f"Against {benchmark}: excess {gain} a year, tracking error {error}, information ratio {ratio}."


def describe_dividends(
    index: str, includes: bool | None, with_dividends: str | None, omitted: float | None = None
) -> str:
    """Say whether an index includes dividends. For a price index, `omitted` is their yearly yield if it is known."""
    if includes:
        return f"{index} includes dividends."
    if includes is None:
        return f"Whether {index} includes dividends is unknown. If it does not, they count as excess."
    share = f", which are about {omitted:.1%} a year of the excess" if omitted else ", so they count as excess"
    source = ", going by what the account's symbols paid" if omitted and not with_dividends else ""
    other = f" {with_dividends} includes them." if with_dividends else ""
    return f"{index} is a price index: it does not include dividends{share}{source}.{other}"


def describe_gaps(excess: Excess) -> list[str]:
    """Return a list of one sentence if the benchmark lacks values between its first and its last, or an empty list."""
    sentence = f"Sessions without a value of it: {excess.missing_sessions:,}. Both returns are taken across each gap."
    return [sentence] if excess.missing_sessions else []


def describe_attribution(attribution: Mapping[str, float]) -> list[str]:
    """Return a list of one sentence with the sources that do not round to zero, or an empty list."""
    sources = [f"{source} {gain:+.1%}" for source, gain in attribution.items() if round(gain, 3)]
    return [f"The excess a year, by source: {', '.join(sources)}."] if sources else []


def year_figures(excess: Excess) -> list[list[str]]:
    """Return the rows under YEAR_HEADINGS: one for each calendar year, and one for them all if there are several."""
    spans: dict[Any, Excess] = {**excess.by_year()}
    if len(spans) > 1:
        spans["All"] = excess
    rows = []
    for label, span in spans.items():
        summary = span.summary()
        cells = ("-" if summary[key] is None else metric.format(summary[key]) for key, metric in _YEAR_METRICS.items())
        rows.append([str(label), *cells])
    return rows
