"""The screens of `new agent` and `check`."""

import shlex
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from paperdesk.reporting.text import short_label

from ..output import counted, plain
from .admin import render_checks


def render_new_agent(report: dict[str, str]) -> RenderableType:
    agent = shlex.quote(report["agent"])
    return Group(
        plain(f"Wrote {report['file']}. Edit it, and then:"),
        plain(f"  paperdesk check {agent}"),
        plain(f"  paperdesk replay {agent} --data PATH --market us"),
    )


def render_agent_check(report: dict[str, Any]) -> RenderableType:
    title = f"{report['agent']} on {report['data']}"
    if report["first"]:
        span = f"{short_label(report['first'])} to {short_label(report['last'])}"
        title += f", {counted(report['symbols'], 'symbol')}, {span}"
    verdict = Text("Passed.", "bold green") if report["ok"] else Text("Failed.", "bold red")
    return Group(plain(title, "bold"), Text(), render_checks(report), Text(), verdict)
