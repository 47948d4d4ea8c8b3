"""The tables and remarks of a factor sheet as text, which its screen and its page share."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..evaluation.backtest import describe_defects, describe_hindsight
from ..formulas.features import describe_lacking
from ..market.industries import NO_INDUSTRY, Industries
from ..market.times import DAY, interval_name
from ..metrics.performance import METRICS, Metric

if TYPE_CHECKING:
    from ..factor_sheet.sheet import FactorSheet, Figures

TextTable = tuple[list[str], list[list[str]]]  # the headings and the rows

_PERCENT, _RATIO = "{:.2%}", "{:.2f}"
COLUMNS = {
    **{key: METRICS[key] for key in ("ic", "rank_ic", "icir", "coverage")},
    "tradable_ic": Metric("Tradable IC", _PERCENT),
    "added_ic": Metric("Added IC", _PERCENT),
    "long": Metric("Top", _PERCENT),
    "long_short": Metric("Long-short", _PERCENT),
    "excess": Metric("Excess", _PERCENT),
    "sharpe": METRICS["sharpe"],
    "max_drawdown": Metric("Drawdown", _PERCENT),
    "turnover": Metric("Turnover", "{:.0%}"),
    "net_long": Metric("Net top", _PERCENT),
    "net_excess": Metric("Net excess", _PERCENT),
    "net_sharpe": Metric("Net Sharpe", _RATIO),
    "costs": Metric("Costs", _PERCENT),
}
_OVERVIEWS = (
    ("ic", "rank_ic", "icir", "tradable_ic", "added_ic", "coverage"),
    ("long", "long_short", "excess", "sharpe", "max_drawdown"),
    ("net_long", "net_excess", "net_sharpe", "costs", "turnover"),
)
_STYLES = {
    "correlation": Metric("Correlation", "{:+.2f}"),
    "rank_ic": METRICS["rank_ic"]._replace(label="Its rank IC"),
    "icir": METRICS["icir"]._replace(label="Its ICIR"),
}
_MEMBERS = {"weight": Metric("Weight", "{:+.3f}"), "rank_ic": METRICS["rank_ic"], "icir": METRICS["icir"]}
_MAX_INDUSTRIES = 10
_SCREEN_WIDTH, _COLUMN_GAP = 80, 2


def title(sheet: FactorSheet) -> str:
    span, neutral = sheet.evaluator.span, sheet.evaluator.neutral
    stocks, interval = span.tradable.any(axis=0).sum(), span.panel.interval
    bars = "" if interval == DAY else f" of {interval_name(interval)} bars"
    net = f", net of {' and '.join(neutral)}" if neutral else ""
    dates = f"{span.dates[0]} to {span.dates[-1]}"
    return f"{stocks:,} stocks, {dates}, against {span.horizon}-bar forward returns{bars}{net}"


def by_strength(sheet: FactorSheet) -> list[int]:
    """Return the places of the scored factors, with the largest tradable IC first, whatever its sign."""
    strengths = [[abs(result[key]) for result in sheet.scored] for key in ("rank_ic", "tradable_ic")]
    return np.lexsort(-np.nan_to_num(strengths, nan=-1)).tolist()


def numbers(sheet: FactorSheet) -> dict[str, str]:
    """Return a short mark for each scored factor by its name: its line in the file, or else a letter and a number."""
    typed = iter(range(1, len(sheet.scored) + 1))
    prefix = "a" if any("line" in result for result in sheet.results) else ""
    return {result["name"]: str(result.get("line") or f"{prefix}{next(typed)}") for result in sheet.scored}


def ranking_table(sheet: FactorSheet, keys: Sequence[str]) -> TextTable:
    """Return a table with a row for each factor, the strongest first: its number, its name, `keys` and its nearest."""
    marks, scored, rows = numbers(sheet), sheet.scored, []
    for place in by_strength(sheet):
        result = scored[place]
        nearest = result["nearest"] and f"{marks[result['nearest']]} {result['nearest_correlation']:+.2f}"
        figures = (cell(result[key], COLUMNS[key]) for key in keys)
        rows.append([marks[result["name"]], result["name"], *figures, nearest or "-"])
    return ["#", "Formula", *(COLUMNS[key].label for key in keys), "Nearest"], rows


def overview_tables(results: Sequence[Figures]) -> Iterator[TextTable]:
    """Yield tables of ICs, of returns before costs and of returns after them, each with a row for every result."""
    for keys in _OVERVIEWS:
        yield _table("Formula", {result["name"]: result for result in results}, {key: COLUMNS[key] for key in keys})


def correlation_table(sheet: FactorSheet) -> TextTable:
    marks, pattern = numbers(sheet), Metric("", "{:+.2f}")
    rows = zip(marks.items(), sheet.correlations.to_numpy(), strict=True)
    texts = [[f"{mark} {name}", *(cell(value, pattern) for value in row)] for (name, mark), row in rows]
    return ["Rank correlation", *marks.values()], texts


def detail_tables(result: Figures) -> Iterator[TextTable]:
    """Yield one factor's breakdowns."""
    yield from _across("Decile", {"Return": dict(enumerate(result["deciles"], start=1))})
    yield from _across("Year", {"Rank IC": result["by_year"], "Tradable IC": result["tradable_by_year"]})
    yield from _across("Bars later", {"Rank IC": result["decay"]})
    yield from _across("Size", {"Tradable IC": result["by_size"]})
    known = [[name, f"{ic:.1%}"] for name, ic in result["by_industry"].items() if math.isfinite(ic)]
    if known:
        yield (
            ["Largest industries" if len(known) > _MAX_INDUSTRIES else "Industry", "Tradable IC"],
            known[:_MAX_INDUSTRIES],
        )
    yield _table("Style", result["styles"], _STYLES)


