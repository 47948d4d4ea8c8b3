"""The checks of a symbol's new bars and actions, for unlisted splits and rescaled prices, before they are stored."""

import math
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
from .rescaling import split_ratio

CORRECTION_WAIT = 4 * DAY
_SPLIT_WITHIN, _MIN_SPLIT_JUMP = 0.04, 1.4
_MAX_USUAL_JUMP = 1.2


class HeldBack(Unavailable):
    """A symbol's bars wait for the source to correct itself, since the books could not be corrected afterwards."""


class Hold(NamedTuple):
    """The label from which a symbol's new bars are kept out of the store, and the reason for the user."""

    label: int
    cause: str


def unlisted_split(symbol: str, bars: pd.DataFrame, action_dates: np.ndarray, now: int) -> Hold | None:
    """Return a hold from the first recent opening jump that looks like a split and has no action.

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
                return Hold(
                    label,
                    f"{symbol} moved by a factor of {jump:.2f} on {label_text(label, DAY)}, with no split listed. "
                    f"Its bars wait for one until {label_text(label + CORRECTION_WAIT, DAY)}.",
                )
    return None


def refused_action(bars: pd.DataFrame, actions: pd.DataFrame, market: Market, interval: int) -> Hold | None:
    """Return a hold from the earliest of a symbol's actions if the data checks refuse them, or else None."""
    times = pd.to_datetime(bars.index, unit="s")
    table = bars.drop(columns="received_at").assign(symbol=actions["symbol"].iloc[0], time=times)
    try:
        build_panel(Dataset(table, actions=actions), market, interval=interval)
    except SymbolError as error:
        return Hold(int(seconds_of(actions["date"]).min()), f"The source contradicts itself: {error}")
    return None


def has_usual_prices(bars: pd.DataFrame, since: int) -> bool:
    """Return whether no bar from this label on opens far from the close before it."""
    ratios = (bars["open"] / bars["close"].shift()).loc[bars.index >= since].dropna()
    return bool(ratios.between(1 / _MAX_USUAL_JUMP, _MAX_USUAL_JUMP).all())
