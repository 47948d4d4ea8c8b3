"""`data show` and `data fetch`."""

from typing import Any

import numpy as np
from rich.console import Group, RenderableType
from rich.text import Text

from paperdesk.errors import listing
from paperdesk.market.panel import Panel
from paperdesk.market.times import interval_name

from .style import plain, price, quantity, short_label, table

_PRICES = ("open", "high", "low", "close")
_MOST_DEFECTS = 20


def describe_panel(panel: Panel) -> dict[str, Any]:
    priced = np.isfinite(panel.bars["close"])
    cells = np.flatnonzero(priced)

    def bar(cell: int) -> dict[str, Any]:
        row, column = divmod(int(cell), len(panel.symbols))
        figures = {name: float(panel.bars[row, column][name]) for name in (*_PRICES, "volume")}
        return {"symbol": panel.symbols[column], "time": panel.label(row), **figures}

    return {
        "interval": interval_name(panel.interval),
        "rows": len(cells),
        "symbols": list(panel.symbols),
        "first": bar(cells[0]) if len(cells) else None,
        "last": bar(cells[-1]) if len(cells) else None,
        "actions": int(((panel.bars["split"] != 1) | (panel.bars["dividend"] != 0)).sum()),
        "defects": list(panel.defects),
        "news": sum(map(len, panel.news.rows)) if panel.news else 0,
        "skipped_news": panel.news.skipped if panel.news else {},
    }


def render_description(data: dict[str, Any]) -> RenderableType:
    rows = (
        [bar["symbol"], short_label(bar["time"]), *(price(bar[name]) for name in _PRICES), quantity(bar["volume"])]
        for bar in (data["first"], data["last"])
        if bar
    )
    defects = data["defects"]
    more = [f"… and {len(defects) - _MOST_DEFECTS:,} more; --json lists all"] * (len(defects) > _MOST_DEFECTS)
    return Group(
        plain(f"{data['rows']:,} bars of {data['interval']}, with {data['actions']:,} corporate actions", "bold"),
        plain(f"Symbols ({len(data['symbols']):,}): {listing(data['symbols'])}"),
        Text(),
        table(["Symbol", "First and last"], ["Open", "High", "Low", "Close", "Volume"], rows),
        Text(),
        *[Text(f"News: {data['news']:,} stories", "bold")] * bool(data["news"] or data["skipped_news"]),
        *(plain(f"  skipped {count:,} {cause}") for cause, count in data["skipped_news"].items()),
        Text(f"Defective rows: {len(defects):,}", "bold"),
        *(plain(f"  {defect}") for defect in defects[:_MOST_DEFECTS] + more),
    )


def render_download(summary: dict[str, Any]) -> RenderableType:
    return Group(
        plain(f"Added {summary['added']:,} bars of {summary['interval']} to {summary['out']}.", "bold"),
        plain(f"It now has {listing(summary['symbols'])}, up to {short_label(summary['last'])}."),
        *(plain(note, "yellow") for note in summary["notes"]),
    )
