"""A made-up dataset with the size and the columns of the whole A-share market from 2006 to 2020."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from paperdesk.plugins.istg.features import SERIES

from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY

from .harness import random_walks

_STOCKS, _STOCKS_AT_ONCE, _INDUSTRIES = 4_000, 250, 100
_FIRST, _LAST = np.array(["2006-01-04", "2020-07-31"], "M8[D]").astype(int).tolist()
_LISTED_AT_START = 0.3  # of the stocks; the others list at an even pace


def write_whole_market(folder: Path) -> Path:
    folder.mkdir()
    days = pd.DatetimeIndex(calendar_of("cn").labels(_FIRST, _LAST, DAY).astype("M8[s]"))
    generator = np.random.default_rng(0)
    listed = days[(generator.uniform(1 - 1 / (1 - _LISTED_AT_START), 1, _STOCKS).clip(0) * len(days)).astype(int)]
    securities = pd.DataFrame({"symbol": [f"{600_000 + n}.SH" for n in range(_STOCKS)], "listed": listed})
    securities["industry"] = [f"industry {n}" for n in generator.integers(_INDUSTRIES, size=_STOCKS)]
    securities.to_parquet(folder / "securities.parquet")

    firsts = range(0, _STOCKS, _STOCKS_AT_ONCE)
    tables = (_bars(days, securities.iloc[first : first + _STOCKS_AT_ONCE], seed=first) for first in firsts)
    pq.write_table(pa.concat_tables(tables), folder / "bars.parquet")

    walks = 10 * np.exp(generator.normal(0, 0.01, (len(SERIES), len(days))).cumsum(axis=1))
    series = pd.MultiIndex.from_product([SERIES, days], names=["series", "date"]).to_frame(index=False)
    series.assign(value=walks.ravel(), known_at=series["date"]).to_parquet(folder / "series.parquet")
    return folder


def _bars(days: pd.DatetimeIndex, securities: pd.DataFrame, seed: int) -> pa.Table:
    """Return the bars of some stocks from their listing on, with a dividend each year that shows in `pre_close`."""
    generator = np.random.default_rng(seed)
    bars = random_walks(days, len(securities), 0.02, seed).rename(columns={"time": "date"})
    stocks, rows = np.divmod(np.arange(len(bars)), len(days))
    prices = ["open", "high", "low", "close"]
    bars[prices] = bars[prices].mul(0.2 * 0.99 ** (rows // 250), axis=0).round(2)
    volume = generator.lognormal(15, 0.5, len(bars)).round(-2)
    shares = generator.lognormal(20, 1, len(securities)).round()[stocks]
    bars = bars.assign(
        symbol=securities["symbol"].array.take(stocks),
        pre_close=(bars["close"].shift() * np.where(rows % 250, 1, 0.99)).round(2).where(rows > 0),
        volume=volume,
        amount=(volume * (bars["high"] + bars["low"]) / 2).round(),
        is_st=False,
        float_shares=shares / 2,
        total_shares=shares,
    )
    return pa.Table.from_pandas(bars[bars["date"] >= securities["listed"].to_numpy()[stocks]], preserve_index=False)
