"""The results of `study`."""

from rich.console import Group, RenderableType
from rich.text import Text

from ...plugins.studies.report import Report
from ...plugins.studies.tables import as_text
from ..output import plain, table


def render_report(report: Report) -> RenderableType:
    parts: list[RenderableType] = [plain(report.title, "bold"), *map(plain, report.remarks()), Text()]
    for own, frame in report.tables.items():
        if len((shown := as_text(frame, [*own.labels, *own.brief])).columns):
            headings, words = list(shown.columns), max(len(own.labels), 1)
            parts += [plain(own.title, "bold"), table(headings[:words], headings[words:], shown.to_numpy().tolist())]
        parts += [*map(plain, report.notes(own)), Text()]
    return Group(*parts, plain(f"Wrote report.html and a CSV file for each table to {report.context.store.folder}."))
