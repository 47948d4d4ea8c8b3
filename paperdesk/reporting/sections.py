"""The parts of a page that tell of one account's record, be it a replay's or the desk's."""

from html import escape

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from ..metrics.account_history import AccountHistory, cells_of
from .charts import LEGEND, line, monthly_returns, monthly_table
from .html import BENCHMARK_COLOUR, LOSS_COLOUR, OWN_COLOUR, drawn, grid, heading, paragraphs

_MAX_SYMBOLS = 6
_PARTS = {"spread": "– of which spread", "impact": "– of which impact", "taxes": "Dividend tax", "total": "Profit"}


def record_sections(record: AccountHistory, most: int = 2_000, level: int = 2) -> list[str]:
    """`most` is how many points a curve may have, and `level` that of the headings."""
    sections = {
        "Monthly returns": monthly_table(monthly_returns(record.equity, record.initial_cash)),
        "Where the profit came from": _profit(record),
    }
    if len(record.fills):
        sections |= {"Trades": _trades(record, most), "Exposure": drawn(exposure_chart(record.exposure(), most))}
    return [heading(title, level) + content for title, content in sections.items()]


def exposure_chart(exposure: pd.DataFrame, most: int) -> go.Figure:
    chart = go.Figure()
    for side, colour in (("long", OWN_COLOUR), ("short", LOSS_COLOUR)):
        if (values := pd.Series(exposure[side])).abs().max() > 1e-6:
            chart.add_trace(line(values, side, colour, most).update(fill="tozeroy", line_width=0.5, line_shape="hv"))
    chart.update_yaxes(title="Share of equity", tickformat=".0%", hoverformat=".1%")
    return chart.update_layout(height=240, legend=LEGEND, showlegend=True, hovermode="x")


def trades_chart(prices: pd.DataFrame, fills: pd.DataFrame, most: int) -> go.Figure:
    """A menu picks among the columns of `prices`. A fill is drawn at its `level`, which is on their scale."""
    chart, symbols = go.Figure(), list(prices.columns)
    for symbol in symbols:
        own = fills.loc[fills["symbol"] == symbol]
        traces = [
            line(pd.Series(prices[symbol]), symbol, BENCHMARK_COLOUR, most),
            _markers(own.loc[own["quantity"] > 0], "buy", "triangle-up", OWN_COLOUR),
            _markers(own.loc[own["quantity"] < 0], "sell", "triangle-down", LOSS_COLOUR),
        ]
        chart.add_traces([trace.update(visible=symbol == symbols[0]) for trace in traces])
    buttons = [
        {
            "label": escape(symbol),
            "method": "restyle",
            "args": ["visible", np.equal(symbols, symbol).repeat(3).tolist()],
        }
        for symbol in symbols
    ]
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


def _trades(record: AccountHistory, most: int) -> str:
    fills = record.fills
    turnover = pd.Series((fills["quantity"] * fills["price"]).abs().groupby(fills["symbol"]).sum())
    symbols = list(turnover.nlargest(_MAX_SYMBOLS).index)
    factors = record.factors[symbols] / record.factors[symbols].iloc[-1]
    theirs = fills.loc[fills["symbol"].isin(symbols)]
    by_symbol = theirs.groupby("symbol")
    shown = theirs.loc[by_symbol.cumcount() % np.ceil(by_symbol["symbol"].transform("size") / (most // 2)) == 0]
    cells = cells_of(shown, factors)
    shown = shown.assign(level=shown["price"] * factors.to_numpy()[cells])
    remarks = [
        "Closes, and fills at the opens, adjusted for later splits and dividends. Point at a fill for its price."
    ]
    if len(turnover) > len(symbols):
        remarks.append(f"The menu has the {len(symbols)} most traded of {len(turnover):,} symbols.")
    if len(shown) < len(theirs):
        remarks.append(f"An even sample of {len(shown):,} of their {len(theirs):,} fills is drawn.")
    chart = trades_chart(pd.DataFrame(record.marks[symbols] * factors), shown, most)
    return paragraphs([" ".join(remarks)]) + drawn(chart)


def _profit(record: AccountHistory) -> str:
    currency, amounts = record.currency, {}
    for part, amount in record.profit().items():
        amounts[part] = amount
        if part == "slippage" and record.performance.spread:
            amounts |= {"spread": -record.performance.spread, "impact": -record.performance.impact}
    rows = [
        (
            _PARTS.get(part, part.capitalize()),
            f"{amount:+,.{currency.decimals}f}",
            f"{amount / record.initial_cash:+,.2%}",
        )
        for part, amount in amounts.items()
        if amount or part not in ("interest", "taxes")
    ]
    adjusted = not record.performance.dividends and (record.factors.nunique() > 1).any()
    remark = "Dividends that the data gives only through an adjusted close or a factor count as price." * bool(adjusted)
    return grid(pd.DataFrame(rows, columns=["", currency.name, "Of the opening cash"])) + paragraphs([remark])
