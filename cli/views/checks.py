"""`doctor` and `verify`."""

import json
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from paperdesk.errors import join_names
from paperdesk.reporting.text import short_label

from ..output import plain, table

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}
_LONGEST_VALUE = 400


def render_checks(report: dict[str, Any]) -> RenderableType:
    rows = (
        [check["name"], plain(check["result"], _COLOURS[check["result"]]), check["detail"]]
        for check in report["checks"]
    )
    return table(["Check", "Result"], [], rows, "Detail")


def render_verification(report: dict[str, Any]) -> RenderableType:
    audits = report["accounts"]
    rows = (
        [
            name,
            f"{each['decisions']:,}",
            f"{each['fills']:,}",
            _outcome(each),
        ]
        for name, each in audits.items()
    )
    parts: list[RenderableType] = [table(["Account"], ["Decisions", "Fills"], rows, "Replayed")]
    if summed := [f"{each['summed_steps']:,} of {name}" for name, each in audits.items() if each["summed_steps"]]:
        earlier = (
            f"Steps that an earlier release took under other rules were not replayed: {join_names(summed)}. For those, "
            "it was only checked that the fills and charges add up to the books."
        )
        parts += [Text(), plain(earlier, "yellow")]
    for name, audit in audits.items():
        parts += _difference(name, audit["difference"]) if audit["difference"] else []
    return Group(*parts)


def _outcome(audit: dict[str, Any]) -> Text:
    if not audit["ok"]:
        return Text("differs", "red")
    return Text("adds up" if audit["summed_steps"] and not audit["decisions"] else "same", "green")


def _difference(name: str, first: dict[str, Any]) -> list[RenderableType]:
    values = Table.grid(padding=(0, 2))
    values.add_column(no_wrap=True)
    values.add_column(overflow="fold")
    for side in ("recorded", "replayed"):
        text = first[side] if isinstance(first[side], str) else json.dumps(first[side], ensure_ascii=False)
        values.add_row(f"  {side}", plain(text[:_LONGEST_VALUE] + "…" * (len(text) > _LONGEST_VALUE)))
    causes = [f"The {kind} changed: {join_names(parts).rstrip('.')}." for kind, parts in first["changed"].items()]
    unexplained = (
        "No change in data, model, settings or code shows. Either the record was edited, or the agent does not "
        "repeat itself, which `paperdesk check` tests."
    )
    heading = plain(f"{name}: the first difference is in the {first['what']} of {short_label(first['time'])}.", "bold")
    return [Text(), heading, values, *map(plain, causes or [unexplained])]
