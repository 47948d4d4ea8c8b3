"""What the name of a benchmark says about it. This needs no numpy, so that `status` can use it."""

import re
from collections.abc import Collection
from difflib import get_close_matches

from ..errors import join_names

EQUAL = "equal"
# The series under which the daemon records a benchmark's newest value and that value's date. No agent sees them.
BENCHMARK_LEVEL, BENCHMARK_DAY = BENCHMARK_SERIES = "benchmark:level", "benchmark:day"

_TOTAL_RETURN = re.compile(
    r"[\W_]*(?:(?:TOTAL|NET|GROSS)[\W_]*(?:TOTAL[\W_]*)?RETURNS?|全收益|净收益)"  # in words
    r"|(?:[\W_]|(?<=\d))(?:TRI?|[NG]TR)$"  # as in SP500TR
)
_PRICE = re.compile(r"SSE_COMPOSITE|CSI(?:300|500|800|1000)|SP500|.+[\W_]PRICE(?:[\W_](?:INDEX|RETURN))?")
_RATE = re.compile(r"CN_LOAN_RATE_1Y|CN_LPR_1Y|US_FED_FUNDS|VIX|.+_YOY")


def is_equal(name: str) -> bool:
    return name.strip().lower() == EQUAL


def find_series(name: str, series: Collection[str]) -> str | None:
    """Return the one of `series` that has this name, in another letter case if need be, or None."""
    if name in series:
        return name
    return next((other for other in sorted(series) if other.casefold() == name.strip().casefold()), None)


def describe_unknown_benchmark(name: str, symbols: Collection[str], series: Collection[str]) -> str:
    """Return the sentences that refuse a benchmark's name, and list the nearest symbols and series."""
    sentences = [f"{name[:200]!r} is neither a symbol nor a series of the data."]
    for kind, names in ("symbols", symbols), ("series", series):
        spellings = {other.upper(): other for other in names}
        if nearest := get_close_matches(name[:200].upper(), spellings):
            sentences.append(f"The nearest {kind}: {join_names(map(spellings.get, nearest))}.")
        else:
            sentences.append(f"Its {kind}: {join_names(sorted(names), 8)}." if names else f"It has no {kind}.")
    return " ".join([*sentences, f"Give one of them, or {EQUAL!r} for equal weights."])


def includes_dividends(name: str, series: Collection[str] = ()) -> bool | None:
    """Return whether an index includes dividends, going by its name and those of the other `series`, or else None."""
    if _TOTAL_RETURN.search(name.upper()):
        return True
    return False if _PRICE.fullmatch(name.upper()) or total_return_series(name, series) else None


def total_return_series(name: str, series: Collection[str]) -> str | None:
    """Return the one of `series` that is a price index's version with dividends, or None."""
    versions = (other for other in sorted(series, reverse=True) if other != name)
    return next((other for other in versions if _TOTAL_RETURN.sub("", other.upper()) == name.upper()), None)


def is_rate(name: str) -> bool:
    """Return whether a series is a feed's rate of interest, growth or volatility, and so is no index."""
    return bool(_RATE.fullmatch(name.upper()))
