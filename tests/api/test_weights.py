"""A table of weights trades as the same weights in a script do, however the table is laid out."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from paperdesk import InputError, Terms, api

SYMBOLS = {
    "us": ["AAA", "BBB", "CCC"],
    "cn": ["600001.SH", "000002.SZ", "600003.SH"],
    "crypto": ["AAA/USDT", "BBB/USDT"],
}


@pytest.fixture(scope="module")
def histories(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    api.fetch_data("simulated", "us", folder / "us", SYMBOLS["us"], "2021-01-04", "2021-06-30")
    api.fetch_data("simulated", "cn", folder / "cn", SYMBOLS["cn"], "2021-01-04", "2021-06-30")
    api.fetch_data(
        "simulated", "crypto", folder / "crypto", SYMBOLS["crypto"], "2021-01-04", "2021-01-08", interval="1h"
    )
    return {market: api.load(folder / market, market) for market in SYMBOLS}


def random_weights(history, low=0.0):
    random, closes = np.random.default_rng(1), history.closes.iloc[::4]
    values = random.uniform(low, 0.33, closes.shape).round(3)
    values = np.choose(random.choice(3, closes.shape, p=[0.5, 0.3, 0.2]), [values, 0.0, np.nan])
    return pd.DataFrame(values, closes.index, closes.columns).dropna(how="all")


def long_form(weights):
    return weights.rename_axis(index="time", columns="symbol").stack().dropna().rename("weight").reset_index()


def table(rows):
    return pd.DataFrame.from_dict(rows, "index")


@pytest.mark.parametrize("missing", ["sell", "keep"])
@pytest.mark.parametrize("market", SYMBOLS)
def test_weights_give_the_result_of_the_same_script(histories, tmp_path, market, missing):
    history, terms = histories[market], Terms(volume_cap=0.0005)  # so that some targets take several bars
    weights = random_weights(history, low=-0.3 if market == "us" else 0.0)
    script = long_form(weights.fillna(0) if missing == "sell" else weights)
    script.assign(time=script["time"].dt.tz_localize("UTC" if market == "crypto" else None)).to_csv(
        tmp_path / "script.csv", index=False
    )
    scripted = api.replay("scripted", history, params={"file": tmp_path / "script.csv"}, terms=terms)
    result = api.replay(weights, history, params={"missing": missing}, terms=terms)
    assert len(result.fills) > 20
    pd.testing.assert_frame_equal(result.orders, scripted.orders, check_exact=True)
    pd.testing.assert_series_equal(result.equity, scripted.equity, check_exact=True)


LAYOUTS = {
    "long": long_form,
    "symbols as the index": lambda weights: long_form(weights).set_index("symbol"),
    "stacked": lambda weights: weights.stack().dropna(),
    "stacked and reset": lambda weights: weights.rename_axis(index=None, columns=None).stack().reset_index(),
    "symbol first": lambda weights: weights.T.stack().dropna().to_frame("w"),
    "dates in a column": lambda weights: weights.rename_axis("Date").reset_index(),
    "reversed": lambda weights: weights.iloc[::-1, ::-1],
    "text": lambda weights: weights.set_axis(weights.index.strftime("%Y/%m/%d")).astype(object),
    "numbers for dates": lambda weights: weights.set_axis(weights.index.strftime("%Y%m%d").astype(int)),
    "local midnight": lambda weights: weights.tz_localize("Asia/Shanghai"),
    "local midnight in UTC": lambda weights: weights.tz_localize("Asia/Shanghai").tz_convert("UTC"),
    "the close": lambda weights: weights.shift(freq="15h").tz_localize("Asia/Shanghai"),
    "spellings": lambda weights: weights.rename(columns={"600001.SH": "sh600001", "000002.SZ": 2}),
    "an idle stranger": lambda weights: weights.assign(**{"600999.SH": np.nan}).astype("Float64"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_fills(histories, layout):
    weights = random_weights(histories["cn"])
    expected = api.replay(weights, histories["cn"]).fills
    pd.testing.assert_frame_equal(api.replay(LAYOUTS[layout](weights), histories["cn"]).fills, expected)


def test_a_row_is_sized_at_its_close_and_fills_at_the_first_open_after_its_date(histories):
    history = histories["us"]
    # The 2nd of April was Good Friday, and the 4th a Sunday.
    weights = pd.Series({"2021-03-01": 0.5, "2021-04-02": 0.9, "2021-04-04": 0.0, "2022-01-03": 1.0}, name="aaa")
    result = api.replay(weights, history, terms=Terms(cash=100_000, costs="none"))
    bars = history.bars.xs("AAA", level="symbol")
    shares = 50_000 // bars.loc["2021-03-01", "close"]
    days = ["2021-03-02", "2021-04-05"]
    assert result.fills["time"].dt.strftime("%F").tolist() == days
    assert result.fills["quantity"].tolist() == [shares, -shares]
    assert result.fills["price"].tolist() == pytest.approx(bars.loc[days, "open"].tolist())
    assert result.summary()["findings"]["Weights"] == {"played": 2, "not_played": 2, "off_session": 2}


def test_a_date_means_its_last_bar_where_bars_are_intraday(histories):
    fills = api.replay(table({"2021-01-05": {"aaa-usdt": 0.1}}), histories["crypto"]).fills
    assert fills["time"].iloc[0] == pd.Timestamp("2021-01-06")


@pytest.mark.parametrize(
    ("market", "weights", "message"),
    [
        ("cn", table({"2021-03-01": {"600001": -0.1}}), r"600001\.SH has -0\.1 on 2021-03-01.*no short"),
        ("cn", table({"2021-03-01": {"600001": 0.6, "2": 0.6}}), r"2021-03-01 add up to 1\.2.*at most 1\."),
        ("us", table({"2021-03-01": {"AAA": 25, "BBB": -25}}), r"add up to 50.*at most 2\."),
        ("us", table({"2021-03-01": {"AAB": 0.1}}), "lacks: AAB. Did you mean"),
        ("us", table({"2021-03-01": {"AAA": 0.1, "aaa": 0.2}}), "AAA more than once"),
        ("us", table({"2021-03-01": {"AAA": 0.1}, "2021/3/1": {"AAA": 0.2}}), "more than one row for 2021-03-01"),
        ("us", pd.DataFrame({"date": "2021-03-01", "symbol": "AAA", "weight": [0.1, 0.2]}), "one row for AAA"),
        ("us", pd.DataFrame({"date": "2021-03-01", "symbol": ["AAA", None], "weight": 0.1}), "without a symbol"),
        ("us", table({"2021-03-01": {"AAA": 0.1, "cash": 0.9}}), "Cash needs no column"),
        ("us", np.ones((2, 2)), "This ndarray is no agent.*as a DataFrame"),
        ("us", table({"2021-03-01": {"AAA": "half"}}), "AAA has 'half' on 2021-03-01"),
        ("us", table({"2021-03-01": {"AAA": np.inf}}), "no finite"),
        ("us", table({"03/01/2021": {"AAA": 0.1}}), "year first"),
        ("us", table({"2011-03-01": {"AAA": 0.1}}), "run from 2011-03-01.*data from 2021-01-04"),
        ("us", pd.DataFrame({"AAA": [0.1]}), "not a date"),
        ("us", pd.DataFrame(), "hold no number"),
        ("us", pd.Series({"2021-03-01": 0.1}), "Name it after its symbol"),
        ("crypto", table({"2021-01-05 10:30": {"AAA/USDT": 0.1}}), "no bar has the label 2021-01-05T10:30"),
    ],
)
def test_weights_without_a_meaning_are_refused(histories, market, weights, message):
    with pytest.raises(InputError, match=message):
        api.replay(weights, histories[market])


def test_weights_that_know_the_future_are_suspected_by_a_replay_and_by_a_verdict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    api.fetch_data(
        "simulated", "us", Path("wide"), [f"A{letter}" for letter in "ABCDEFGHIJKL"], "2020-01-01", "2021-12-31"
    )
    history = api.load("wide", "us")
    honest = history.closes.pct_change().rank(axis=1) / 80
    for run in (api.replay, api.evaluate):
        assert "any hindsight in them" in " ".join(run(honest, history).remarks())
        leaking = run(honest.shift(-1), history)
        assert "The weights' rank IC with the next bar's return is 100%" in " ".join(leaking.remarks())
    assert "suspected look-ahead" in repr(api.replay(honest.shift(-1), history))
