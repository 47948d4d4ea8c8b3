"""Every operator in plain pandas and numpy, strict or lenient. Those of the paper are in `markets.by_pandas`."""

import operator
import warnings

import numpy as np
import pandas as pd
from scipy import stats

from paperdesk.formulas.language import PAPER_OPERATORS, Formula
from tests.plugins.factors.markets import by_pandas


def plainly(formula, features, industries, lenient, digits=12):
    """Return days × stocks of values. Operands that agree to so many decimal `digits` tie."""
    close = features["close"]
    if not formula.operands:
        return features[formula.head] if isinstance(formula.head, str) else pd.DataFrame(formula.head, *close.axes)
    operands = [plainly(operand, features, industries, lenient, digits) for operand in formula.operands]
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        if formula.head in PAPER_OPERATORS:
            named = dict(zip("xy", operands, strict=False))
            return by_pandas(formula._replace(operands=tuple(map(Formula, named))), named, lenient)
        if formula.window:
            result = _rolling(formula, operands[0], operands[-1], lenient, digits)
        elif OPERATORS_ACROSS.get(formula.head):
            result = OPERATORS_ACROSS[formula.head](operands[0].where(close.notna()).round(digits).T, industries).T
        else:
            result = _elementwise(formula.head, *(operand.round(digits) for operand in (operands * 3)[:3]))
    result = pd.DataFrame(np.asarray(result, float), *close.axes)
    return result.where(np.isfinite(result))


OPERATORS_ACROSS = {  # of stocks × days
    "Rank": lambda x, _: x.rank(pct=True),
    "Scale": lambda x, _: x / abs(x).sum(),
    "ZScore": lambda x, _: (x - x.mean()) / x.std(ddof=0).replace(0, 1),
    "Demean": lambda x, _: x - x.mean(),
    "IndNeutralize": lambda x, industries: x - x.groupby(industries).transform("mean"),
}


def _elementwise(name, x, y, z):
    if name == "If":
        return y.where(x != 0, z).where(x.notna())
    function = {
        "Sign": lambda x, _: np.sign(x),
        "Exp": lambda x, _: np.exp(x),
        "Power": np.power,
        "SignedPower": lambda x, y: np.sign(x) * abs(x) ** y,
        "And": np.logical_and,
        "Or": np.logical_or,
    }.get(name) or getattr(operator, name.lower())
    return np.where(x.notna() & y.notna(), function(x.to_numpy(), y.to_numpy()), np.nan)


def _rolling(formula, x, y, lenient, digits):
    name, d, parameter = formula.head, formula.window, formula.parameter
    if name == "SMA":
        average = np.full(x.shape, np.nan)
        for age in range(formula.own_lookback, -1, -1):
            new = x.shift(age).to_numpy()
            blend = (parameter * new + (d - parameter) * average) / d
            average = np.where(np.isnan(blend), np.fmax(new, average), blend)
        return average
    if name == "Known":
        return x.notna().rolling(d, min_periods=0).sum()
    x = x.where(y.notna())
    xs, ys = (np.stack([each.shift(age) for age in range(d)][::-1], axis=-1) for each in (x, y.where(x.notna())))
    places, count = np.arange(1.0, d + 1) + 0 * xs, np.isfinite(xs).sum(-1)
    least = d // 2 + 1 if lenient else d
    rolled = x.round(digits).rolling(d, min_periods=least)
    is_flat = rolled.max() == rolled.min()

    def centred(values):
        return np.where((np.nanmax(values, -1) == np.nanmin(values, -1))[..., None], 0 * values, values - mean(values))

    def mean(values):
        return np.nanmean(values, -1, keepdims=True)

    def slope(y, x):
        return np.nansum(centred(y) * centred(x), -1) / np.nansum(centred(x) ** 2, -1)

    def residual(y, x):
        return centred(y)[..., -1] - slope(y, x) * centred(x)[..., -1]

    def weighted(weights):
        return np.nansum(weights * xs, -1) / np.nansum(weights, -1)

    def shape(statistic, if_flat, needed):
        values = np.ma.filled(statistic(np.ma.masked_invalid(xs), -1, bias=False), np.nan)
        return np.where(count < needed, np.nan, np.where(is_flat, if_flat, values))

    result = {
        "Product": lambda: np.nanprod(xs, -1),
        "TsRank": lambda: rolled.rank(pct=True),
        "ArgMax": lambda: np.nan_to_num(xs.round(digits), nan=-np.inf).argmax(-1) + 1,
        "ArgMin": lambda: np.nan_to_num(xs.round(digits), nan=np.inf).argmin(-1) + 1,
        "DecayLinear": lambda: weighted(places),
        "DecayExp": lambda: weighted(parameter ** (d - places) + 0 * xs),
        "Quantile": lambda: rolled.quantile(parameter),
        "Skew": lambda: shape(stats.mstats.skew, 0, 3),
        "Kurt": lambda: shape(stats.mstats.kurtosis, -3, 4),
        "Slope": lambda: slope(xs, places),
        "Rsquare": lambda: slope(xs, places) * slope(places, xs),
        "Resi": lambda: residual(xs, places),
        "Beta": lambda: slope(xs, ys),
        "Residual": lambda: residual(xs, ys),
    }[name]()
    return np.where(count < least, np.nan, result)
