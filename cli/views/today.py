"""The screen of `today`."""

from typing import Any

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ...daemon.queries.digest import Section, describe_day, sections
from ..output import plain
from .columns import fitted_table
from .status import NO_ACCOUNTS, desk_heading

_INDENT = 2
_COLOURS = {"+": "green", "-": "red"}


def render_today(report: dict[str, Any]) -> RenderableType:
    parts: list[RenderableType] = [desk_heading(report), *_attention(report["attention"])]
    for name, account in report["accounts"].items():
        title = plain(f"{name} ({account['agent']})", "bold reverse")
        parts += [Text(), title, *map(plain, describe_day(account)), *_attention(account["attention"])]
        for section in sections(account):
            parts += _section(section)
    return Group(*parts) if report["accounts"] else Group(*parts, Text(NO_ACCOUNTS))


def _attention(lines: list[str]) -> list[RenderableType]:
    grid = Table.grid(padding=(0, 1))
    grid.add_column()
    grid.add_column(overflow="fold")
    for line in lines:
        grid.add_row(Text("!", "bold yellow"), plain(line, "yellow"))
    return [Text(), Text("Needs attention", "bold"), grid] if lines else []


def _section(section: Section) -> list[RenderableType]:
    body: list[RenderableType] = []
    if section.rows:
        rows = ([_cell(*pair) for pair in zip(section.headings, row, strict=True)] for row in section.rows)
        body.append(
            fitted_table(
                section.headings, rows, ["Value", "Name", "Last"] if "Order" in section.headings else ["Last"], _INDENT
            )
        )
    if section.footer:
        body.append(plain(section.footer))
    title = [Text(), plain(section.title, "bold")]
    return [*title, Padding.indent(Group(*body), _INDENT)] if body else [*title]


def _cell(heading: str, text: str) -> Text:
    return plain(text, _COLOURS.get(text[:1], "") if heading in ("Change", "Profit") else "")
