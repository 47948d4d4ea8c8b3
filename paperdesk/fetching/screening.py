"""The checks of a symbol's new bars and actions, for unlisted splits and rescaled prices, before they are stored."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..errors import SymbolError
from ..files.dataset import Dataset
from ..market.bars import seconds_of
from ..market.build import build_panel
from ..market.times import DAY, label_text
from ..market.venues import Market
from .remote import Unavailable

CORRECTION_WAIT = 4 * DAY
_SPLIT_WITHIN, _MIN_SPLIT_JUMP = 0.04, 1.4
_MAX_USUAL_JUMP = 1.2
MIN_INFERRED_SPLIT = 1.2  # a smaller rescaling may be for a dividend
_ROUNDING = 0.005  # of a ratio between two prices that were each rounded to the tick
_MAX_DENOMINATOR = 10
_MIN_CHANGE = 1e-4
_MAX_DISAGREEMENT = 0.02


class BarsQuarantined(Unavailable):
    """A symbol's bars wait for the source to correct itself, since the books could not be corrected afterwards."""


class Quarantine(NamedTuple):
    """The label from which a symbol's new bars are kept out of the store, and the reason for the user."""

    label: int
    cause: str


def unlisted_split(symbol: str, bars: pd.DataFrame, action_dates: np.ndarray, now: int) -> Quarantine | None:
    """Return a Quarantine from the first bar of the last 4 days that opens as if split with no action, or None.

    A price that halves overnight is more often a split that the vendor has yet to list than a crash.
    """
    labels = bars.index.tolist()
    action_days = action_dates // DAY
    ratios = (bars["close"].shift() / bars["open"]).mask(bars["adj_factor"].diff().abs() > 0).to_numpy()[1:]
    for before, label, ratio in zip(labels, labels[1:], ratios.tolist(), strict=False):
        jump = max(ratio, 1 / ratio) if 0 < ratio < math.inf else 1.0
        # Of the ratios that are not whole, only 3:2 is common.
        is_split = jump > _MIN_SPLIT_JUMP and split_ratio(jump, 2 if jump < 1.75 else 1, _SPLIT_WITHIN)
        if is_split and now < label + CORRECTION_WAIT:
            first_day = min(before // DAY + 1, label // DAY)  # an action may fall on a day without trades
            if not ((action_days >= first_day) & (action_days <= label // DAY)).any():
                jumped = f"{symbol} moved by a factor of {jump:.2f} on {label_text(label, DAY)}, with no split listed."
                deadline = label_text(label + CORRECTION_WAIT, DAY)
                return Quarantine(label, f"{jumped} Its bars wait for one until {deadline}.")
    return None


def refused_action(bars: pd.DataFrame, actions: pd.DataFrame, market: Market, interval: int) -> Quarantine | None:
    """Return a Quarantine from the first of a symbol's actions if they and its bars fail the data checks, or None."""
    times = pd.to_datetime(bars.index, unit="s")
    table = bars.drop(columns="received_at").assign(symbol=actions["symbol"].iloc[0], time=times)
    try:
        build_panel(Dataset(table, actions=actions), market, interval=interval)
    except SymbolError as error:
        return Quarantine(int(seconds_of(actions["date"]).min()), f"The source contradicts itself: {error}")
    return None


def has_usual_prices(bars: pd.DataFrame, since: int) -> bool:
    """Return whether every bar from the label `since` on opens within a factor of 1.2 of the close before it."""
    ratios = (bars["open"] / bars["close"].shift()).loc[bars.index >= since].dropna()
    return bool(ratios.between(1 / _MAX_USUAL_JUMP, _MAX_USUAL_JUMP).all())


def rescaling_ratio(recorded: np.ndarray, offered: np.ndarray) -> float:
    """Return the ratio by which a source has divided its prices since they were recorded, or 1 if it has not.

    The arrays hold the same bars, oldest first. The last two must agree, since one alone may be a correction.
    """
    if len(recorded) < 2:
        return 1.0
    before, last = (recorded[-2:] / offered[-2:]).tolist()
    change = abs(last - 1)
    if not (change > _MIN_CHANGE and abs(before / last - 1) < min(change / 5, _MAX_DISAGREEMENT)):
        return 1.0
    return split_ratio(last, _MAX_DENOMINATOR, _ROUNDING) or last


def split_ratio(ratio: float, max_denominator: int, tolerance: float) -> float | None:
    """Return the fraction nearest to `ratio`, such as 3/2 or 1/10, or None if it is 1 or not within `tolerance`."""
    nearest = Fraction(max(ratio, 1 / ratio)).limit_denominator(max_denominator)
    split = float(nearest if ratio > 1 else 1 / nearest)
    return split if split != 1 and abs(ratio / split - 1) < tolerance else None


def link_factors(new: pd.DataFrame, old: pd.DataFrame) -> pd.DataFrame:
    """Return the new bars with their adjustment factors scaled to continue those of the stored bars.

    It applies where the two share no bar: the step across the gap is then taken from the reference prices, since a feed
    that has those may count its factor from the first bar of each reply. Factors without any reference price are taken
    to be on the vendor's one scale.
    """
    stored, fetched = old["adj_factor"].dropna(), new["adj_factor"].dropna()
    if stored.empty or fetched.empty or len(stored.index.intersection(fetched.index)):
        return new
    closes, references = (old.loc[:, name].combine_first(new.loc[:, name]) for name in ("close", "pre_close"))
    if references.dropna().empty:
        return new
    implied = (closes.shift() / references).fillna(1)
    if fetched.index[-1] < stored.index[0]:
        known, joining = stored.index[0], fetched.index[-1]
    else:
        known, joining = stored.index[-1], fetched.index[0]
    step = implied.loc[(implied.index > min(known, joining)) & (implied.index <= max(known, joining))].prod()
    target = stored[known] * step if joining > known else stored[known] / step
    return new.assign(adj_factor=new["adj_factor"] / fetched[joining] * target)
