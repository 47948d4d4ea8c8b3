"""A study's tables as text."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from paperdesk.evaluation.backtest import format_metric

_GAIN, _SHARE, _RATIO, _COUNT = "{:+,.1%}", "{:.1%}", "{:.2f}", "{:,.0f}"
# A column that ends in _mean is shown with its _std.
_COLUMNS = {
    "total_return": ("Return", _GAIN),
    "total_return_mean": ("Seeds alone", _GAIN),
    "annual_return": ("A year", _GAIN),
    "without_costs": ("No costs", _GAIN),
    "held_total_return": ("Holding", _GAIN),
    "held_annual_return": ("Holding, a year", _GAIN),
    "sharpe": ("Sharpe", _RATIO),
    "sharpe_mean": ("Seeds' Sharpe", _RATIO),
    "max_drawdown": ("Drawdown", _SHARE),
    "turnover": ("Turnover", _COUNT),
    "fills": ("Fills", _COUNT),
    "seeds": ("Seeds", _COUNT),
    "folds": ("Folds", _COUNT),
    "edge": ("Edge a year", _GAIN),
    "p_value": ("p", "{:.3f}"),
    "p_without_costs": ("p, no costs", "{:.3f}"),
    "stock_return_mean": ("Return", _GAIN),
    "cut_off_return": ("Ended at -10%", _GAIN),
    "stocks": ("Stocks", _COUNT),
    "tried": ("Formulas", _COUNT),
    "validation_rank_ic": ("Validation", _SHARE),
    "rank_ic": ("Rank IC", _SHARE),
    "rank_ic_mean": ("Seeds' rank IC", _SHARE),
    "icir": ("ICIR", _RATIO),
    "icir_mean": ("Seeds' ICIR", _RATIO),
    "coverage": ("Scored", _SHARE),
    "excess": ("Excess", _GAIN),
    "long_short": ("Long-short", _GAIN),
    "liquidity": ("Like traded value", _RATIO),
    "signal_accuracy": ("Signal right", _SHARE),
    "majority": ("Commoner move", _SHARE),
    "value": ("Value", "{:,.3f}"),
    "excess_sharpe": ("Sharpe over 2%", _RATIO),
}


def as_text(frame: pd.DataFrame, columns: Sequence[str] | None = None) -> pd.DataFrame:
    shown = [key for key in columns or frame.columns if key in frame and not key.endswith("_std")]
    rows = [[_cell(row, key) for key in shown] for row in frame.to_dict("records")]
    return pd.DataFrame(rows, columns=[_COLUMNS[key][0] if key in _COLUMNS else key.capitalize() for key in shown])


def _cell(row: dict[str, Any], key: str) -> str:
    if pd.isna(row[key]):
        return ""
    if key not in _COLUMNS:
        return str(row[key])
    pattern = _COLUMNS[key][1]
    text = format_metric(row[key], pattern)
    if key.endswith("_mean"):
        return f"{text} ± {format_metric(row[key.removesuffix('mean') + 'std'], pattern).removeprefix('+')}"
    return text
