"""The section of a report on an account's round trips."""

from ..metrics.trades import Trades
from .html import heading, paragraphs, text_table_html
from .text import signed_money
from .trades_text import describe_averages, describe_profit, describe_round_trips

_BEST_AND_WORST = 10


def round_trips_section(trades: Trades, level: int = 2) -> str:
    """Return an HTML section with the figures of the round trips and the profit by symbol, or "" without any."""
    figures = trades.figures()
    symbols = figures["by_symbol"]
    if not symbols:
        return ""
    remarks = [describe_round_trips(figures), describe_averages(figures), describe_profit(figures)]
    if len(symbols) > 2 * _BEST_AND_WORST:
        remarks.append(f"The table has the best and worst of {len(symbols):,} symbols.")
        symbols = symbols[:_BEST_AND_WORST] + symbols[-_BEST_AND_WORST:]
    rows = [
        (
            f"{each['symbol']} {each['name']}".strip(),
            f"{each['round_trips']:,}",
            "" if each["win_rate"] is None else f"{each['win_rate']:.0%}",
            signed_money(each["profit"]),
        )
        for each in symbols
    ]
    table = text_table_html(["Symbol", "Round trips", "Win rate", "Profit"], rows)
    return heading("Round trips", level) + paragraphs([" ".join(remarks)]) + table
