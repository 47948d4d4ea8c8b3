from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import rankdata

from paperdesk import InputError
from paperdesk.files.dataset import read_dataset
from paperdesk.formulas import engine, interpreter, simd_layout
from paperdesk.formulas.engine import Engine
from paperdesk.formulas.features import features_of, require_features
from paperdesk.formulas.language import OPERATORS, Formula
from paperdesk.formulas.parser import parse
from paperdesk.formulas.program import ByRow
from paperdesk.formulas.ranks import CorrelationTarget, ranks, z_scores
from paperdesk.market.bars import blank_bars, clock_of
from paperdesk.market.build import build_panel
from paperdesk.market.panel import Panel, Security
from paperdesk.market.view import Cursor, MarketView
from paperdesk.threads import in_threads
from tests.formulas.plain import plainly
from tests.plugins.factors.markets import computed, panel_from, stocks, wide

OPERANDS = parse("close - 20"), parse("Log(volume)"), parse("Ref(open, 1)")
PARAMETERS = {"Quantile": 0.3, "DecayExp": 0.9, "SMA": 1.0}
NESTED = ["Corr(close, Log(volume), 20)", "Std(Delta(vwap, 3) / Ref(low, 1), 7)", "Med(1 / (high - open), 12) - 2"]


def applied(name, operands, window):
    shape = OPERATORS[name]
    return Formula(name, operands[: shape.operands], window * shape.windowed, PARAMETERS.get(name, 0.0))


def each_operator(*windows, operands=OPERANDS):
    return list(dict.fromkeys(applied(name, operands, window) for name in OPERATORS for window in windows))


def values_of(panel, formulas, lenient=False):
    lookback = max(formula.lookback for formula in formulas)
    return Engine(panel, range(len(panel)), panel.bars["close"] > 0, lookback).values(formulas, lenient)


def in_industries(panel, industries):
    securities = (replace(each, industry=name) for each, name in zip(panel.securities, industries, strict=True))
    return replace(panel, securities=tuple(securities))


def assert_plain(bars, formulas, lenient):
    features, panel = wide(bars), panel_from(bars)
    industries = np.array(["ABC"[column % 3] for column in range(len(panel.symbols))])
    for formula, values in zip(formulas, values_of(in_industries(panel, industries), formulas, lenient), strict=True):
        expected = plainly(formula, features, industries, lenient).where(features["close"].notna())
        assert_allclose(values, expected, rtol=1e-6, atol=1e-6, err_msg=str(formula))


@pytest.mark.parametrize("lenient", [False, True])
def test_every_operator_agrees_with_pandas_across_gaps(lenient):
    bars = stocks(0, 90, 19, gaps=0.03)
    bars = bars[(bars["symbol"] != "600003.SH") | ~bars["time"].between("2015-03-01", "2015-04-10")]
    bars.loc[bars["symbol"] == "600005.SH", "volume"] = 1_000.0  # flat
    signs = *map(parse, ["Sign(Delta(volume, 1))", "Sign(close - open)"]), Formula(-3.0)
    powers = [Formula("Power", (OPERANDS[0], Formula(exponent))) for exponent in (0.0, 0.5, 1.0, 2.0, 3.0, 4.0, -1.0)]
    staged = ["Corr(Rank(Delta(close, 2)), ZScore(volume), 6)", "Rank(Rank(Mean(Rank(low), 3)) - Ref(Scale(open), 2))"]
    formulas = [*each_operator(1, 3, 4, 21), *each_operator(6, operands=signs), *powers]
    assert_plain(bars, [*formulas, *map(parse, [*NESTED, *staged, "Mean(low, 200)"])], lenient)


def test_real_bars_agree_with_pandas(real_data):
    bars = read_dataset(real_data / "cn-2006-2020", "cn", [f"0000{n}.SZ" for n in ("07", "08")], None).bars
    bars = bars[["symbol", "time", "open", "high", "low", "close", "volume", "amount"]].astype({"symbol": str})
    bars = bars.astype(dict.fromkeys(bars.columns[2:], float))
    assert_plain(bars[bars["time"] < "2009"], [*each_operator(30), *map(parse, NESTED)], lenient=True)


def test_logarithms_are_precise_at_every_size():
    generator, panel = np.random.default_rng(0), panel_from(stocks(0, 100, 40))
    x = np.concatenate([10 ** generator.uniform(-323, 308, (50, 40)), generator.uniform(0.4, 2.1, (50, 40))])
    x[0, :4] = 1, 0, -1, np.inf
    (logs,) = values_of(replace(panel, fields={"x": x}), [Formula("Log", (Formula("x"),))])
    assert_array_equal(logs[0, :4], [0, np.nan, np.nan, np.nan])
    assert_allclose(logs[1:], np.log(x[1:]), rtol=7e-16)


