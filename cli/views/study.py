"""The screen of `study`."""

from rich.console import Group, RenderableType
from rich.text import Text

from ...plugins.studies.report import Report, as_text
from ..output import plain, table


def render_study(report: Report) -> RenderableType:
    parts: list[RenderableType] = [plain(report.title, "bold"), *map(plain, report.remarks()), Text()]
    for spec, frame in report.tables.items():
        shown = as_text(spec, frame, [*spec.labels, *spec.brief])
        if headings := list(shown.columns):
            left = max(len(spec.labels), 1)
            parts += [plain(spec.title, "bold"), table(headings[:left], headings[left:], shown.to_numpy().tolist())]
        parts += [*map(plain, report.notes(spec)), Text()]
    return Group(*parts, plain(f"Wrote report.html and a CSV file for each table to {report.context.store.folder}."))
