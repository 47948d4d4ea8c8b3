"""`check`."""

from typing import Any

from rich.console import Group, RenderableType

from paperdesk.reporting.text import short_label

from ..output import plain, table

_COLOURS = {"ok": "green", "skipped": "dim", "warning": "yellow", "failed": "red"}


def render_agent_check(report: dict[str, Any]) -> RenderableType:
    title = f"{report['agent']} on {report['data']}"
    if report["first"]:
        symbols = f"{report['symbols']:,} symbol{'s' * (report['symbols'] > 1)}"
        title += f", {symbols}, {short_label(report['first'])} to {short_label(report['last'])}"
    rows = (
        [check["name"], plain(check["result"], _COLOURS[check["result"]]), f"{check['detail']} {check['cause'] or ''}"]
        for check in report["checks"]
    )
    verdict = plain("Passed.", "bold green") if report["ok"] else plain("Failed.", "bold red")
    return Group(plain(title, "bold"), plain(""), table(["Check", "Result"], [], rows, "Detail"), plain(""), verdict)
