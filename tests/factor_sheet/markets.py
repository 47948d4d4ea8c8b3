"""Made-up markets whose opens and closes a test chooses, and sheets of factors whose values it chooses."""

import numpy as np
import pandas as pd

from paperdesk.factor_sheet.evaluator import Factor, FactorEvaluator
from paperdesk.files.dataset import Dataset
from paperdesk.market.build import build_panel
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY

FIRST_DAY = 16_440  # 2015-01-05


def symbols_of(count, market="cn"):
    return [f"{600_000 + n}.SH" if market == "cn" else f"S{n:03}" for n in range(count)]


def bars_of(closes, opens=None, market="cn", interval=DAY, **columns):
    """Long bars from bars × stocks of prices. A stock has no bar where its close is NaN."""
    count, stocks = closes.shape
    times = calendar_of(market).labels(FIRST_DAY, FIRST_DAY + 2 * count, interval)[:count].astype("datetime64[s]")
    opens = closes if opens is None else opens
    prices = {"open": opens, "high": np.fmax(opens, closes) + 0.01, "low": np.fmin(opens, closes) - 0.01}
    volumes = np.random.default_rng(0).integers(50_000, 90_000, closes.shape) * 100.0
    table = {name: values.round(2) for name, values in {**prices, "close": closes}.items()} | {"volume": volumes}
    bars = pd.DataFrame({name: np.broadcast_to(each, closes.shape).ravel() for name, each in (table | columns).items()})
    return bars.assign(symbol=np.tile(symbols_of(stocks, market), count), time=times.repeat(stocks)).dropna(
        subset="close"
    )


def walks(generator, count, stocks, drifts=0.0):
    """Opens and closes, in whole ticks, of random walks with overnight gaps."""
    nights, days = generator.normal(size=(2, count, stocks))
    closes = generator.uniform(20, 40, stocks) * np.exp((0.004 * nights + 0.012 * days + drifts).cumsum(axis=0))
    return (closes / np.exp(0.012 * days + drifts)).round(2), closes.round(2)


def panel_of(bars, market="cn", fields=(), **tables):
    return build_panel(Dataset(bars, **tables), market, fields=fields)


def scored(panel, *values, **options):
    """The Scores of factors that are given as bars × stocks."""
    evaluator = FactorEvaluator(panel, range(len(panel)), **options)
    factors = [Factor(str(number), str(number)) for number in range(len(values))]
    return evaluator.score(factors, lambda block: (each[block.rows] for each in values))


def figures_of(panel, values, **options):
    return scored(panel, values, **options).factors[0].figures()


def mean_rank_ic(x, y, fewest=5):
    x, y = pd.DataFrame(np.where(np.isnan(y), np.nan, x)), pd.DataFrame(np.where(np.isnan(x), np.nan, y))
    x, y = (each.rank(axis=1)[x.count(axis=1) >= fewest] for each in (x, y))
    return x.corrwith(y, axis=1).mean()
