"""Evaluates a formula's text in pandas and numpy, from the published definitions.

It shares no code with the parser or the engine, and builds no tree: it applies each operator as it reads it.
"""

import operator
import re

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy import stats


def eleven_digits(x):
    """Round off what would otherwise decide the order of values that are equal on paper."""
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.round(fraction * 2**37) / 2**37, exponent)


def total(terms):
    """The sum over the last axis, which is zero if it is so on paper."""
    result = terms.sum(-1)
    return np.where(abs(result) < 1e-13 * abs(terms).sum(-1), 0, result)


def add(x, y):
    return np.where(abs(x + y) < 1e-13 * abs(x), 0, x + y)


def truth(test):
    return lambda x, y: np.where(np.isnan(x) | np.isnan(y), np.nan, test(eleven_digits(x), eleven_digits(y)))


def choose(condition, x, y):
    return np.where(np.isnan(condition), np.nan, np.where(condition != 0, x, y))


SIGNS = {  # each with how tightly it binds
    ":": (1, choose),
    "||": (2, truth(np.logical_or)),
    "&&": (3, truth(np.logical_and)),
    "<": (4, truth(np.less)),
    "<=": (4, truth(np.less_equal)),
    ">": (4, truth(np.greater)),
    ">=": (4, truth(np.greater_equal)),
    "==": (4, truth(np.equal)),
    "+": (5, add),
    "-": (5, lambda x, y: add(x, -y)),
    "*": (6, operator.mul),
    "/": (6, np.divide),
    "negate": (7, operator.neg),
    "^": (8, lambda x, y: np.power(x, y) + 0 * x + 0 * y),
}


def windows(x, d):
    """Days × stocks × d, the oldest first."""
    return sliding_window_view(np.vstack([np.full((int(d) - 1, x.shape[1]), np.nan), x]), int(d), axis=0)


def over(statistic):
    def apply(x, d):
        values = windows(x, d)
        return np.where(np.isnan(values).any(-1), np.nan, statistic(values))

    return apply


def by_order(statistic):
    return lambda x, d: over(statistic)(eleven_digits(x), d)


def delay(x, d):
    return pd.DataFrame(x).shift(int(d)).to_numpy()


def centred(values):
    return add(values, -values.mean(-1, keepdims=True))


def comoment(x, y):
    return total(centred(x) * centred(y))


def correlation(x, y, d, if_flat=0.0):
    x, y = windows(x, d), windows(y, d)
    spread = np.sqrt(comoment(x, x) * comoment(y, y))
    return np.where(spread == 0, if_flat, comoment(x, y) / spread)


def times(values):
    return np.arange(1.0, values.shape[-1] + 1)


def slope(y, x):
    return comoment(y, x) / comoment(x, x)


def residual(y, x):
    return centred(y)[..., -1] - slope(y, x) * centred(x)[..., -1]


def regbeta(y, x, d):
    if not isinstance(y, tuple):
        return slope(windows(y, d), windows(x, d))
    keep = windows(y[1], d)  # both went through FILTER
    y, x = (np.ma.array(windows(each[0], d), mask=keep != 1).anom(-1) for each in (y, x))
    return np.where(np.isnan(keep).any(-1), np.nan, ((x * y).sum(-1) / (x * x).sum(-1)).filled(np.nan))


def extreme(of_two, of_window):
    return lambda x, y: over(lambda w: of_window(w, -1))(x, y) if np.ndim(y) == 0 and y >= 2 else of_two(x, y)


def weighted(weights):
    return over(lambda w: total(w * weights(w)) / weights(w).sum())


def percentile_of_today(w):
    return ((w < w[..., -1:]).sum(-1) + ((w == w[..., -1:]).sum(-1) + 1) / 2) / w.shape[-1]


def across(x):
    return pd.DataFrame(x.T)


