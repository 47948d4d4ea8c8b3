"""Formulas of each dialect, from text to values, against an oracle that shares no code with the product."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from paperdesk import InputError
from paperdesk.files.dataset import Dataset
from paperdesk.formulas.engine import Engine
from paperdesk.formulas.parser import parse
from paperdesk.market.build import build_panel
from tests.formulas.oracle import evaluate
from tests.plugins.factors.markets import stocks

DAYS, STOCKS = 300, 23
SERIES = {"banchmarkindexclose": "INDEX", "banchmarkindexopen": "INDEX_open"}


@cache
def market(count=STOCKS):
    """A made-up panel, and its data and industries as the oracle reads them. No two prices are equal."""
    bars, generator = stocks(7, DAYS, count), np.random.default_rng(7)
    noise = generator.random((5, len(bars)))
    bars[["open", "close"]] *= 1 + 1e-3 * noise[:2].T
    bars["high"] *= 1.001 + 1e-3 * noise[2]
    bars["low"] *= 0.999 - 1e-3 * noise[3]
    bars["amount"] = bars["volume"] * (bars["low"] + (bars["high"] - bars["low"]) * noise[4])
    bars["cap"] = bars["close"] * 1e8
    wide = {name: bars.pivot(index="time", columns="symbol", values=name) for name in bars.select_dtypes(float)}
    wide["vwap"] = wide["amount"] / wide["volume"]
    indices = pd.DataFrame({"INDEX": wide["close"].mean(axis=1), "INDEX_open": wide["open"].mean(axis=1)})
    series = indices.rename_axis("date").reset_index().melt("date", var_name="series")
    industries = np.arange(count) % 3
    securities = pd.DataFrame({"symbol": wide["close"].columns, "industry": industries.astype(str)})
    dataset = Dataset(
        bars.rename(columns={"cap": "market_cap"}), series=series.assign(known_at=series["date"]), securities=securities
    )
    data = {name: values.to_numpy() for name, values in wide.items()}
    data |= {name: indices[[column] * count].to_numpy() for name, column in SERIES.items()}
    return build_panel(dataset, "cn", list(SERIES.values()), fields=["market_cap"]), data, industries


def read(text):
    return parse(text, series=list(SERIES.values()), benchmark="INDEX")


def computed(formulas, count=STOCKS):
    panel = market(count)[0]
    lookback = max(formula.lookback for formula in formulas)
    return Engine(panel, range(DAYS), np.ones((DAYS, count), bool), lookback).values(formulas)


def assert_agrees(text, values, first_row=0, share=1.0):
    """Check that the same cells are missing, and that this share of the others are equal."""
    values, expected = values[first_row:], evaluate(text, *market()[1:])[first_row:]
    known = np.isfinite(expected)
    assert known[-1].any() and (np.isfinite(values) == known).all(), text
    close = np.isclose(values, expected, rtol=1e-6, atol=1e-7 * np.nanmedian(abs(expected)))
    assert close[known].mean() >= share, text


def test_formulas_of_each_dialect_agree_with_the_oracle():
    rolling = "Ref Max Min Sum Mean Std Var Skew Kurt Med Mad Slope Rsquare Resi Rank Count WMA Delta IdxMax IdxMin"
    texts = [
        *(f"{name}($close / Ref($open, 2), 6)" for name in rolling.split()),
        *(f"{name}(Sign($close - $open), Sign(Delta($low, 1)))" for name in ["Gt", "Ge", "Lt", "Le", "Eq", "Ne"]),
        "If(And($close > $open, Not(Or($low < 10, $high > 30))), Greater($open, 20), Less(Power($low, 0.5), 4))",
        "Quantile($volume, 9, 0.8) / ($volume + 1e-12) + Cov($close, Log($volume + 1), 5)",
        "Corr($close > $open, Abs($vwap), 3)",
        "scale(indneutralize(-ts_rank(returns * cap, 7.8), IndClass.sector), 3) + rank(volume / adv12)^2",
        "ts_argmin(low, 4.2) < 2 || max(high, 3.5) == high ? signedpower(returns, .5) : product(vwap / open, 3)",
        "decay_linear(covariance(close, volume, 5), 4) / stddev(amount, 9) - min(open, close)",
        "WMA(TR, 7) + SUM(DTM - DBM, 3) + MAX(HD, 0) * MIN(LD, 4) + HIGHDAY(HIGH, 9) - LOWDAY(LOW, 5)",
        "SUMIF(AMOUNT, 8, RET < 0) / COUNT(CLOSE < BANCHMARKINDEXCLOSE && OPEN > BANCHMARKINDEXOPEN - 5, 6)",
        "REGBETA(LOW, SEQUENCE, 8) + REGRESI(HIGH, SEQUENCE, 5) + REGBETA(LOW, VWAP, 7) * REGRESI(LOW, OPEN, 6)",
        "REGBETA(FILTER(RET, CLOSE > OPEN), FILTER(HIGH / LOW, CLOSE > OPEN), 30)",
    ]
    for text, values in zip(texts, computed([*map(read, texts)]), strict=True):
        assert_agrees(text, values)


@pytest.mark.parametrize("text", ["EMA($close, 9)", "EMA($close, 0.3)", "SMA(CLOSE, 13, 2)", "SMA(RET, 5, 1)"])
def test_recursive_averages_agree_once_their_start_is_forgotten(text):
    formula = read(text)
    assert_agrees(text, computed([formula])[0], formula.lookback)


@pytest.mark.parametrize(("file", "refused"), [("alpha101.txt", []), ("alpha191.txt", [30, 143, 146])])
def test_the_published_sets_agree_with_the_oracle(real_data, file, refused):
    texts = (real_data / "formulas" / file).read_text().splitlines()
    for number in reversed(refused):
        with pytest.raises(InputError):
            read(texts.pop(number - 1))
    formulas = [*map(read, texts)]
    for text, formula, values in zip(texts, formulas, computed(formulas), strict=True):
        assert read(str(formula)) == formula
        assert_agrees(text, values, share=0.99)  # rounding still breaks a few ties among correlations of ranks
