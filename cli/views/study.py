"""The screen of `study`."""

from rich.console import Group, RenderableType
from rich.text import Text

from ...plugins.studies.report import Report, as_text
from ..output import plain, table

_MAX_ROWS = 40


def render_study(report: Report) -> RenderableType:
    parts: list[RenderableType] = [plain(report.title, "bold"), *map(plain, report.remarks()), Text()]
    for spec, frame in report.tables.items():
        shown = as_text(spec, frame.head(_MAX_ROWS), [*spec.labels, *spec.brief])
        if headings := list(shown.columns):
            left = max(len(spec.labels), 1)
            parts += [plain(spec.title, "bold"), table(headings[:left], headings[left:], shown.to_numpy().tolist())]
        if len(frame) > _MAX_ROWS:
            parts.append(plain(f"{spec.name}.csv has all {len(frame):,} rows."))
        parts += [*map(plain, report.notes(spec)), Text()]
    return Group(*parts, plain(f"Wrote report.html and a CSV file for each table to {report.context.store.folder}."))
