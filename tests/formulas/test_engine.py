import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import rankdata

from paperdesk.files.dataset import read_dataset
from paperdesk.formulas import engine
from paperdesk.formulas.language import OPERATORS, Formula
from paperdesk.formulas.parser import parse
from paperdesk.formulas.ranks import CorrelationTarget, ranks, z_scores
from paperdesk.market.view import Cursor, MarketView
from tests.plugins.factors.markets import by_pandas, computed, panel_from, stocks, wide

OPERANDS = parse("close - 20"), parse("Log(volume)")
NESTED = ["Corr(close, Log(volume), 20)", "Std(Delta(vwap, 3) / Ref(low, 1), 7)", "Med(1 / (high - open), 12) - 2"]


def each_operator(*windows):
    return dict.fromkeys(
        Formula(name, OPERANDS[: shape.operands], window * shape.windowed)
        for name, shape in OPERATORS.items()
        for window in windows
    )


def assert_like_pandas(bars, formulas, lenient):
    features = wide(bars)
    for formula, values in zip(formulas, computed(panel_from(bars), *formulas, lenient=lenient), strict=True):
        expected = by_pandas(formula, features, lenient).where(features["close"].notna())
        assert_allclose(values, expected, rtol=1e-6, atol=1e-6, err_msg=str(formula))


@pytest.mark.parametrize("lenient", [False, True])
def test_every_operator_agrees_with_pandas_across_gaps(lenient):
    bars = stocks(0, 130, 37, gaps=0.03)
    bars = bars[(bars["symbol"] != "600003.SH") | ~bars["time"].between("2015-03-01", "2015-04-10")]
    bars.loc[bars["symbol"] == "600005.SH", "volume"] = 1_000.0  # flat
    assert_like_pandas(bars, [*each_operator(1, 3, 4, 21), *map(parse, [*NESTED, "Mean(low, 200)"])], lenient)


def test_real_bars_agree_with_pandas(real_data):
    bars = read_dataset(real_data / "cn-2006-2020", "cn", [f"0000{n}.SZ" for n in ("07", "08")], None).bars
    bars = bars[["symbol", "time", "open", "high", "low", "close", "volume", "amount"]].astype({"symbol": str})
    bars = bars.astype(dict.fromkeys(bars.columns[2:], float))
    assert_like_pandas(bars, [*each_operator(30), *map(parse, NESTED)], lenient=True)


def test_a_huge_value_leaves_no_trace_and_overflow_is_missing():
    bars = stocks(1, 90, 5)
    spiked = bars.assign(volume=bars["volume"].mask(bars.index % 90 == 30, 1e60))
    texts = [
        f"{name}({'close, ' * (shape.operands - 1)}volume, 10)" for name, shape in OPERATORS.items() if shape.windowed
    ]
    calm, after = computed(panel_from(bars), *texts), computed(panel_from(spiked), *texts)
    assert (calm[:, 41:] == after[:, 41:]).all()
    assert after[texts.index("Std(volume, 10)"), 35] == pytest.approx(1e60 / 10**0.5)
    far, near, overflowing = computed(panel_from(bars), "Std(close + 1e9, 10)", "Std(close, 10)", "volume * 1e308")
    assert_allclose(far, near, rtol=1e-5)
    assert np.isnan(overflowing).all()


def test_each_day_sees_prices_as_they_were_adjusted_on_that_day():
    bars = stocks(2, 100, 20, gaps=0.02)
    generator = np.random.default_rng(0)
    actions = bars.sample(40, random_state=0).rename(columns={"time": "date"})[["symbol", "date"]]
    panel = panel_from(
        bars, actions=actions.assign(split=generator.choice([1, 2], 40), dividend=generator.random(40) / 9)
    )
    texts = "close - 5", "Mean(Log(close + 3), 10) * Ref(low, 4)"
    whole = computed(panel, *texts, lenient=True)
    for row in range(14, 100):
        view = MarketView(panel, 10, Cursor(row, {}))
        expected = view.close[-1] - 5, np.nanmean(np.log(view.close + 3), axis=0) * view.low[-5]
        assert_allclose(whole[:, row], np.where(view.close[-1] > 0, expected, np.nan), rtol=1e-12)
    assert_allclose(computed(panel[30:70], *texts, lenient=True)[:, 10:], whole[:, 40:70], rtol=1e-12)


def test_a_shared_part_is_computed_once_while_the_cache_has_room(monkeypatch):
    calls, apply, panel = [], engine.apply, panel_from(stocks(0, 40, 5))
    monkeypatch.setattr(engine, "apply", lambda name, *more: calls.append(name) or apply(name, *more))
    texts = ["Abs(Std(close, 5))", "Abs(Med(close, 5))", "Std(close, 5) + Med(close, 5)", "Std(close, 5)"]
    roomy = computed(panel, *texts)
    assert sorted(calls) == ["Abs", "Abs", "Add", "Med", "Std"]
    monkeypatch.setattr(engine, "_MAX_SHARED", 1)
    assert_allclose(computed(panel, *texts), roomy, rtol=0)
    assert calls.count("Std") > 2


def test_ranks_and_correlations_agree_with_scipy_and_pandas():
    generator = np.random.default_rng(0)
    x, y = generator.normal(size=(2, 60, 700))
    x[:20], y[10:30] = x[:20].round(1), y[10:30].round()
    for values, days in ((x, slice(0, 40)), (y, slice(25, 50))):
        values[days][generator.random(values[days].shape) < 0.1] = np.nan
    x[1] *= 1e100
    assert_allclose(z_scores(ranks(x)), z_scores(rankdata(x, axis=1, nan_policy="omit")), atol=1e-12)
    assert_allclose(ranks(x)[55], (x[55].argsort().argsort() - 349.5) / np.arange(700).std())
    assert_allclose(z_scores(x), (x - np.nanmean(x, axis=1)[:, None]) / np.nanstd(x, axis=1)[:, None], atol=1e-12)
    expected = [pd.DataFrame(x).corrwith(pd.DataFrame(y), axis=1, method=method) for method in ("pearson", "spearman")]
    assert_allclose(CorrelationTarget(y).correlations(x), expected, atol=1e-12)
    assert_allclose(CorrelationTarget(y).spearman(x), expected[1], atol=1e-12)
    undefined = np.array([np.full(700, 0.1), np.where(np.arange(700) < 4, x[59], np.nan)])
    assert np.isnan(CorrelationTarget(y[-2:]).correlations(undefined)).all()