def test_a_huge_value_leaves_no_trace_and_overflow_is_missing():
    bars = stocks(1, 90, 5)
    spiked = bars.assign(volume=bars["volume"].mask(bars.index % 90 == 30, 1e60))
    formulas = each_operator(10, operands=(Formula("volume"), Formula("close"), Formula("open")))
    formulas = [formula for formula in formulas if formula.window and formula.head != "SMA"]
    calm, after = values_of(panel_from(bars), formulas), values_of(panel_from(spiked), formulas)
    assert (calm[:, 41:] == after[:, 41:]).all()
    assert after[formulas.index(parse("Std(volume, 10)")), 35] == pytest.approx(1e60 / 10**0.5)
    far, near = computed(panel_from(bars), "Std(close + 1e9, 10)", "Std(close, 10)")
    assert_allclose(far, near, rtol=1e-5)
    squared = [f"{name}(volume * 1e200, 5)" for name in ("Var", "Skew", "Kurt", "Rsquare", "Product")]
    overflowing = ["volume * 1e308", "Exp(volume)", "Corr(volume * 1e200, close, 5)", *squared]
    assert np.isnan(computed(panel_from(bars), *overflowing)).all()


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


def test_volume_is_adjusted_against_prices_and_returns_span_actions_and_gaps():
    bars = stocks(0, 5, 1).assign(volume=100.0)
    bars = bars.assign(**dict.fromkeys(["open", "high", "low", "close"], (20, 21, 10.5, 10.5, 10)))
    bars = bars.assign(amount=bars["close"] * 100)
    actions = pd.DataFrame({"symbol": "600000.SH", "date": bars["time"][[2, 3]], "split": [2, 1], "dividend": [0, 1.0]})
    panel = panel_from(pd.concat([bars.drop(3), bars.assign(symbol="600001.SH")]), actions=actions)
    panel = replace(panel, fields={"total_shares": np.full((5, 2), 7.0)})
    texts = "Ref(volume, 1)", "Ref(raw_volume, 1)", "returns", "cap", "Ref(vwap * volume - amount, 2)"
    volume, raw, returns, cap, gap = computed(panel, *texts)[..., 0]
    assert (volume[2], raw[2], cap[2], gap[2], gap[4]) == (200, 100, 73.5, 0, 0)
    assert_allclose(returns, [np.nan, 0.05, 0, np.nan, 10 / 9.5 - 1], rtol=1e-12)


def test_traded_value_is_the_amount_across_a_real_split(real_data):
    panel = build_panel(read_dataset(real_data / "cn-2006-2020", "cn", ["002589.SZ"], None), "cn")
    row = [panel.label(row) for row in range(len(panel))].index("2017-05-15")
    value, amount = computed(panel, "Mean(vwap * volume, 20)", "Mean(amount, 20)")[:, row, 0]
    assert value == pytest.approx(amount, rel=1e-12)
    assert value == pytest.approx(125.5e6, abs=0.05e6)


