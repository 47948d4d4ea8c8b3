"""The conventions of A-share data that both feeds rely on: codes, precision, units and reference prices."""

import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

from paperdesk.errors import InputError
from paperdesk.files.infer.units import RANGE_TOLERANCE

A_SHARE = re.compile(r"6[08]\d{4}\.SH|(00|30)\d{4}\.SZ|[489]\d{5}\.BJ")
INDEX_SERIES = {"SSE_COMPOSITE": "000001.SH", "CSI300": "000300.SH", "CSI500": "000905.SH", "CSI1000": "000852.SH"}
# The universe of every A-share that a feed has.
WHOLE_MARKET = "ALL"

_TICK = 0.01
# Shares that a company holds itself get no dividend, so the reference falls by a little less than is paid.
_TOLERANCE = 0.005


def round_to_lots(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows in whole lots and hundreds of yuan, so that one source does not seem to revise another's."""
    return rows.assign(**{name: (rows[name] + 50) // 100 * 100 for name in ("volume", "amount")})


def amounts_fit(rows: pd.DataFrame, unit: int = 1, rounding: float = 0) -> pd.Series:
    """Return for each bar whether amount over volume lies within low..high, if its volume counts `unit` shares.

    The volume may have been rounded by up to `rounding` units.
    """
    min_amount = (rows["volume"] - rounding) * unit * rows["low"] * (1 - RANGE_TOLERANCE)
    max_amount = (rows["volume"] + rounding) * unit * rows["high"] * (1 + RANGE_TOLERANCE)
    return rows["amount"].between(min_amount, max_amount)


def explains_reference(actions: Iterable[tuple[float, float]], close: float, reference: float) -> bool:
    """Return whether these dividends and splits, oldest first, turn a close into the next reference price."""
    for dividend, split in actions:
        close = (close - dividend) / split
    return abs(close - reference) <= _TICK + _TOLERANCE * reference


def require(condition: Any, finding: str) -> None:
    """Raise an InputError that reports `finding` unless `condition`, an assumption that `doctor` checks, is true."""
    if not condition:
        raise InputError(f"{finding} Report this, and use another feed meanwhile.")
