"""The formatting of a study's tables as text."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from paperdesk.metrics.performance import COMPACT_METRICS, Metric

_GAIN, _SHARE, _RATIO, _COUNT = "{:+,.1%}", "{:.1%}", "{:.2f}", "{:,.0f}"
# A column that ends in _mean is shown with its _std.
_COLUMNS = COMPACT_METRICS | {
    "total_return_mean": Metric("Seeds alone", _GAIN),
    "without_costs": Metric("No costs", _GAIN),
    "held_total_return": Metric("Holding", _GAIN),
    "held_annual_return": Metric("Holding, a year", _GAIN),
    "sharpe_mean": Metric("Seeds' Sharpe", _RATIO),
    "turnover": Metric("Turnover", _COUNT),
    "seeds": Metric("Seeds", _COUNT),
    "folds": Metric("Folds", _COUNT),
    "p_value": Metric("p", "{:.3f}"),
    "p_without_costs": Metric("p, no costs", "{:.3f}"),
    "stock_return_mean": Metric("Return", _GAIN),
    "cut_off_return": Metric("Ended at -10%", _GAIN),
    "stocks": Metric("Stocks", _COUNT),
    "tried": Metric("Formulas", _COUNT),
    "validation_rank_ic": Metric("Validation", _SHARE),
    "rank_ic_mean": Metric("Seeds' rank IC", _SHARE),
    "icir_mean": Metric("Seeds' ICIR", _RATIO),
    "excess": Metric("Excess", _GAIN),
    "long_short": Metric("Long-short", _GAIN),
    "liquidity": Metric("Like traded value", _RATIO),
    "signal_accuracy": Metric("Signal right", _SHARE),
    "majority": Metric("Commoner move", _SHARE),
    "value": Metric("Value", "{:,.3f}"),
    "excess_sharpe": Metric("Sharpe over 2%", _RATIO),
}


def as_text(frame: pd.DataFrame, columns: Sequence[str] | None = None) -> pd.DataFrame:
    """Return the table, or the given columns of it, with labels for headings and formatted text for values."""
    shown = [key for key in columns or frame.columns if key in frame and not key.endswith("_std")]
    rows = [[_cell(row, key) for key in shown] for row in frame.to_dict("records")]
    return pd.DataFrame(rows, columns=[_COLUMNS[key].label if key in _COLUMNS else key.capitalize() for key in shown])


def _cell(row: dict[str, Any], key: str) -> str:
    if pd.isna(row[key]):
        return ""
    if key not in _COLUMNS:
        return str(row[key])
    if key.endswith("_mean"):
        return _COLUMNS[key].format_spread(row[key], row[key.removesuffix("mean") + "std"])
    return _COLUMNS[key].format(row[key])
