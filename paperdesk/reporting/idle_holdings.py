"""The wording for holdings that have stopped trading, which `status` and a replay share."""

from collections.abc import Mapping

from ..errors import join_names

NOTABLE_IDLE_DAYS = 7


def describe_idle(idle_days: float, written_down: float) -> str:
    loss = f", written down by {written_down:.0%}" if written_down else ""
    return f"no trade for {idle_days:,} days{loss}"


def describe_idle_holdings(holdings: Mapping[str, Mapping[str, float]]) -> list[str]:
    """Return one sentence that names the holdings that have stopped trading, longest idle first, or an empty list."""
    symbols = sorted(holdings, key=lambda symbol: -holdings[symbol]["idle_days"])
    named = join_names((f"{symbol} ({describe_idle(**holdings[symbol])})" for symbol in symbols), 3)
    return [f"Holdings that have stopped trading: {named}."] if holdings else []
