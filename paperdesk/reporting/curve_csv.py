"""Writing a value for every bar as CSV. It uses Arrow, since pandas takes over a second for a million rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike
from pyarrow import csv as arrow_csv

from ..files.infer.values import compute
from ..market.times import DAY


def write_curve(path: Path, curve: pd.Series, interval: int) -> None:
    """Write a series by bar time in two columns, headed `time` and the series' name."""
    table = pa.table({"time": time_labels(curve.index, interval), curve.name: _number_texts(curve.to_numpy())})
    with path.open("wb") as file:
        arrow_csv.write_csv(table, file, arrow_csv.WriteOptions(quoting_style="none", quoting_header="none"))


def time_labels(times: ArrayLike, interval: int) -> pa.Array:
    """Return bar times as text: dates for daily bars, or else times in UTC, such as 2024-01-31T14:30:00Z."""
    if interval == DAY:
        return pa.array(np.asarray(times, "datetime64[D]")).cast(pa.string())
    spaced = pa.array(np.asarray(times, "datetime64[s]")).cast(pa.string())
    return compute("binary_join_element_wise", compute("replace_substring", spaced, " ", "T"), "Z", "")


def _number_texts(values: np.ndarray) -> pa.Array:
    """Return floats as Python writes them. Arrow would drop the point of a whole one, and use exponents sooner."""
    differs = ~((values != np.floor(values)) & (np.abs(values) >= 1e-4) & (np.abs(values) < 1e10))
    texts = pa.array(map(repr, values[differs].tolist()), pa.string())
    return compute("replace_with_mask", pa.array(values).cast(pa.string()), pa.array(differs), texts)
