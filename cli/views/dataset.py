"""`data show`, `data import` and `data fetch`."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from rich.console import Group, RenderableType
from rich.text import Text

from paperdesk.errors import join_names
from paperdesk.files.dataset import Dataset
from paperdesk.files.infer.hints import Assumed
from paperdesk.market.calendar import calendar_of
from paperdesk.market.panel import Panel
from paperdesk.market.series import freshness
from paperdesk.market.times import interval_name
from paperdesk.reporting.text import price, quantity, short_label

from ..output import plain, table

_PRICES = ("open", "high", "low", "close")
_MAX_DEFECTS = 20


def describe_assumed(assumed: Mapping[str, Mapping[str, Assumed]]) -> dict[str, Any]:
    return {file: {hint: each._asdict() for hint, each in own.items()} for file, own in assumed.items()}


def describe_panel(panel: Panel, dataset: Dataset) -> dict[str, Any]:
    last_close = (
        calendar_of(panel.market).closes(panel.clock["time"][-1:], panel.interval).item()
        if dataset.series is not None
        else 0
    )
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
        "assumed": describe_assumed(dataset.assumed),
        "series": freshness(dataset.series, last_close),
        "fields": list(dataset.extra_headings),
        "defects": list(panel.defects),
        "inconsistencies": list(panel.inconsistencies),
        "news": sum(map(len, panel.news.rows)) if panel.news else 0,
        "skipped_news": panel.news.skipped if panel.news else {},
    }


def render_description(data: dict[str, Any]) -> RenderableType:
    rows = (
        [bar["symbol"], short_label(bar["time"]), *(price(bar[name]) for name in _PRICES), _volume(bar["volume"])]
        for bar in (data["first"], data["last"])
        if bar
    )
    return Group(
        plain(f"{data['rows']:,} bars of {data['interval']}, with {data['actions']:,} corporate actions", "bold"),
        plain(f"Symbols ({len(data['symbols']):,}): {join_names(data['symbols'])}"),
        Text(),
        table(["Symbol", "First and last"], ["Open", "High", "Low", "Close", "Volume"], rows),
        Text(),
        *_assumptions(data["assumed"]),
        *_listed("Extra columns: {}", data["fields"], "bold"),
        *[plain(f"Series: {join_names(data['series'])}", "bold")] * bool(data["series"]),
        *(
            plain(f"  {name} is stale: it ends with {own['newest']}", "yellow")
            for name, own in data["series"].items()
            if own["stale"]
        ),
        *[Text(f"News: {data['news']:,} stories", "bold")] * bool(data["news"] or data["skipped_news"]),
        *(plain(f"  skipped {count:,} {cause}") for cause, count in data["skipped_news"].items()),
        *_defects("Defective rows", data["defects"]),
        *(_defects("Inconsistencies", data["inconsistencies"]) if data["inconsistencies"] else ()),
    )


def render_import(summary: dict[str, Any]) -> RenderableType:
    notes = {
        "differing": "differ from the dataset's, which stay. --replace would take them.",
        "replaced": "took the place of others, which are kept in replaced.parquet.",
    }
    return Group(
        plain(f"Added {summary['added']:,} bars of {summary['interval']} to {summary['out']}.", "bold"),
        plain(f"It now has {summary['rows']:,} bars of {join_names(summary['symbols'])}."),
        *[plain(f"Rows were added to {join_names(summary['tables'])}.")] * bool(summary["tables"]),
        *_listed("It keeps the extra columns {}.", summary["fields"]),
        *_listed("These columns hold no numbers, and were left out: {}.", summary["left_out"], "yellow"),
        *(plain(f"{summary[key]:,} bars {note}", "yellow") for key, note in notes.items() if summary[key]),
        Text(),
        *_assumptions(summary["assumed"]),
        *_defects("Skipped rows", summary["defects"]),
    )


def _listed(sentence: str, names: list[str], style: str = "") -> list[Text]:
    """Return a line that lists the names, or none if there are none."""
    return [plain(sentence.format(join_names(names, 12)), style)] if names else []


def _volume(amount: float) -> str:
    return quantity(round(amount, 2) if amount > 10_000 else amount) if np.isfinite(amount) else "unknown"


def _assumptions(assumed: dict[str, Any]) -> list[RenderableType]:
    """Files that were read alike share a line."""
    files = defaultdict(list)
    for file, own in assumed.items():
        for hint, each in own.items():
            value = "each its own" if hint == "symbol" and len(assumed) > 1 else each["value"]
            files[hint if hint in ("bars", "actions") else f"--{hint}", value, each["because"]].append(file)
    if not files:
        return []
    which = ["Files"] * (len(assumed) > 1)
    rows = (
        [*key, *["all" if len(names) == len(assumed) else join_names(names, 1)] * len(which)]
        for key, names in sorted(files.items())
    )
    return [table(["Flag", "Assumed", "Because", *which], [], rows), Text()]


def _defects(title: str, defects: list[str]) -> list[Text]:
    more = [f"… and {len(defects) - _MAX_DEFECTS:,} more; --json lists all"] * (len(defects) > _MAX_DEFECTS)
    return [
        Text(f"{title}: {len(defects):,}", "bold"),
        *(plain(f"  {line}") for line in defects[:_MAX_DEFECTS] + more),
    ]


def render_download(summary: dict[str, Any]) -> RenderableType:
    return Group(
        plain(f"Added {summary['added']:,} bars of {summary['interval']} to {summary['out']}.", "bold"),
        plain(f"It now has {join_names(summary['symbols'])}, up to {short_label(summary['last'])}."),
        *(plain(note, "yellow") for note in summary["notes"]),
    )
