"""`doctor`."""

from typing import Any

from rich.console import RenderableType

from .style import plain, table

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


def render_checks(report: dict[str, Any]) -> RenderableType:
    rows = (
        [check["name"], plain(check["result"], _COLOURS[check["result"]]), check["detail"]]
        for check in report["checks"]
    )
    return table(["Check", "Result"], [], rows, "Detail")
