"""The screens of `doctor`, `backup`, `restore`, `verify`, `new agent` and `check`."""

import json
import shlex
from typing import Any

from rich.console import Group, RenderableType
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from paperdesk.errors import join_names
from paperdesk.reporting.text import short_label

from ..output import plain, pluralised, table

_COLOURS = {"ok": "green", "skipped": "dim", "warning": "yellow", "failed": "red"}
_MAX_VALUE_LENGTH = 400
_SHOWN_DIGITS = 16


def render_checks(report: dict[str, Any]) -> RenderableType:
    """Return the table of checks for `doctor` and for `check`, whose checks may also name a cause."""
    rows = []
    for check in report["checks"]:
        detail = f"{check['detail']} {check['cause'] or ''}" if "cause" in check else check["detail"]
        rows.append([check["name"], plain(check["result"], _COLOURS[check["result"]]), detail])
    return table(["Check", "Result"], [], rows, "Detail")


def render_backup(report: dict[str, Any]) -> Text:
    return plain(f"Wrote {report['file']} ({decimal(report['bytes'])}).")


def render_restore(report: dict[str, Any]) -> Text:
    kept = f" The state that was there is kept in {report['replaced']}." if report["replaced"] else ""
    return plain(f"Restored {report['state_dir']}.{kept}")


def render_verification(report: dict[str, Any]) -> RenderableType:
    results = report["accounts"]
    rows = (
        [name, f"{result['decisions']:,}", f"{result['fills']:,}", _outcome(result)] for name, result in results.items()
    )
    parts: list[RenderableType] = [table(["Account"], ["Decisions", "Fills"], rows, "Replayed")]
    summed = [f"{result['summed_steps']:,} of {name}" for name, result in results.items() if result["summed_steps"]]
    if summed:
        earlier = (
            f"Steps that an earlier release took under other rules were not replayed: {join_names(summed)}. For those, "
            "it was only checked that the fills and charges add up to the books."
        )
        parts += [Text(), plain(earlier, "yellow")]
    if hashes := [plain(f"{result['hash']}  {name}") for name, result in results.items() if result["hash"]]:
        parts += [Text(), Text("The hash of each account's newest step:"), *hashes]
    for name, result in results.items():
        if result["scores"]:
            parts += [Text(), plain(f"{name}: {result['scores']}", "yellow")]
        if result["edited"]:
            parts += [Text(), _edit(name, result["edited"])]
        if result["difference"] and result["difference"]["what"] != "hash":
            parts += _difference(name, result["difference"], bool(result["edited"]))
    for account_id in report["missing_accounts"]:
        parts += [Text(), plain(f"Account number {account_id} has been removed from the ledger.", "bold red")]
    for prefix, place in report["hashes"].items():
        parts += [Text(), _given_hash(prefix, place, results)]
    return Group(*parts)


def _edit(name: str, edited: dict[str, str]) -> Text:
    time = short_label(edited["time"])
    places = {"inputs": f"the bars or fields of {time}", "waiting orders": f"the orders that waited after {time}"}
    place = places.get(edited["what"], f"what the step of {time} recorded")
    return plain(f"{name}: the record was edited. The first hash that fails is that of {place}.", "bold red")


def _given_hash(prefix: str, place: dict[str, str] | None, results: dict[str, Any]) -> Text:
    subject = f"the hash {prefix[:_SHOWN_DIGITS]}…"
    if place is None:
        causes = "The record was rewritten or cut short since, or the hash is of another account or desk."
        return plain(f"No step has {subject} {causes}", "bold red")
    found = f"The step of {short_label(place['time'])} of {place['account']} has {subject}"
    if results[place["account"]]["edited"]:
        return plain(f"{found}, but the record was edited.", "bold red")
    return plain(f"{found}, so nothing up to that step has changed.", "green")


def _outcome(result: dict[str, Any]) -> Text:
    if result["edited"]:
        return Text("edited", "red")
    if not result["ok"]:
        return Text("differs", "red")
    return Text("adds up" if result["summed_steps"] and not result["decisions"] else "same", "green")


def _difference(name: str, first: dict[str, Any], was_edited: bool) -> list[RenderableType]:
    values = Table.grid(padding=(0, 2))
    values.add_column(no_wrap=True)
    values.add_column(overflow="fold")
    for side in ("recorded", "replayed"):
        text = first[side] if isinstance(first[side], str) else json.dumps(first[side], ensure_ascii=False)
        if len(text) > _MAX_VALUE_LENGTH:
            text = f"{text[:_MAX_VALUE_LENGTH]}…"
        values.add_row(f"  {side}", plain(text))
    changed = first["changed"]
    causes = [f"The {category} changed: {join_names(parts).rstrip('.')}." for category, parts in changed.items()]
    if not (causes or was_edited):
        causes = [
            "No change in data, model, settings or code shows. Either the record was edited, or the agent does not "
            "repeat itself, which `paperdesk check` tests."
        ]
    heading = plain(f"{name}: the first difference is in the {first['what']} of {short_label(first['time'])}.", "bold")
    return [Text(), heading, values, *map(plain, causes)]


def render_new_agent(report: dict[str, str]) -> RenderableType:
    agent = shlex.quote(report["agent"])
    commands = f"  paperdesk check {agent}", f"  paperdesk replay {agent} --data PATH --market us"
    return Group(plain(f"Wrote {report['file']}. Edit it, and then:"), *map(plain, commands))


def render_agent_check(report: dict[str, Any]) -> RenderableType:
    title = f"{report['agent']} on {report['data']}"
    if report["first"]:
        span = f"{short_label(report['first'])} to {short_label(report['last'])}"
        title += f", {pluralised(report['symbols'], 'symbol')}, {span}"
    verdict = Text("Passed.", "bold green") if report["ok"] else Text("Failed.", "bold red")
    return Group(plain(title, "bold"), Text(), render_checks(report), Text(), verdict)