def member_tables(members: Sequence[Figures]) -> Iterator[TextTable]:
    if members:
        yield _table("Heaviest formulas", {member["formula"]: member for member in members}, _MEMBERS)


def method(sheet: FactorSheet) -> list[str]:
    """Return the paragraphs that say what the figures are."""
    span, trader = sheet.evaluator.span, sheet.evaluator.trader
    period = {None: "each month", 1: "on each bar"}.get(span.rebalance) or f"every {span.rebalance:,} bars"
    paragraphs = [
        "Tradable IC is the rank IC with returns from the next open, of the stocks that could be bought there. "
        "Added IC is that of what the other formulas leave unexplained.",
        f"Deciles are formed {period}, and their returns are annual, close to close and before costs. Excess is the "
        "top one's over equal weights; Sharpe and drawdown are those of the excess. Turnover is the share of the top "
        "decile that is replaced each time.",
    ]
    if trader:
        paragraphs.append(
            f"Net figures replay an account of {trader.terms.cash:,.0f} {trader.currency.name} that buys the top "
            f"decile at the next open, {'with' if trader.terms.costs == 'market' else 'without'} costs."
        )
    return paragraphs


def remarks(sheet: FactorSheet) -> list[str]:
    """Return what the reader should know about the data and the model before believing the figures."""
    evaluator = sheet.evaluator
    span, panel = evaluator.span, evaluator.panel
    texts = [*sheet.model.remarks, *describe_hindsight(panel, span.rows[0])]
    if span.rows[0] + span.horizon >= len(panel):
        texts.append(f"No bar has {span.horizon} more after it, so there is no IC. Choose earlier dates.")
    elif blank := [result["name"] for result in sheet.scored if math.isnan(result["rank_ic"])]:
        marks = numbers(sheet)
        named = blank[0] if len(marks) == 1 else f"# {', '.join(marks[name] for name in blank)}"
        left = f", once {' and '.join(evaluator.neutral)} is taken out" if evaluator.neutral else ""
        texts.append(f"No IC for {named}: too few stocks have a value, or all have the same{left}.")
    if sparse := sum(result["coverage"] < 0.5 for result in sheet.scored):
        texts.append(
            f"Formulas with a value for under half of the stocks' bars: {sparse:,}. A window with a gap, such as a "
            "suspension, has none without --lenient."
        )
    if not span.is_sampled.all():
        texts.append(f"Decay, correlations, added IC and IC by group use {span.is_sampled.sum():,} evenly spread bars.")
    return texts + notices(sheet) + describe_defects(panel.defects)


def notices(sheet: FactorSheet) -> list[str]:
    """Return a sentence for each thing that the data lacks, and that changes what the figures mean."""
    evaluator = sheet.evaluator
    texts = describe_lacking(evaluator.features)
    if not evaluator.has_market_values and "volume" in evaluator.features:
        texts.append("The data has no share counts or market values, so size is the usual value traded in a day.")
    industries = Industries(evaluator.panel)
    without = np.count_nonzero((industries.own == NO_INDUSTRY) & evaluator.span.tradable.any(axis=0))
    if industries.names and without:
        texts.append(f"Stocks without an industry, each of which counts in another stock's: {without:,}.")
    if evaluator.why_not_traded:
        texts.append(f"There are no tradable or net figures. {evaluator.why_not_traded}")
    return texts


def cell(value: float, metric: Metric) -> str:
    if not math.isfinite(value):
        return "-"
    if abs(value) < 100:
        return metric.pattern.format(value)
    return f"{100 * value:.0e}%" if "%" in metric.pattern else f"{value:.0f}"


def _across(heading: str, rows: Mapping[str, Mapping[Any, float]]) -> Iterator[TextTable]:
    """Yield tables of percentages with a column for each key of the rows, as many as it takes to fit a screen."""
    keys = list(next(iter(rows.values())))
    headings, texts = _table(heading, rows, {key: Metric(str(key), "{:.1%}") for key in keys})
    if all(text == "-" for row in texts for text in row[1:]):
        return
    name_width, *widths = (max(map(len, column)) for column in zip(headings, *texts, strict=True))
    fits = name_width + sum(widths) + _COLUMN_GAP * len(widths) <= _SCREEN_WIDTH
    count = len(keys) if fits else (_SCREEN_WIDTH - name_width) // (max(widths) + _COLUMN_GAP)
    for first in range(1, len(headings), count):
        part, *part_texts = ([row[0], *row[first : first + count]] for row in (headings, *texts))
        yield part, part_texts


def _table(heading: str, rows: Mapping[str, Mapping[Any, Any]], columns: Mapping[Any, Metric]) -> TextTable:
    texts = [[name, *(cell(row[key], metric) for key, metric in columns.items())] for name, row in rows.items()]
    return [heading, *(metric.label for metric in columns.values())], texts
