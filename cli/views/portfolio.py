"""The part of `why` that explains a decision of the portfolio builder."""

from typing import Any

from rich.console import RenderableType
from rich.text import Text

from ..output import plain, pluralised, table

PORTFOLIO_REASONS = ("portfolio", "trades")
_MAX_TRADES = 20
_FIGURES = ("expected_gain", "cost", "benchmark_weight", "weight", "target_weight")


def is_rebalance(because: dict[str, Any]) -> bool:
    """Return whether these are the builder's reasons, and not another agent's of the same name."""
    return isinstance(because.get("portfolio"), dict) and "turnover_budget" in because["portfolio"]


def render_rebalance(because: dict[str, Any]) -> list[RenderableType]:
    """Return the figures of the whole rebalance, and a table of its largest trades."""
    whole, trades = because["portfolio"], because.get("trades", {})
    lines = [
        f"{pluralised(whole['holdings'], 'holding')}, with an expected tracking error of "
        f"{whole['tracking_error']:.1%} a year against {whole['benchmark']}.",
        f"It trades {whole['turnover']:.1%} of equity, and its turnover budget was {whole['turnover_budget']:.1%}.",
    ]
    if whole["turnover"]:
        lines.append(f"Expected gain {whole['expected_gain']:+.3%} of equity, estimated cost {whole['cost']:.3%}.")
    lines.append(f"Binding limits: {', '.join(whole['binding']) or 'none'}.")
    parts: list[RenderableType] = [*map(plain, lines)]
    if not trades:
        return parts
    largest = sorted(trades, key=lambda symbol: -abs(trades[symbol]["target_weight"] - trades[symbol]["weight"]))
    shown = set(largest[:_MAX_TRADES])
    scores = because.get("score", {})
    rows = [
        [
            symbol,
            _number(scores.get(symbol), ".3g"),
            *(_number(trade[name], "+.2%" if name == "expected_gain" else ".2%") for name in _FIGURES),
            trade["bound_by"],
        ]
        for symbol, trade in trades.items()
        if symbol in shown
    ]
    parts += [Text(), table(["Symbol"], ["Score", "Gain", "Cost", "Bench", "Weight", "Target"], rows, "Bound by")]
    if len(trades) > len(shown):
        parts.append(plain(f"The largest {len(shown)} of {len(trades):,} trades. --symbol shows one, and --json all."))
    return parts


def _number(value: float | None, pattern: str) -> str:
    return "" if value is None or value != value else format(value, pattern)
