"""Building blocks of the HTML reports, which work offline and escape all text, and of the CSV files beside them."""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

import pandas as pd
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from ..redaction import known_secrets
from .spreadsheet import as_text

_OFFLINE = {"displaylogo": False, "showSendToCloud": False}
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; color: #1f2933 }
h1 { font-size: 1.4rem } h2 { font-size: 1.1rem; margin-top: 2rem } h3 { font-size: .95rem; margin: 1.5rem 0 .3rem }
hr { border: 0; border-top: 2px solid #1f2933; margin-top: 3rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem 1rem; text-align: right; border-bottom: 1px solid #e4e7eb }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
.dense { width: 100%; font-size: .85rem } .dense th, .dense td { padding: .2rem .4rem }
"""


def page_path(out: Path) -> Path:
    """Return `out` if it names an HTML file, and else the path of report.html in that folder."""
    return out if out.suffix.lower() in (".html", ".htm") else out / "report.html"


def write_page(path: Path, title: str, *parts: str) -> None:
    """Write a self-contained HTML page. Each of the `parts` must be HTML whose text is already escaped."""
    head = f'<meta charset="utf-8"><title>{escape(title)}</title><style>{_STYLE}</style>'
    body = "\n".join(
        [f"<script>{get_plotlyjs()}</script>", f"<h1>{escape(title)}</h1>", *map(known_secrets.text, parts)]
    )
    path.write_text(f'<!doctype html>\n<html lang="en">{head}\n{body}\n</html>', encoding="utf-8")


def heading(text: str, level: int = 2) -> str:
    return f"<h{level}>{escape(text)}</h{level}>"


def paragraphs(texts: Iterable[str]) -> str:
    return "".join(f"<p>{escape(text)}</p>" for text in texts if text)


def table_html(table: pd.DataFrame) -> str:
    return table.to_html(index=False, border=0, float_format="{:,.8g}".format)


def text_table_html(headings: list[str], rows: Iterable[Sequence[object]]) -> str:
    return table_html(pd.DataFrame(rows, columns=headings))


def chart_html(chart: go.Figure) -> str:
    chart.update_layout(template="plotly_white", margin={"l": 0, "r": 0, "t": 40, "b": 0})
    return chart.to_html(full_html=False, include_plotlyjs=False, config=_OFFLINE)


def write_symbols_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table as CSV, with an apostrophe before any symbol that a spreadsheet would not keep as text."""
    symbols = table["symbol"].astype(str).map(as_text, na_action="ignore")
    table.assign(symbol=symbols).to_csv(path, index=False, float_format="%.15g")
