"""The sections on one account's history that the replay's page and the desk's page share."""

from collections.abc import Mapping
from html import escape

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from ..metrics.account_history import AccountHistory, locate_entries, most_traded
from ..metrics.excess import Excess
from ..metrics.excess_text import YEAR_HEADINGS, year_figures
from ..metrics.factor_returns import STYLES
from ..metrics.returns import monthly_returns
from .charts import BENCHMARK_COLOUR, LEGEND, LOSS_COLOUR, OWN_COLOUR, line, monthly_table
from .html import chart_html, heading, paragraphs, text_table_html

_PROFIT_LABELS = {
    "spread": "– of which spread",
    "impact": "– of which impact",
    "taxes": "Dividend tax",
    "total": "Profit",
}
_ABOUT_EXCESS_SOURCES = (
    "Yearly sums, not compounded. Costs and cash are measured. Beta, styles and industries come from one regression "
    "over these dates, and selection is the rest."
)


def account_sections(history: AccountHistory, max_points: int = 2_000, level: int = 2) -> list[str]:
    """Return HTML sections on monthly returns, profit, trades and exposure, under headings of the given `level`."""
    sections = {
        "Monthly returns": monthly_table(monthly_returns(history.equity, history.initial_cash)),
        "Where the profit came from": _profit_section(history),
    }
    if len(history.fills):
        sections["Trades"] = _trades_section(history, max_points)
        sections["Exposure"] = chart_html(exposure_chart(history.exposure(), max_points))
    return [heading(title, level) + content for title, content in sections.items()]


def attribution_section(attribution: Mapping[str, float], level: int = 2) -> str:
    """Return an HTML section that splits the return a year into what anybody could have had, and the edge."""
    edge = {source: attribution[source] for source in (*STYLES, "other")}
    rows = [(source.capitalize(), gain) for source, gain in attribution.items() if gain and source not in edge]
    rows.append(("Edge", sum(edge.values())))
    if any(edge[style] for style in STYLES):
        rows += [(f"– of which {source}", gain) for source, gain in edge.items()]
    rows.append(("Return", sum(attribution.values())))
    remark = "Yearly sums, not compounded. The short rate is on the capital invested; each hedge uses only the past."
    table = text_table_html(["", "A year"], [(label, f"{gain:+,.2%}") for label, gain in rows])
    return heading("The return by source", level) + table + paragraphs([remark])


def excess_section(
    excess: Excess, remarks: list[str], attribution: Mapping[str, float], max_points: int = 2_000, level: int = 2
) -> str:
    """Return an HTML section on the excess over the benchmark: its curve and drawdown, its years and its sources."""
    html = heading("Against the benchmark", level) + paragraphs(remarks)
    if not excess.sessions:
        return html
    html += chart_html(excess_chart(excess, max_points))
    html += paragraphs(["The curve is the account's growth over the benchmark's, and the drawdowns are that curve's."])
    html += text_table_html(YEAR_HEADINGS, year_figures(excess))
    if attribution:
        rows = [(source.capitalize(), gain) for source, gain in attribution.items() if gain or source == "selection"]
        rows.append(("Excess return", sum(attribution.values())))
        html += heading("The excess by source", level + 1)
        html += text_table_html(["", "A year"], [(label, f"{gain:+,.2%}") for label, gain in rows])
        html += paragraphs([_ABOUT_EXCESS_SOURCES])
    return html


def excess_chart(excess: Excess, max_points: int) -> go.Figure:
    """Plot the account's growth over its benchmark's, above the drawdown of that curve."""
    growth = pd.Series(excess.curve, np.array([close.day for close in excess.closes], "datetime64[D]"))
    chart = make_subplots(2, 1, shared_xaxes=True, row_heights=[0.68, 0.32], vertical_spacing=0.06)
    chart.add_trace(line(growth - 1, "excess", OWN_COLOUR, max_points), 1, 1)
    chart.add_trace(line(growth / growth.cummax() - 1, "drawdown", LOSS_COLOUR, max_points), 2, 1)
    chart.update_yaxes(tickformat=".1~%", hoverformat=".2%")
    chart.update_yaxes(title="Excess", row=1).update_yaxes(title="Drawdown", row=2)
    return chart.update_layout(height=420, showlegend=False, hovermode="x")


