"""`doctor` and `verify`."""

import json
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from paperdesk.errors import listing

from .style import plain, short_label, table

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}
_LONGEST_VALUE = 400


def render_checks(report: dict[str, Any]) -> RenderableType:
    rows = (
        [check["name"], plain(check["result"], _COLOURS[check["result"]]), check["detail"]]
        for check in report["checks"]
    )
    return table(["Check", "Result"], [], rows, "Detail")


def render_audits(report: dict[str, Any]) -> RenderableType:
    audits = report["accounts"]
    rows = (
        [
            name,
            f"{each['decisions']:,}",
            f"{each['fills']:,}",
            Text(*("same", "green") if each["ok"] else ("differs", "red")),
        ]
        for name, each in audits.items()
    )
    parts: list[RenderableType] = [table(["Account"], ["Decisions", "Fills"], rows, "Replayed")]
    for name, audit in audits.items():
        if summed := audit["summed_steps"]:
            earlier = (
                f"{name}: its first {summed:,} steps were taken under an earlier release's rules, and were not "
                "replayed. For those, it was only checked that the fills and charges add up to the books."
            )
            parts.append(plain(earlier, "yellow"))
    for name, audit in audits.items():
        parts += _difference(name, audit["difference"]) if audit["difference"] else []
    return Group(*parts)


def _difference(name: str, first: dict[str, Any]) -> list[RenderableType]:
    values = Table.grid(padding=(0, 2))
    values.add_column(no_wrap=True)
    values.add_column(overflow="fold")
    for side in ("recorded", "replayed"):
        text = first[side] if isinstance(first[side], str) else json.dumps(first[side], ensure_ascii=False)
        values.add_row(f"  {side}", plain(text[:_LONGEST_VALUE] + "…" * (len(text) > _LONGEST_VALUE)))
    causes = [f"The {kind} changed: {listing(parts).rstrip('.')}." for kind, parts in first["changed"].items()]
    unexplained = (
        "No change in data, model, settings or code shows. Either the record was edited, or the agent does not "
        "repeat itself, which `paperdesk check` tests."
    )
    heading = plain(f"{name}: the first difference is in the {first['what']} of {short_label(first['time'])}.", "bold")
    return [Text(), heading, values, *map(plain, causes or [unexplained])]
