"""A trial's files: two CSV tables, and an HTML report that needs no network."""

from html import escape
from pathlib import Path

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from ..market.times import DAY
from .finding import Finding
from .thinning import extremes
from .trial import Trial

_MOST_POINTS, _MOST_FILLS = 4_000, 200
_OFFLINE = {"displaylogo": False, "showSendToCloud": False}
_MARGIN = {"l": 0, "r": 0, "t": 40, "b": 0}
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; color: #1f2933 }
h1 { font-size: 1.4rem } h2 { font-size: 1.1rem; margin-top: 2rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem 1rem; text-align: right; border-bottom: 1px solid #e4e7eb }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
"""


def write_report(trial: Trial, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    result = trial.result
    equity, fills = (_labelled(table, result.panel.interval) for table in (result.equity.reset_index(), result.fills))
    equity.to_csv(folder / "equity.csv", index=False)
    # A spreadsheet would run a symbol that begins like a formula.
    symbols = fills["symbol"].astype(str).str.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
    fills.assign(symbol=symbols).to_csv(folder / "fills.csv", index=False, float_format="%.15g")
    (folder / "report.html").write_text(_page(trial, fills), encoding="utf-8")


def _labelled(table: pd.DataFrame, interval: int) -> pd.DataFrame:
    times = table["time"].to_numpy("datetime64[D]" if interval == DAY else "datetime64[s]")
    return table.assign(time=np.datetime_as_string(times, timezone="naive" if interval == DAY else "UTC"))


def _page(trial: Trial, fills: pd.DataFrame) -> str:
    figures = pd.DataFrame(trial.figures(), columns=["", trial.agent, trial.benchmark_name])
    remarks = "".join(f"<p>{escape(remark)}</p>" for remark in trial.remarks())
    shown = f"The last {_MOST_FILLS} of {len(fills):,} fills" if len(fills) > _MOST_FILLS else "Fills"
    listed = fills.tail(_MOST_FILLS).to_html(index=False, border=0, float_format="{:,.8g}".format)
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><title>{escape(trial.title)}</title><style>{_STYLE}</style>
<h1>{escape(trial.title)}</h1>
{figures.to_html(index=False, border=0)}
{remarks}
{_chart(trial).to_html(full_html=False, include_plotlyjs=True, config=_OFFLINE)}
{"".join(map(_section, trial.findings))}
<h2>{shown}</h2>
{listed if len(fills) else "<p>None.</p>"}
</html>"""


def _section(finding: Finding) -> str:
    if finding.chart is None:
        return ""
    chart = finding.chart().update_layout(template="plotly_white", margin=_MARGIN)
    drawn = chart.to_html(full_html=False, include_plotlyjs=False, config=_OFFLINE)
    return f"<h2>{escape(finding.title)}</h2><p>{escape(finding.text)}</p>{drawn}"


def _chart(trial: Trial) -> go.Figure:
    chart = make_subplots(2, 1, shared_xaxes=True, row_heights=[0.72, 0.28], vertical_spacing=0.05)
    for name, run, colour in (
        (trial.benchmark_name, trial.benchmark, "#9aa5b1"),
        (trial.agent, trial.result, "#0b69a3"),
    ):
        equity = run.equity
        for row, values in enumerate((equity, equity / equity.cummax() - 1), start=1):
            points = values.iloc[extremes(values.to_numpy(), _MOST_POINTS)]
            line = go.Scatter(x=points.index, y=points, name=escape(name), mode="lines", line_color=colour)
            chart.add_trace(line.update(legendgroup=name, showlegend=row == 1), row, 1)
    chart.update_yaxes(title=f"Equity ({escape(trial.result.currency)})", row=1)
    chart.update_yaxes(title="Drawdown", tickformat=".1%", row=2)
    legend = {"orientation": "h", "y": 1.06}
    return chart.update_layout(template="plotly_white", height=560, margin=_MARGIN, legend=legend, hovermode="x")
