"""Where each bar lies in its session."""

import numpy as np

from paperdesk import Panel
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, MINUTE
from paperdesk.market.venues import VENUES


def minutes_since_open(panel: Panel) -> np.ndarray:
    return (panel.clock["time"] - _bells(panel)[0]) / MINUTE


def must_be_flat(panel: Panel, bell: int | None) -> np.ndarray:
    """Whether a decision at each bar's close must be flat. The last bar's open is the last chance to trade."""
    if bell is None or VENUES[panel.market].always_open:
        return np.zeros(len(panel), bool)
    opens, closes = _bells(panel)
    fills_at = panel.clock["time"] + panel.interval
    return (fills_at >= closes - max(bell * MINUTE, panel.interval)) | (fills_at < opens)


def _bells(panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """By the calendar, which knows the half days."""
    calendar = calendar_of(panel.market)
    days, each = np.unique(panel.clock["day"].astype(np.int64) * DAY, return_inverse=True)
    return np.array([calendar.opens(day, DAY) for day in days])[each], calendar.closes(days, DAY)[each]
