"""The screens of `data show`, `data import` and `data fetch`."""

import math
from collections import defaultdict
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from paperdesk.errors import join_names
from paperdesk.reporting.text import price, quantity, short_label

from ..output import plain, table

_PRICES = ("open", "high", "low", "close")
_MAX_DEFECTS = 20


def render_description(data: dict[str, Any]) -> RenderableType:
    rows = (
        [bar["symbol"], short_label(bar["time"]), *(price(bar[name]) for name in _PRICES), _volume(bar["volume"])]
        for bar in (data["first"], data["last"])
        if bar
    )
    parts = [
        plain(f"{data['rows']:,} bars of {data['interval']}, with {data['actions']:,} corporate actions", "bold"),
        plain(f"Symbols ({len(data['symbols']):,}): {join_names(data['symbols'])}"),
        Text(),
        table(["Symbol", "First and last"], ["Open", "High", "Low", "Close", "Volume"], rows),
        Text(),
        *_assumptions(data["assumed"]),
        *_listed("Extra columns: {}", data["fields"], "bold"),
    ]
    if data["series"]:
        parts.append(plain(f"Series: {join_names(data['series'])}", "bold"))
    for name, series in data["series"].items():
        if series["stale"]:
            parts.append(plain(f"  {name} is stale: it ends with {series['newest']}", "yellow"))
    if data["news"] or data["skipped_news"]:
        parts.append(Text(f"News: {data['news']:,} stories", "bold"))
    parts += [plain(f"  skipped {count:,} {cause}") for cause, count in data["skipped_news"].items()]
    parts += _defects("Defective rows", data["defects"])
    if data["inconsistencies"]:
        parts += _defects("Inconsistencies", data["inconsistencies"])
    return Group(*parts)


def render_import(summary: dict[str, Any]) -> RenderableType:
    notes = {
        "differing": "differ from the dataset's, which stay. --replace would take them.",
        "replaced": "took the place of others, which are kept in replaced.parquet.",
    }
    return Group(
        plain(f"Added {summary['added']:,} bars of {summary['interval']} to {summary['out']}.", "bold"),
        plain(f"It now has {summary['rows']:,} bars of {join_names(summary['symbols'])}."),
        *_listed("Rows were added to {}.", summary["tables"]),
        *_listed("It keeps the extra columns {}.", summary["fields"]),
        *_listed("These columns hold no numbers, and were left out: {}.", summary["left_out"], "yellow"),
        *(plain(f"{summary[key]:,} bars {note}", "yellow") for key, note in notes.items() if summary[key]),
        Text(),
        *_assumptions(summary["assumed"]),
        *_defects("Skipped rows", summary["defects"]),
    )


def render_download(summary: dict[str, Any]) -> RenderableType:
    return Group(
        plain(f"Added {summary['added']:,} bars of {summary['interval']} to {summary['out']}.", "bold"),
        plain(f"It now has {join_names(summary['symbols'])}, up to {short_label(summary['last'])}."),
        *(plain(note, "yellow") for note in summary["notes"]),
    )


def _listed(sentence: str, names: list[str], style: str = "") -> list[Text]:
    return [plain(sentence.format(join_names(names)), style)] if names else []


def _volume(amount: float) -> str:
    return quantity(round(amount, 2) if amount > 10_000 else amount) if math.isfinite(amount) else "unknown"


def _assumptions(assumed: dict[str, Any]) -> list[RenderableType]:
    """Return a table of what was assumed in reading the files and a blank line, or an empty list if nothing was."""
    several = len(assumed) > 1
    files = defaultdict(list)
    for file, by_hint in assumed.items():
        for hint, assumption in by_hint.items():
            flag = hint if hint in ("bars", "actions") else f"--{hint}"
            value = "each its own" if hint == "symbol" and several else assumption["value"]
            files[flag, value, assumption["because"]].append(file)
    if not files:
        return []
    if not several:
        return [table(["Flag", "Assumed", "Because"], [], sorted(files)), Text()]
    rows = (
        [*key, "all" if len(names) == len(assumed) else join_names(names, 1)] for key, names in sorted(files.items())
    )
    return [table(["Flag", "Assumed", "Because", "Files"], [], rows), Text()]


def _defects(title: str, defects: list[str]) -> list[Text]:
    lines = defects[:_MAX_DEFECTS]
    if len(defects) > _MAX_DEFECTS:
        lines.append(f"… and {len(defects) - _MAX_DEFECTS:,} more; --json lists all")
    return [Text(f"{title}: {len(defects):,}", "bold"), *(plain(f"  {line}") for line in lines)]
