"""Made-up stock markets, and the operators in plain pandas."""

import numpy as np
import pandas as pd

from paperdesk.files.dataset import Dataset
from paperdesk.formulas.engine import Engine
from paperdesk.formulas.parser import parse
from paperdesk.market.build import build_panel
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY

PLANTED = "Std(Log(volume), 20)"
FIRST_DAY = 16_440  # 2015-01-05


def stocks(seed, days, count, strength=0.0, gaps=0.0, market="cn"):
    """Long bars. With `strength`, each day's return leans toward the day before's value of PLANTED."""
    generator, calendar = np.random.default_rng(seed), calendar_of(market)
    times = calendar.labels(FIRST_DAY, calendar.sessions_later(FIRST_DAY, days - 1), DAY).astype("datetime64[s]")
    moves, opening, above, below, busy = generator.normal(size=(5, days, count))
    spells = (generator.random((days, count)) < 1 / 60).cumsum(axis=0)
    unrest = np.take_along_axis(generator.uniform(0.1, 1, (days, count)), spells, axis=0)
    volume = np.exp(15 + unrest * busy).round()
    signal = pd.DataFrame(np.log(volume)).rolling(20).std().shift()
    lean = signal.sub(signal.mean(axis=1), axis=0).div(signal.std(axis=1), axis=0).fillna(0).to_numpy()
    close = generator.uniform(5, 40, count) * np.exp(0.015 * (moves + strength * lean).cumsum(axis=0))
    open_ = np.vstack([close[:1], close[:-1]]) * (1 + 0.002 * opening)
    high, low = np.maximum(open_, close) * (1 + 0.004 * abs(above)), np.minimum(open_, close) * (1 - 0.004 * abs(below))
    columns = {
        "open": open_,
        "high": high,
        "low": low,
        "close": close,
        "volume": volume,
        "amount": volume * (high + low) / 2,
    }
    bars = pd.DataFrame({name: values.round(2).ravel() for name, values in columns.items()})
    symbols = [f"{600_000 + n}.SH" if market == "cn" else f"S{n:03}" for n in range(count)]
    bars = bars.assign(symbol=np.tile(symbols, days), time=times.repeat(count))
    return bars[generator.random(len(bars)) >= gaps].sort_values(["symbol", "time"], ignore_index=True)


def panel_from(bars, market="cn", **tables):
    return build_panel(Dataset(bars, **tables), market)


def computed(panel, *texts, lenient=False):
    formulas = [parse(str(text)) for text in texts]
    engine = Engine(panel, range(len(panel)), panel.bars["close"] > 0, max(formula.lookback for formula in formulas))
    return engine.values(formulas, lenient)


def wide(bars):
    bars = bars.assign(vwap=bars["amount"] / bars["volume"])
    names = ("open", "high", "low", "close", "volume", "vwap")
    return {name: bars.pivot(index="time", columns="symbol", values=name) for name in names}


def by_pandas(formula, features, lenient=False):
    if not formula.operands:
        return features[formula.head] if isinstance(formula.head, str) else formula.head
    x, y = (by_pandas(operand, features, lenient) for operand in (formula.operands[0], formula.operands[-1]))
    d = formula.window

    def rolled(values):
        return values.rolling(d, min_periods=d // 2 + 1 if lenient else d)

    def weighted(terms, weights):
        """The mean of `terms(lagged x)`, by weights that begin with the oldest."""
        lagged = [x.shift(d - 1 - place) for place in range(d)]
        total = sum(weight * terms(each).fillna(0) for weight, each in zip(weights, lagged, strict=True))
        share = sum(weight * each.notna() for weight, each in zip(weights, lagged, strict=True))
        return (total / share).where(rolled(x).mean().notna())

    def correlation():
        pair = x + 0 * y, y + 0 * x
        flat = [rolled(each).max() == rolled(each).min() for each in pair]
        return rolled(x).corr(y).mask(flat[0] | flat[1], 0)

    with np.errstate(all="ignore"):
        result = {
            "Abs": lambda: abs(x),
            "Log": lambda: np.log(x),
            "Add": lambda: x + y,
            "Sub": lambda: x - y,
            "Mul": lambda: x * y,
            "Div": lambda: x / y,
            "Greater": lambda: np.maximum(x, y),
            "Less": lambda: np.minimum(x, y),
            "Ref": lambda: x.shift(d),
            "Delta": lambda: x.diff(d),
            "Med": lambda: rolled(x).quantile(0.5, interpolation="lower"),
            "Mad": lambda: weighted(lambda each: abs(each - rolled(x).mean()), np.ones(d)),
            "WMA": lambda: weighted(lambda each: each, np.arange(d)),
            "EMA": lambda: weighted(lambda each: each, ((d - 1) / (d + 1)) ** np.arange(d)[::-1]),
            "Cov": lambda: rolled(x).cov(y),
            "Corr": correlation,
        }.get(formula.head, lambda: getattr(rolled(x), formula.head.lower())())()
    return result.where(np.isfinite(result))
