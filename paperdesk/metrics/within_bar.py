"""The test of whether a replay's gain rests on the prices at which its limits and stops filled within a bar."""

import math

import numpy as np

from ..broker.enums import Event
from ..replay import Replay

_MIN_BARS = 20
_MIN_T = 3.0  # standard errors above zero
_CAUSES = {
    "limit": "They may earn a spread that is wider than its estimate, so state it as `half_spread_bps`.",
    "stop": "The market may have jumped over their prices, so test them on shorter bars.",
}


def describe_gains_within_bars(replay: Replay) -> list[str]:
    """Return a warning for the limits, and one for the stops, if they gain more than chance by their own bar's close.

    Where prices move without jumps or a bounce, a fill within a bar is on average no better than that bar's close.
    """
    journal = replay.journal
    fills = journal[(journal["event"] == Event.TRADE) & (journal["quantity"] != 0) & (journal["order"] != 0)]
    opens, closes = (replay.panel.bars[name][fills["row"], fills["column"]] for name in ("open", "close"))
    sides, equity = np.sign(fills["quantity"]), replay.curve[fills["row"]]
    gains = np.divide(fills["quantity"] * (closes - fills["price"]), equity, np.zeros(len(fills)), where=equity > 0)
    is_limit = (fills["price"] == fills["limit"]) & (sides * (opens - fills["limit"]) > 0)
    is_stop = ~is_limit & (fills["stop"] > 0) & (sides * (fills["stop"] - opens) > 0)
    warnings = []
    for kind, chosen in (("limit", is_limit), ("stop", is_stop)):
        _, bars = np.unique(fills["row"][chosen], return_inverse=True)
        by_bar = np.bincount(bars, gains[chosen])  # the fills of one bar are not independent
        if len(by_bar) >= _MIN_BARS and by_bar.mean() > _MIN_T * by_bar.std(ddof=1) / math.sqrt(len(by_bar)):
            warnings.append(
                f"Warning: the {kind}s that filled within a bar had gained {by_bar.sum():.2%} of equity by its close, "
                f"which is more than chance. {_CAUSES[kind]}"
            )
    return warnings