def exposure_chart(exposure: pd.DataFrame, max_points: int) -> go.Figure:
    chart = go.Figure()
    for side, colour in (("long", OWN_COLOUR), ("short", LOSS_COLOUR)):
        if (values := pd.Series(exposure[side])).abs().max() > 1e-6:
            trace = line(values, side, colour, max_points)
            chart.add_trace(trace.update(fill="tozeroy", line_width=0.5, line_shape="hv"))
    chart.update_yaxes(title="Share of equity", tickformat=".0%", hoverformat=".1%")
    return chart.update_layout(height=240, legend=LEGEND, showlegend=True, hovermode="x")


def trades_chart(prices: pd.DataFrame, fills: pd.DataFrame, max_points: int) -> go.Figure:
    """Plot `prices`, one symbol at a time from a menu, and mark each fill at the adjusted price in its `level`."""
    chart = go.Figure()
    symbols = list(prices.columns)
    buttons = []
    for symbol in symbols:
        symbol_fills = fills.loc[fills["symbol"] == symbol]
        traces = [
            line(pd.Series(prices[symbol]), symbol, BENCHMARK_COLOUR, max_points),
            _markers(symbol_fills.loc[symbol_fills["quantity"] > 0], "buy", "triangle-up", OWN_COLOUR),
            _markers(symbol_fills.loc[symbol_fills["quantity"] < 0], "sell", "triangle-down", LOSS_COLOUR),
        ]
        chart.add_traces([trace.update(visible=symbol == symbols[0]) for trace in traces])
        visible = np.equal(symbols, symbol).repeat(len(traces)).tolist()
        buttons.append({"label": escape(symbol), "method": "restyle", "args": ["visible", visible]})
    menus = [{"buttons": buttons, "x": 0.5, "y": 1.02, "yanchor": "bottom"}] if len(symbols) > 1 else []
    return chart.update_yaxes(title="Price").update_layout(height=380, legend=LEGEND, updatemenus=menus)


def _markers(fills: pd.DataFrame, name: str, shape: str, colour: str) -> go.Scatter:
    return go.Scatter(
        x=fills["time"],
        y=fills["level"],
        customdata=fills[["quantity", "price"]].to_numpy(),
        hovertemplate="%{x}<br>%{customdata[0]:+,.8~f} at %{customdata[1]:,.8~g}",
        name=name,
        mode="markers",
        marker={"symbol": shape, "color": colour, "size": 8 if len(fills) < 100 else 5},
    )


def _trades_section(history: AccountHistory, max_points: int) -> str:
    fills = history.fills
    symbols = most_traded(fills)
    traded = len(set(fills["symbol"]))
    factors = history.factors[symbols] / history.factors[symbols].iloc[-1]
    symbol_fills = fills.loc[fills["symbol"].isin(symbols)]
    by_symbol = symbol_fills.groupby("symbol")
    stride = np.ceil(by_symbol["symbol"].transform("size") / (max_points // 2))
    shown = symbol_fills.loc[by_symbol.cumcount() % stride == 0]
    shown = shown.assign(level=shown["price"] * factors.to_numpy()[locate_entries(shown, factors)])
    remarks = [
        "Closes, and fills at the opens, adjusted for later splits and dividends. Point at a fill for its price."
    ]
    if traded > len(symbols):
        remarks.append(f"The menu has the {len(symbols)} most traded of {traded:,} symbols.")
    if len(shown) < len(symbol_fills):
        remarks.append(f"An even sample of {len(shown):,} of their {len(symbol_fills):,} fills is drawn.")
    chart = trades_chart(pd.DataFrame(history.marks[symbols] * factors), shown, max_points)
    return paragraphs([" ".join(remarks)]) + chart_html(chart)


def _profit_section(history: AccountHistory) -> str:
    currency = history.currency
    amounts = {}
    for part, amount in history.profit().items():
        amounts[part] = amount
        if part == "slippage" and history.performance.spread:
            amounts |= {"spread": -history.performance.spread, "impact": -history.performance.impact}
    rows = []
    for part, amount in amounts.items():
        if amount or part not in ("interest", "taxes"):
            label = _PROFIT_LABELS.get(part, part.capitalize())
            rows.append((label, f"{amount:+,.{currency.decimals}f}", f"{amount / history.initial_cash:+,.2%}"))
    html = text_table_html(["", currency.name, "Of the opening cash"], rows)
    if not history.performance.dividends and history.has_adjustments():
        html += paragraphs(["Dividends that the data gives only through an adjusted close or a factor count as price."])
    return html