def eventful_panel(seed, days=330, count=45):
    """Stocks with gaps, actions, late listings, changing membership, a series, and some without an industry."""
    generator, bars = np.random.default_rng(seed), stocks(seed, days, count, gaps=0.02)
    listed = {symbol: generator.choice(bars["time"]) for symbol in bars["symbol"].unique()[1::5]}
    bars = bars[~(bars["time"] < bars["symbol"].map(listed))]
    actions = bars.sample(2 * count, random_state=seed).rename(columns={"time": "date"})[["symbol", "date"]]
    actions = actions.assign(
        split=generator.choice([1, 1.3], len(actions)), dividend=generator.random(len(actions)) / 9
    )
    panel = in_industries(panel_from(bars, actions=actions), generator.choice(np.array(["A", "B", "C", None]), count))
    panel.bars["member"] &= generator.random((days // 30, count)).repeat(30, axis=0) < 0.9
    return replace(panel, series={"index": generator.random(days)})


def random_formula(generator, depth):
    if not depth:
        leaves = ["close", "open", "volume", "vwap", "amount", "returns", "index", 2.0]
        return Formula(leaves[generator.integers(len(leaves))])
    operands = tuple(random_formula(generator, generator.integers(depth) if n else depth - 1) for n in range(3))
    name = str(generator.choice(list(OPERATORS)))
    return applied(name, operands, 2 if name == "SMA" else int(generator.integers(1, 20)))


@pytest.mark.parametrize("lenient", [False, True])
def test_a_value_has_the_same_bits_however_it_is_asked_for(lenient, monkeypatch):
    generator, panel = np.random.default_rng(int(lenient)), eventful_panel(int(lenient))
    formulas = [*each_operator(3), *(random_formula(generator, 3) for _ in range(150))]
    whole, lookback = values_of(panel, formulas, lenient), max(formula.lookback for formula in formulas)
    assert np.isfinite(whole).mean() > 0.5

    def assert_same(values, expected, some):
        differs = (np.nan_to_num(values, nan=7.7).view(int) != np.nan_to_num(expected, nan=7.7).view(int)).any((1, 2))
        assert [str(formula) for formula, bad in zip(some, differs, strict=True) if bad] == []

    for row in generator.integers(lookback, len(panel), 5):  # as the daemon asks
        for some in (formulas, *([formula] for formula in formulas[row % 9 :: 9])):
            reach = max(formula.lookback for formula in some)
            window = panel[row - reach : row + 1].listed()
            values = Engine(window, [reach], window.bars["close"][-1:] > 0, reach).values(some, lenient)
            columns = [panel.column(symbol) for symbol in window.symbols]
            assert_same(values, whole[list(map(formulas.index, some)), row : row + 1][..., columns], some)

    monkeypatch.setattr(simd_layout, "_TILE_BARS", 50)
    monkeypatch.setattr(simd_layout, "_TILE_SYMBOLS", 32)
    monkeypatch.setattr(engine, "_MIN_BLOCK_CELLS", 3_000)
    monkeypatch.setattr(engine, "_MAX_STAGED_CELLS", 20_000)
    monkeypatch.setattr("paperdesk.formulas.features._MAX_COPIED_CELLS", 0)
    monkeypatch.setattr("paperdesk.threads.thread_count", lambda: 2)
    for rows in (np.arange(3, 330, 5), np.arange(40, 300), np.array([0, 1, 9, 200, 202, 329])):
        wanted = (panel.bars["close"][rows] > 0) & (generator.random((len(rows), len(panel.symbols))) < 0.8)
        wanted[:, 7] = False
        computer, streamed = Engine(panel, rows, wanted, lookback + 11), np.full((len(formulas), *wanted.shape), np.inf)

        def keep(some, days, values, out=streamed):
            out[some, days] = values

        computer.stream(formulas[::-1], keep, lenient)
        expected = np.where(wanted, whole[:, rows], np.nan)
        assert_same(streamed[::-1], expected, formulas)
        halves = in_threads(partial(computer.values, lenient=lenient), [formulas[::2], formulas[1::2]])
        assert_same(
            np.concatenate(halves), np.concatenate([expected[::2], expected[1::2]]), formulas[::2] + formulas[1::2]
        )


def test_cross_sections_cover_the_members_of_each_bar_and_keep_their_past():
    panel = eventful_panel(2, days=90)
    close, member = panel.bars["close"], panel.bars["member"]
    prices = pd.DataFrame(np.where(member, close, np.nan))
    own = np.array([security.industry for security in panel.securities])
    rank, scaled, neutral = values_of(
        panel, list(map(parse, ["Rank(close)", "Ref(Scale(close), 5)", "IndNeutralize(close)"]))
    )
    assert_allclose(rank, prices.rank(axis=1, pct=True), rtol=1e-15)
    assert_allclose(scaled, prices.div(prices.sum(axis=1), axis=0).shift(5).where(close > 0), rtol=1e-12)
    means = prices.T.groupby(own).mean().T
    for row, column in np.argwhere(prices.notna().to_numpy())[::7]:
        lenders = np.roll(np.arange(len(own)), -column - 1)[::-1]
        industry = next(own[other] for other in lenders if own[other] and prices.iloc[row, other] > 0)
        assert neutral[row, column] == pytest.approx(close[row, column] - means[industry][row])


def test_values_that_are_equal_on_paper_tie():
    generator, bars = np.random.default_rng(0), stocks(0, 60, 30)
    cents = generator.integers(500, 9_000, 30) + generator.integers(-1, 2, (60, 30)).cumsum(axis=0)
    quoted = cents * np.where(np.arange(60) < 30, 1.1, 1)[:, None] / 100
    bars = bars.assign(**dict.fromkeys(["open", "high", "low", "close"], quoted.T.ravel()))
    actions = bars[bars.index % 60 == 30].rename(columns={"time": "date"})[["symbol", "date"]].assign(split=1.1)
    texts = ["Sign(Delta(close, 1))", "Eq(close, Mean(close, 3))", "Le(Delta(close, 1), 0.01)", "Sign(Std(close, 3))"]
    texts += ["TsRank(Delta(close, 1), 6)", "ArgMax(close, 9)", "ArgMin(Mean(close, 3), 5)", "Rank(Delta(close, 2))"]
    texts += ["Rank(Rank(Delta(close, 1)) + Rank(Delta(close, 3)))", "Rank(Std(close, 4))", "Sign(Slope(close, 3))"]
    exact = {"close": pd.DataFrame(cents * 12.0)}  # whole numbers, as are their means
    for text, values in zip(texts, computed(panel_from(bars, actions=actions), *texts), strict=True):
        expected = plainly(parse(text.replace("0.01", "12")), exact, None, False, digits=7)
        assert_allclose(values[30:], expected[30:], atol=1e-9, err_msg=text)


def test_minutes_of_one_symbol_very_long_windows_and_nothing_wanted():
    clock = clock_of(1_700_000_040 + 60 * np.arange(6_000), "crypto", 60)
    panel = Panel("crypto", 60, (Security("BTC/USDT"),), clock, blank_bars(len(clock), 1))
    close = panel.bars["close"][:, 0] = 100 + np.random.default_rng(0).random(len(clock))
    formulas = list(map(parse, ["Std(close, 5000)", "Mean(close, 7)", "Rank(close)"]))
    expected = pd.Series(close).rolling(5000).std(), pd.Series(close).rolling(7).mean(), np.ones(len(clock))
    assert_allclose(values_of(panel, formulas)[..., 0], expected, rtol=1e-9)
    assert np.isnan(Engine(panel, [5, 5_500], np.zeros((2, 1), bool), 4_999).values(formulas)).all()


def test_stages_of_different_reach_read_only_within_their_tables(monkeypatch):
    tables, run = [], interpreter.run
    monkeypatch.setattr(
        ByRow, "address", property(lambda table, get=ByRow.address.fget: tables.append(table) or get(table))
    )

    def checked(program, constants, registers, depth, scratch, layout, *more):
        assert all(table.first_row <= layout.rows[0] - depth for table in tables)
        run(program, constants, registers, depth, scratch, layout, *more)

    monkeypatch.setattr(interpreter, "run", checked)
    panel, formula = eventful_panel(0), parse("Rank(Delta(ZScore(close), 9)) - Rank(Mean(volume, 200))")
    values = Engine(panel, range(200, 330), panel.bars["close"][200:] > 0, formula.lookback).values([formula])
    monkeypatch.undo()
    assert_array_equal(values, values_of(panel, [formula])[:, 200:])


def test_a_shared_part_is_computed_once(monkeypatch):
    steps, run, panel = [], interpreter.run, panel_from(stocks(0, 40, 5))
    monkeypatch.setattr(interpreter, "run", lambda program, *more: steps.extend(program) or run(program, *more))
    computer = Engine(panel, range(40), panel.bars["close"] > 0, 10)
    computer.values(list(map(parse, ["Abs(Std(close, 5))", "Std(close, 5) + Rank(Max(low, 7))", "Std(close, 5)"])))
    computer.values([parse("Abs(Rank(Max(low, 7)))")])
    assert sorted(step["window"] for step in steps if step["window"]) == [5, 7]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Mean(amount, 5)", "no `amount` column"),
        ("vwap", "no `amount` column"),
        ("Log(cap)", "`total_shares`"),
        ("IndNeutralize(close)", "`securities`.*`industry`"),
        ("pe", "reads pe. The data has no column or series"),
    ],
)
def test_what_the_data_lacks_is_named_with_the_fix(text, cause):
    features = features_of(panel_from(stocks(0, 10, 5).drop(columns="amount")))
    require_features([parse("Rank(returns * raw_volume)")], features, "")
    with pytest.raises(InputError, match=f"{cause}.* Try another."):
        require_features([parse(text, ["pe"])], features, "Try another.")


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
    assert_allclose(CorrelationTarget(y).pearson(x[20:] + 1e8, slice(20, 60)), expected[0][20:], atol=1e-7)
    assert_allclose(CorrelationTarget(y).spearman(x), expected[1], atol=1e-12)
    undefined = np.array([np.full(700, 0.1), np.where(np.arange(700) < 4, x[59], np.nan)])
    assert np.isnan(CorrelationTarget(y[-2:]).correlations(undefined)).all()
