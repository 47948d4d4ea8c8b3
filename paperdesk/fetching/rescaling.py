"""The handling of sources that rescale their past prices or adjustment factors between two fetches."""

from fractions import Fraction

import numpy as np
import pandas as pd

MIN_INFERRED_SPLIT = 1.2  # a smaller rescaling may be for a dividend
_ROUNDING = 0.005  # of a ratio between two prices that were each rounded to the tick
_MAX_DENOMINATOR = 10
_MIN_CHANGE = 1e-4
_MAX_DISAGREEMENT = 0.02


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
    """Return the ratio of a split, such as 3:2 or 1:10, that lies within `tolerance` of this one, or None."""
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
