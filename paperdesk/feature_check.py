"""The spot check that an agent's features read neither later bars nor more earlier ones than the daemon keeps."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from .errors import InputError
from .market.panel import Panel

Features = Mapping[str, np.ndarray]
_MIN_SAMPLES, _MAX_SAMPLES = 3, 8
_MAX_CELLS = 2_000_000  # in all the windows: among thousands of symbols, a few bars show a fault as surely as eight


def spot_check(
    agent: str, compute: Callable[[Panel], Features], features: Features, panel: Panel, history: int, first_row: int
) -> None:
    """Raise InputError if, at a few bars from `first_row` on, `features` differ from those of a trailing window.

    `features` is what `compute` gave for the whole panel. The message says whether the cause is look-ahead.
    """
    count = min(max(_MAX_CELLS // (history * len(panel.symbols)), _MIN_SAMPLES), _MAX_SAMPLES)
    rows = np.unique(np.linspace(first_row, len(panel) - 1, count, dtype=int)).tolist() if features else []
    differing = partial(differing_features, compute, features, panel)
    failure = next(((row, names[0]) for row in rows if (names := differing(row, history))), None)
    if failure is None:
        return
    for row in rows:
        if names := differing(row, max(row + 1, history)):
            raise InputError(
                f"The feature {names[0]!r} of {agent} on {panel.label(row)} reads the future: its value changes when "
                "the later bars are taken away. Compute each row from earlier rows only. Look for a shift the wrong "
                "way, a centred window, or a mean or scale of the whole span."
            )
    enough = 2 * history
    while enough < len(panel) and any(differing(row, enough) for row in rows):
        enough *= 2
    if enough < len(panel):
        fix = f"Set history = {enough}, which is enough here."
    else:
        fix = "It seems to depend on where the data begins, so give it a fixed window, and a `history` as long."
    row, name = failure
    raise InputError(
        f"The `history` of {agent} is too short for its feature {name!r}: the value on {panel.label(row)} changes when "
        f"only the last {history:,} bars are given, as in the daemon. No look-ahead was found. {fix} For an EMA, RSI, "
        "MACD, ATR or the like, use paperdesk.indicators, as in indicators.ema(panel, 50), which is exact."
    )


def differing_features(
    compute: Callable[[Panel], Features], features: Features, panel: Panel, row: int, bars: int
) -> list[str]:
    """Return the names of the `features` whose row changes when it is computed from only the last `bars` bars."""
    window = panel[max(row + 1 - bars, 0) : row + 1]
    trailing = compute(replace(window, warm_up=len(window) - 1, history=bars))
    return [name for name, values in features.items() if not _is_close(values[row], trailing[name][-1])]


def _is_close(one: np.ndarray, other: np.ndarray) -> bool:
    return np.allclose(one, other, rtol=1e-9, atol=1e-12, equal_nan=True)
