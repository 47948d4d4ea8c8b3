"""Widening float32 to the float64 of its shortest decimal, so that 10.05 stays 10.05."""

import numpy as np

from ...compiling import cached_njit

# Every power of ten up to 1e22 is exact in float64, so one division or product rounds correctly.
POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])
# For each float32 exponent, the most decimal places whose step is still wider than the gap between
# floats. At most one such decimal reads back as a given float, and it covers all the shorter ones.
COARSE_PLACES = np.ceil((150 - np.arange(256)) * np.log10(2)).astype(np.int64) - 1


def shortest_decimals(values: np.ndarray) -> np.ndarray:
    """Widen float32 values to the float64 of their shortest decimals: a fast `float(str(x))` for each x."""
    narrow = np.require(values, np.float32, "C").view()
    narrow.flags.writeable = False  # Arrow's arrays are read-only; one signature means one compilation.
    wide = np.empty(len(narrow))
    _widen(narrow, narrow.view(np.uint32), wide)
    extreme = np.flatnonzero(np.isnan(wide) & ~np.isnan(narrow))
    wide[extreme] = narrow[extreme].astype(str).astype(np.float64)
    return wide


@cached_njit(nogil=True, error_model="numpy")
def _widen(narrow: np.ndarray, bits: np.ndarray, wide: np.ndarray) -> None:
    """Fill `wide` with each float32's shortest decimal, or with NaN where arithmetic cannot find it exactly."""
    for row in range(len(narrow)):
        value = float(narrow[row])
        coarse = COARSE_PLACES[(bits[row] >> 23) & 0xFF]
        wide[row] = value if value == 0 else np.nan
        if not -15 <= coarse <= 20:
            continue
        for places in range(coarse, coarse + 2):
            scale = POWERS_OF_TEN[abs(places)]
            decimal = np.rint(value * scale) / scale if places >= 0 else np.rint(value / scale) * scale
            if np.float32(decimal) == narrow[row]:
                wide[row] = decimal
                break
