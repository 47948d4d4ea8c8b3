"""The made-up files that the commands read, in two sizes."""

from datetime import date
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, MINUTE, day_number

from ..harness import random_walks

LAST = "2023-12-29"
INDUSTRIES = 10
CONFIG = """
state_dir = "state"
feeds.made_up = { plugin = "files", path = "daily" }
accounts.momentum = { agent = "momentum", feed = "made_up", market = "us", interval = "1d" }
accounts.factors = { agent = "factors", feed = "made_up", market = "us", interval = "1d", model = "models/factors" }
accounts.istg = { agent = "istg", feed = "made_up", market = "us", interval = "1d", model = "models/istg" }
"""
FORMULAS = (
    "Corr(close, Log(volume), {})",
    "Ref(close, {}) / close",
    "Std(returns, {})",
    "Rank(Max(high, {}) / close)",
    "Mean(volume, {}) / volume",
)


class Span(NamedTuple):
    """The extent of a dataset, which ends at `LAST`."""

    symbols: int
    first: str
    tested: str  # the first day that a model is not trained on


class Size(NamedTuple):
    daily: Span
    minutes: Span


SIZES = {
    "small": Size(Span(30, "2020-01-01", "2023-01-01"), Span(1, "2023-11-01", "2023-12-14")),
    "large": Size(Span(1_000, "2020-01-01", "2023-01-01"), Span(2, "2023-07-01", "2023-11-01")),
}


def write_inputs(size: Size) -> None:
    """Write the datasets, the files that a user would bring, and a desk's config into the current folder."""
    _write_dataset("minutes", MINUTE, size.minutes)
    bars = _write_dataset("daily", DAY, size.daily)
    symbols = bars.symbol.cat.categories
    industries = [f"industry {n % INDUSTRIES}" for n in range(len(symbols))]
    pd.DataFrame({"symbol": symbols, "industry": industries}).to_parquet("daily/securities.parquet")

    Path("downloads").mkdir()
    for symbol, rows in bars[bars.symbol.isin(symbols[::10])].groupby("symbol", observed=True):
        rows.drop(columns="symbol").to_csv(f"downloads/{symbol}.csv", index=False, float_format="%.2f")

    tested = bars.loc[bars.time >= size.daily.tested, ["time", "symbol"]]
    scores = tested.assign(score=np.random.default_rng(1).normal(size=len(tested)))
    scores.to_parquet("scores.parquet", index=False)
    is_best = scores.groupby("time").score.rank(pct=True) > 0.9
    tested.assign(weight=is_best * 9 / len(symbols)).to_csv("script.csv", index=False)

    Path("formulas.txt").write_text("\n".join(text.format(days) for text in FORMULAS for days in (5, 10, 20, 60)))
    Path("config.toml").write_text(CONFIG)


def _write_dataset(name: str, interval: int, span: Span) -> pd.DataFrame:
    first, last = (day_number(date.fromisoformat(day)) for day in (span.first, LAST))
    times = pd.to_datetime(calendar_of("us").labels(first, last, interval), unit="s")
    bars = random_walks(times, span.symbols, 0.015 if interval == DAY else 0.001)
    bars["volume"] = 1e6 + bars.index % 97 * 1e4
    Path(name).mkdir()
    bars.to_parquet(f"{name}/bars.parquet")
    return bars