COMMON = {
    "abs": np.abs,
    "log": np.log,
    "sign": np.sign,
    "greater": np.maximum,
    "less": np.minimum,
    "power": SIGNS["^"][1],
    "if": choose,
    "and": SIGNS["&&"][1],
    "or": SIGNS["||"][1],
    "not": lambda x: truth(np.equal)(x, 0),
    **{name: truth(getattr(operator, name)) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    "delay ref": delay,
    "delta": lambda x, d: add(x, -delay(x, d)),
    "sum": over(total),
    "mean ma": over(lambda w: w.mean(-1)),
    "std stddev": over(lambda w: np.sqrt(comoment(w, w) / (w.shape[-1] - 1))),
    "var": over(lambda w: w.var(-1, ddof=1)),
    "prod product": over(lambda w: w.prod(-1)),
    "tsmax": over(lambda w: w.max(-1)),
    "tsmin": over(lambda w: w.min(-1)),
    "max": extreme(np.maximum, np.max),
    "min": extreme(np.minimum, np.min),
    "tsrank": by_order(percentile_of_today),
    "tsargmax argmax idxmax": by_order(lambda w: w.argmax(-1) + 1),
    "tsargmin argmin idxmin": by_order(lambda w: w.argmin(-1) + 1),
    "highday": by_order(lambda w: w.shape[-1] - 1 - w.argmax(-1)),
    "lowday": by_order(lambda w: w.shape[-1] - 1 - w.argmin(-1)),
    "decaylinear": weighted(times),
    "wma": weighted(lambda w: 0.9 ** times(w)[::-1]),
    "sma": lambda x, n, m: pd.DataFrame(x).ewm(alpha=m / n, adjust=False, ignore_na=True).mean().to_numpy(),
    "corr correlation": correlation,
    "cov covariance": lambda x, y, d: comoment(windows(x, d), windows(y, d)) / (int(d) - 1),
    "count": over(lambda w: (w != 0).sum(-1)),
    "sumif": lambda x, d, condition: windows(choose(condition, x, 0), d).sum(-1),
    "filter": lambda x, condition: (x, condition),
    "regbeta": regbeta,
    "regresi": lambda y, x, d: residual(windows(y, d), windows(x, d)),
    "signedpower": lambda x, y: np.sign(x) * abs(x) ** y,
    "rank": lambda x: across(eleven_digits(x)).rank(pct=True).to_numpy().T,
    "scale": lambda x, a=1: a * x / np.nansum(abs(x), axis=1, keepdims=True),
}
QLIB = {
    "rank": COMMON["tsrank"],
    "count": lambda x, d: pd.DataFrame(x).rolling(int(d), min_periods=1).count().to_numpy(),
    "med": over(lambda w: np.median(w, -1)),
    "mad": over(lambda w: abs(centred(w)).mean(-1)),
    "quantile": lambda x, d, level: np.quantile(windows(x, d), level, axis=-1),
    "skew": over(lambda w: stats.skew(w, -1, bias=False)),
    "kurt": over(lambda w: stats.kurtosis(w, -1, bias=False)),
    "slope": over(lambda w: slope(w, times(w))),
    "resi": over(lambda w: residual(w, times(w))),
    "rsquare": over(lambda w: slope(w, times(w)) * slope(times(w), w)),
    "wma": over(lambda w: (w * times(w) / times(w).sum()).mean(-1)),
    "ema": lambda x, n: pd.DataFrame(x).ewm(**{"alpha" if n < 1 else "span": n}).mean().to_numpy(),
    "corr": lambda x, y, d: correlation(x, y, d, np.nan),
}
SHORTHANDS = {  # as Guotai Junan's report defines them
    "ret": "CLOSE / DELAY(CLOSE, 1) - 1",
    "returns": "RET",
    "dtm": "OPEN <= DELAY(OPEN, 1) ? 0 : MAX(HIGH - OPEN, OPEN - DELAY(OPEN, 1))",
    "dbm": "OPEN >= DELAY(OPEN, 1) ? 0 : MAX(OPEN - LOW, OPEN - DELAY(OPEN, 1))",
    "tr": "MAX(HIGH, DELAY(CLOSE, 1)) - MIN(LOW, DELAY(CLOSE, 1))",
    "hd": "DELTA(HIGH, 1)",
    "ld": "-DELTA(LOW, 1)",
}


def evaluate(text, data, industries):
    """Return days × stocks of values. `data` has such an array for each name, in lower case without underscores."""

    def neutralize(x, group=None):
        return x - across(x).groupby(industries).transform("mean").to_numpy().T

    table = {**COMMON, **(QLIB if "$" in text else {}), "indneutralize": neutralize}
    functions = {name: function for names, function in table.items() for name in names.split()}
    tokens = re.findall(r"[a-z][a-z0-9.]*|[\d.]+(?:e-\d+)?|\|\||&&|[<>=]=|\S", re.sub("[$_]", "", text.lower()))
    values, waiting = [], []  # Dijkstra's shunting yard; a bracket waits as its function and the count of values

    def apply(function, count):
        result = function(*values[-count:])
        values[-count:] = [result if isinstance(result, tuple) else np.where(np.isfinite(result), result, np.nan)]

    def apply_waiting(binding):
        while waiting and waiting[-1] in SIGNS and SIGNS[waiting[-1]][0] >= binding:
            sign = waiting.pop()
            apply(SIGNS[sign][1], {":": 3, "negate": 1}.get(sign, 2))

    def leaf(name):
        if name in SHORTHANDS:
            return evaluate(SHORTHANDS[name], data, industries)
        if name.startswith("adv"):
            return windows(data["volume"], int(name[3:])).mean(-1)
        if name == "sequence":
            return np.ones_like(data["close"]).cumsum(axis=0)
        return 0 if name.startswith("indclass.") else data[name]

    with np.errstate(all="ignore"):
        for before, token, after in zip(["(", *tokens], tokens, [*tokens[1:], ""], strict=False):
            if token == "(":
                waiting.append((functions[before] if before[0].isalpha() else operator.pos, len(values)))
            elif token in ",):":
                apply_waiting(1)
                if token == ":":
                    waiting[-1] = ":"
                elif token == ")":
                    function, count = waiting.pop()
                    apply(function, len(values) - count)
            elif token == "-" and (before in SIGNS or before in "(,?"):
                waiting.append("negate")
            elif token in SIGNS or token == "?":
                apply_waiting(2 if token == "?" else SIGNS[token][0])
                waiting.append(token)
            elif after != "(":
                values.append(leaf(token) if token[0].isalpha() else np.float64(token))
        apply_waiting(1)
    (result,) = values
    return result
