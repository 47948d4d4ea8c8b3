"""The screen of `verdict`."""

from typing import Any

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from ..output import plain, pluralised, table

_STYLES = {True: "bold green", False: "bold red", None: "bold"}


def render_verdicts(report: dict[str, Any]) -> RenderableType:
    parts: list[RenderableType] = []
    for verdict in report["accounts"].values() if "accounts" in report else [report]:
        parts += [Text(), _account(verdict)]
    return (
        Group(*parts[1:]) if parts else Text("No account has been opened yet. Start the daemon with `paperdesk run`.")
    )


def _account(verdict: dict[str, Any]) -> RenderableType:
    from paperdesk.reporting.verdict_text import CHECK_HEADINGS, answers_of  # not at the top, since it loads pandas

    span = f", {verdict['first']} to {verdict['last']}" if verdict["first"] else ""
    about = ", ".join(filter(None, [verdict["agent"], verdict["stopped"]]))
    heading = f"{verdict['account']} ({about}){span}, {pluralised(verdict['days'], 'day')} of evidence"
    parts: list[RenderableType] = [plain(heading, "bold underline")]
    for answer in answers_of(verdict):
        details: list[RenderableType] = [*map(plain, answer.sentences)]
        if answer.rows:
            details.append(table(CHECK_HEADINGS[:1], CHECK_HEADINGS[1:], answer.rows))
        parts += [
            Text(f"{answer.question} ") + Text(answer.short, _STYLES[answer.is_good]),
            Padding.indent(Group(*details), 2),
        ]
    return Group(*parts)
