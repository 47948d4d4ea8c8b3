"""The values that formulas' leaves read from a panel, and the splits and dividends that adjust them."""

from collections.abc import Sequence
from functools import cached_property
from math import nan
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..market.panel import Panel
from ..market.sizes import SIZE_FIELDS, market_values
from ..threads import in_threads
from .language import FEATURES, PRICE_FEATURES, Formula
from .simd import CANCELLED

# The power of the scale of earlier prices by which each feature is adjusted. The others are not.
ADJUSTMENTS = {**dict.fromkeys(PRICE_FEATURES, 1), "volume": -1}
INDUSTRIES = "industries"  # listed among a panel's features if IndNeutralize can work on it

_MAX_COPIED_CELLS = 2_500_000
_CELLS_AT_ONCE = 16_000  # so that the bars stay in the CPU cache while several of their fields are read


class Actions(NamedTuple):
    """The splits and dividends of some rows of a panel, sorted by column and then by row."""

    columns: np.ndarray
    rows: np.ndarray
    scales: np.ndarray  # by which each multiplies the prices before it
    firsts: np.ndarray  # the index of each column's first action, and then the count of all


class Features:
    """The features of consecutive rows of a panel, each as an unadjusted float64 array of rows × symbols."""

    def __init__(self, panel: Panel, rows: range) -> None:
        self.panel, self.rows = panel, rows
        self._shape = len(rows), len(panel.symbols)
        self._arrays: dict[str, np.ndarray] = {}

    def __getitem__(self, name: str) -> np.ndarray:
        name = "volume" if name == "raw_volume" and name not in self.panel.fields else name
        if name not in self._arrays:
            self._arrays[name] = np.broadcast_to(np.asarray(self._read(name), float), self._shape)
        return self._arrays[name]

    def release(self) -> None:
        self._arrays.clear()

    def _read(self, name: str) -> np.ndarray:
        panel, rows = self.panel, slice(self.rows.start, self.rows.stop)
        if name in panel.fields:
            return panel.fields[name][rows]
        if name not in FEATURES:
            return panel.series[name][rows, None]
        if name in ("vwap", "returns", "cap"):
            values = np.empty(self._shape)

            def derive(part: slice) -> None:
                values[part.start - rows.start : part.stop - rows.start] = _derived(name, panel, part)

            with np.errstate(all="ignore"):
                in_threads(derive, self._parts())
            return values
        # A copy is faster to read than a field of the bars, but on a large panel its memory matters more.
        field = panel.bars[name][rows]
        return field.copy() if field.size <= _MAX_COPIED_CELLS else field

    def _parts(self) -> list[slice]:
        size = _CELLS_AT_ONCE // self._shape[1] + 1
        return [slice(first, min(first + size, self.rows.stop)) for first in self.rows[::size]]

    @cached_property
    def actions(self) -> Actions:
        # Scales come from the actions themselves, since the last bits of a bar's `factor` depend on the first row.
        bars, acted = self.panel.bars, np.empty(self._shape, bool)

        def find(part: slice) -> None:
            into = acted[part.start - self.rows.start : part.stop - self.rows.start]
            np.logical_or(bars["split"][part] != 1, bars["dividend"][part] != 0, out=into)

        in_threads(find, self._parts())
        acted[0] = False  # there is nothing before it to adjust
        rows, columns = np.divmod(np.flatnonzero(acted), self._shape[1])
        order = np.argsort(columns, kind="stable")
        rows, columns = rows[order] + self.rows.start, columns[order]
        marks, dividends = bars["mark"][rows - 1, columns], bars["dividend"][rows, columns]
        yields = np.divide(dividends, marks, out=np.zeros(len(rows)), where=marks > 0)
        scales = (1 - yields) / bars["split"][rows, columns]
        return Actions(columns, rows, scales, columns.searchsorted(np.arange(self._shape[1] + 1)))


def _derived(name: str, panel: Panel, rows: slice) -> np.ndarray:
    bars = panel.bars[rows]
    if name == "cap":
        return market_values(panel, rows)
    if name == "vwap":
        prices = bars["amount"] / bars["volume"]
        return np.where(prices > 0, prices, nan)
    earlier = np.arange(rows.start, rows.stop) - 1
    marks = np.where(earlier[:, None] < 0, nan, panel.bars["mark"][earlier])
    returns = bars["close"] / ((marks - bars["dividend"]) / bars["split"]) - 1
    return np.where(abs(returns) < CANCELLED, 0, returns)


def features_of(panel: Panel) -> tuple[str, ...]:
    """Return the names that formulas can read: the features that the data allows, its fields and its series.

    INDUSTRIES is among them if any symbol has an industry.
    """
    has_volume, has_amount = (_has_positive(panel.bars[name]) for name in ("volume", "amount"))
    available = {
        "volume": has_volume,
        "raw_volume": has_volume,
        "amount": has_amount,
        "vwap": has_volume and has_amount,
        "cap": any(_has_positive(panel.fields[name]) for name in SIZE_FIELDS if name in panel.fields),
        INDUSTRIES: any(security.industry for security in panel.securities),
    }
    return *(name for name in (*FEATURES, INDUSTRIES) if available.get(name, True)), *panel.fields, *panel.series


def _has_positive(values: np.ndarray) -> bool:
    return bool((values[-1:] > 0).any() or (values > 0).any())  # the last row nearly always settles it


def describe_lacking(features: Sequence[str]) -> list[str]:
    """Return a list of one sentence for the user if volume or VWAP is not among the features, or else an empty list."""
    if "volume" not in features:
        return ["The data has no `volume` column, so there is neither volume nor VWAP."]
    return [] if "vwap" in features else ["The data has no `amount` column, so there is no VWAP."]


def require_features(formulas: Sequence[Formula], features: Sequence[str], fix: str) -> None:
    """Raise InputError, ending with `fix`, if a formula reads something that is not among `features_of` a panel."""
    for formula in formulas:
        neutralizes = any(part.head == "IndNeutralize" for part in formula.parts())
        if lacking := (formula.features | ({INDUSTRIES} if neutralizes else set())) - set(features):
            raise InputError(f"{formula} reads {min(lacking)}. {_why_lacking(min(lacking), features)} {fix}")


def _why_lacking(name: str, features: Sequence[str]) -> str:
    if name in ("volume", "raw_volume", "vwap"):
        return describe_lacking(features)[0]
    return {
        "amount": "The data has no `amount` column, with the value traded in each bar.",
        "cap": "The data has no market values, which take a column `market_cap`, `total_shares` or `float_shares`.",
        INDUSTRIES: "The data has none, which take a table `securities` with the columns `symbol` and `industry`.",
    }.get(name, "The data has no column or series of that name.")
