"""The built-in formulas from which mining starts, and the terms from which they and mined formulas are made.

They are well-known measures of price and volume: reversal, momentum, turnover, illiquidity, volatility and the like.
None reads industries, since a vendor's table of those is a later snapshot.
"""

from collections.abc import Collection
from string import Formatter

from paperdesk.formulas.language import Formula
from paperdesk.formulas.parser import parse
from paperdesk.market.sizes import SIZE_FIELDS

# Each term has one or more definitions, of which the first that the data allows is used.
_TERMS = {
    "overnight": ["(1 + returns) * open / close - 1"],
    "intraday": ["close / open - 1"],
    "range": ["high / low - 1"],
    "upper_shadow": ["high / Greater(open, close) - 1"],
    "lower_shadow": ["Less(open, close) / low - 1"],
    "close_over_vwap": ["close / vwap - 1"],
    "vwap_over_middle": ["2 * vwap / (high + low) - 1"],
    "excess": ["Demean(returns)"],
    "market": ["returns - Demean(returns)"],
    "rank": ["Rank(returns)"],
    "value": ["amount", "close * volume"],
    "price": ["vwap", "close"],
    "turnover": ["raw_volume / float_shares", "close * volume / cap"],
}
# Each formula, with the windows that take the place of `d`.
_TEMPLATES = {
    # Returns, and the parts of the day in which they were earned.
    "Mean(returns, {d})": (1, 2, 3, 5, 7, 10, 20, 40, 60, 120, 240),
    "Ref(returns, {d})": (1, 2, 3, 4),
    "{excess} / Std({excess}, {d})": (20,),
    "Mean({excess}, {d}) / Std({excess}, 60)": (5, 20),
    "EMA({rank}, {d})": (5, 10),
    "Mean({rank}, {d})": (5, 20, 60, 240),
    "Mean({excess} / {range}, {d})": (20, 120, 240),
    "Sum({excess} * volume, {d}) / Sum(volume, {d})": (5, 20, 60),
    "Mean({overnight}, {d})": (1, 5, 20, 60, 240),
    "Mean({intraday}, {d})": (1, 5, 20, 60, 240),
    "Ref({overnight}, {d})": (1,),
    "Ref({intraday}, {d})": (1, 2),
    "Ref({close_over_vwap}, {d})": (1,),
    "Mean({close_over_vwap}, {d})": (1, 3, 10, 20, 60),
    "Mean({vwap_over_middle}, {d})": (1, 5, 20, 60),
    "Mean({upper_shadow}, {d})": (1, 5, 20, 60),
    "Mean({lower_shadow}, {d})": (1, 5, 20, 60),
    # The price beside its past.
    "close / Mean({price}, {d})": (5, 20, 60),
    "close / EMA(close, {d})": (10,),
    "{price} / Ref({price}, {d})": (1, 2),
    "low / Ref(low, {d})": (1,),
    "high / Ref(high, {d})": (1,),
    "Slope({price}, {d}) / close": (3, 5, 10, 20),
    "Resi(close, {d}) / close": (5, 10, 20),
    "Rsquare(close, {d})": (10, 60),
    "TsRank(close, {d})": (10, 40),
    "TsRank(low, {d})": (5, 20),
    "ArgMax(high, {d})": (20,),
    "ArgMin(low, {d})": (20,),
    "close / Max(high, {d})": (5, 20, 60, 240),
    "close / Min(low, {d})": (5, 20, 60, 240),
    "close * Sum(volume, {d}) / Sum({value}, {d})": (20, 120),
    "Mean({price}, {d}) * Sum(volume, {d}) / Sum({value}, {d})": (20, 60),
    # Risk.
    "Mean({range}, {d})": (1, 5, 20, 60, 240),
    "{range} / Mean({range}, {d})": (20,),
    "Mean(Abs({overnight}), {d})": (5, 20, 60),
    "Std(returns, {d})": (20,),
    "Std({excess}, {d})": (5, 20, 60, 240),
    "Std({rank}, {d})": (20, 60),
    "Mean(Greater({excess}, 0), {d})": (5, 20),
    "Mean(Less({excess}, 0), {d})": (5, 20),
    "Max({excess}, {d})": (5, 20, 60),
    "Min({excess}, {d})": (5, 20, 60),
    "Skew({excess}, {d})": (20, 120),
    "Mean(returns > 0.095, {d})": (20, 240),
    "Corr(returns, {market}, {d})": (10, 20, 60, 240),
    "Beta(returns, {market}, {d})": (20, 120),
    # Trading activity and liquidity.
    "Mean({turnover}, {d})": (1, 5, 20, 60, 240),
    "Std({turnover}, {d})": (5, 20, 60),
    "Mean({value}, {d})": (1, 5, 20, 120),
    "Std({value}, {d}) / Mean({value}, {d})": (5, 10, 20, 60, 240),
    "Std(Log(volume / Ref(volume, 1)), {d})": (20, 60),
    "volume / Ref(volume, {d})": (1,),
    "Ref(volume / Mean(volume, 20), {d})": (1,),
    "volume / Mean(volume, {d})": (5, 20, 120),
    "Mean(volume, 5) / Mean(volume, {d})": (20, 60, 240),
    "Mean(volume, 20) / Mean(volume, {d})": (60, 240),
    "Mean(Abs(returns) / {value}, {d})": (5, 20, 120),
    "Mean({range} / {turnover}, {d})": (5, 20, 60),
    # How prices and volume move together.
    "Corr(high, volume, {d})": (5, 10, 20, 60),
    "Corr(returns, volume, {d})": (10, 20, 60),
    "Corr(returns, Ref(volume, 1), {d})": (20, 60),
    "Corr(Ref(returns, 1), volume, {d})": (20, 60),
    "Corr({range}, volume, {d})": (20, 60),
    "Corr({range}, close, {d})": (20, 60),
    "Corr({overnight}, Ref(volume, 1), {d})": (20, 60),
    "Corr({overnight}, {intraday}, {d})": (20, 120),
    "Corr(returns, Ref(returns, 1), {d})": (60,),
}
_LEVELS = ("close", "cap", "close * float_shares", "float_shares / total_shares")


def terms(features: Collection[str]) -> dict[str, Formula]:
    """Return by name the terms that can be computed from these features."""
    usable = {name: _readable(texts, features) for name, texts in _TERMS.items()}
    return {name: formulas[0] for name, formulas in usable.items() if formulas}


def library(features: Collection[str]) -> list[Formula]:
    """Return the built-in formulas that can be computed from these features."""
    known = terms(features)
    texts = [
        template.format(d=window, **known)
        for template, windows in _TEMPLATES.items()
        if _placeholders(template) <= {"d", *known}
        for window in windows
    ]
    return _readable([*texts, *_LEVELS], features)


def _readable(texts: list[str], features: Collection[str]) -> list[Formula]:
    formulas = (parse(text, SIZE_FIELDS) for text in texts)
    return [formula for formula in formulas if formula.features <= set(features)]


def _placeholders(template: str) -> set[str]:
    return {name for _, name, _, _ in Formatter().parse(template) if name}
