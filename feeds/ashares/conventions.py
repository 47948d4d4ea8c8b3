"""What both feeds assume of A-share data: its codes, its precision and its reference prices."""

import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

from paperdesk.errors import InputError

A_SHARE = re.compile(r"6[08]\d{4}\.SH|(00|30)\d{4}\.SZ|[489]\d{5}\.BJ")
INDEX_SERIES = {"SSE_COMPOSITE": "000001.SH", "CSI300": "000300.SH", "CSI500": "000905.SH", "CSI1000": "000852.SH"}
# The universe of every A-share that a feed has.
WHOLE_MARKET = "ALL"

_TICK = 0.01
# Shares that a company holds itself get no dividend, so the reference falls by a little less than is paid.
_TOLERANCE = 0.005


def coarsened(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows in whole lots and hundreds of yuan, so that one source does not seem to revise another's."""
    return rows.assign(**{name: (rows[name] + 50) // 100 * 100 for name in ("volume", "amount")})


def explains(actions: Iterable[tuple[float, float]], close: float, reference: float) -> bool:
    """Return whether these dividends and splits, oldest first, turn a close into the next reference price."""
    for dividend, split in actions:
        close = (close - dividend) / split
    return abs(close - reference) <= _TICK + _TOLERANCE * reference


def require(holds: Any, finding: str) -> None:
    """Raise an InputError with the finding unless an assumption that `doctor` checks holds."""
    if not holds:
        raise InputError(f"{finding} Report this, and use another feed meanwhile.")
