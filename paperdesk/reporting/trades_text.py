"""The figures of round trips in words, for the screens and the report of a replay."""

from typing import Any

from ..market.times import DAY, HOUR, MINUTE
from .text import signed_money


def holding_time(days: float) -> str:
    """Format a number of days as days, hours or minutes, such as 12d, 6.5h or 20m."""
    unit, size = ("d", DAY) if days >= 1 or not days else ("h", HOUR) if days * DAY >= HOUR else ("m", MINUTE)
    return f"{days * DAY / size:,.1f}".removesuffix(".0") + unit


def describe_round_trips(figures: dict[str, Any]) -> str:
    """Return a sentence on the number of round trips, their win rate, their payoff and their holding time."""
    count = figures["round_trips"]
    if not count:
        return "No round trip has closed."
    payoff = "" if figures["payoff"] is None else f", payoff {figures['payoff']:,.2f}"
    held = holding_time(figures["mean_holding_days"])
    return f"Round trips: {count:,}, win rate {figures['win_rate']:.1%}{payoff}, held {held} on average."


def describe_averages(figures: dict[str, Any]) -> str:
    """Return a sentence on the average win and loss and the profit factor, or an empty string without any."""
    parts = [f"average {kind} {signed_money(mean)}" for kind in ("win", "loss") if (mean := figures[f"average_{kind}"])]
    parts += [] if figures["profit_factor"] is None else [f"profit factor {figures['profit_factor']:,.2f}"]
    return f"{', '.join(parts).capitalize()}." if parts else ""


def describe_profit(figures: dict[str, Any]) -> str:
    """Return a sentence that splits the profit into that of closed round trips, of open ones, and interest."""
    parts = [f"{signed_money(figures['closed_profit'])} closed"]
    parts += [f"{signed_money(figures['open_profit'])} in {figures['open_trades']:,} open"] * bool(
        figures["open_trades"]
    )
    parts += [f"{signed_money(-figures['interest'])} interest"] * bool(figures["interest"])
    split = f": {', '.join(parts)}" if len(parts) > 1 else ""
    return f"Profit {signed_money(figures['profit'])} {figures['currency']}{split}."
