import json
from copy import deepcopy
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from paperdesk.plugins.factors import ranker
from paperdesk.plugins.factors.forward_ic import rank_ics
from paperdesk.plugins.factors.params import FactorsParams

from paperdesk import api
from paperdesk.broker.broker import Broker
from paperdesk.broker.terms import Terms
from paperdesk.formulas.parser import parse
from paperdesk.learning.model import Model
from paperdesk.loading import make_agent
from paperdesk.market.tradability import tradable
from paperdesk.portfolio.equal import target_quantities
from paperdesk.replay import replay
from tests.daemon.helpers import assert_same_books, configure, run_live, save
from tests.together import assert_together_as_alone

from .markets import PLANTED, by_pandas, panel_from, stocks, wide

CN = "--data data --market cn"
QUICK = "--out model --seeds 2 --set steps=1000 --set pool=5"
MONTHLY = {"portfolio": "equal", "rebalance": "monthly"}
SET_MONTHLY = "--set portfolio=equal --set rebalance=monthly"
STORED = Path(__file__).with_name("stored")  # a pool as releases before the wider language wrote it


def test_factor_reports_what_pandas_finds(cli):
    save(bars := stocks(0, 300, 50, strength=0.1, gaps=0.01))
    (found, opposite) = cli(f"factor {CN} --from 2015-04-01 --json --out f.parquet", PLANTED, f"-{PLANTED}").json
    features = wide(bars)
    traded, close = features["close"].notna()["2015-04-01":], features["close"].ffill()
    values = by_pandas(parse(PLANTED), features)["2015-04-01":]
    later = (close.shift(-20) / close - 1)["2015-04-01":].where(traded).dropna(how="all")
    ics, rank_ics = (values.corrwith(later, axis=1, method=method, drop=True) for method in ("pearson", "spearman"))
    starts = values.groupby(values.index.to_period("M")).head(1)
    earned = close.loc[starts.index].pct_change().shift(-1).where(traded.loc[starts.index]).iloc[:-1]
    shares = (starts.rank(axis=1) - 0.5).div(starts.count(axis=1), axis=0).iloc[:-1]
    top, bottom = shares >= 0.9, shares < 0.1
    excess = earned[top].mean(axis=1) - earned.mean(axis=1)
    growth = (1 + excess).cumprod()
    expected = {
        "ic": ics.mean(),
        "rank_ic": rank_ics.mean(),
        "icir": rank_ics.reindex(starts.index).mean() / rank_ics.reindex(starts.index).std(),
        "coverage": values.count().sum() / traded.sum().sum(),
        "long_short": (1 + earned[top].mean(axis=1) - earned[bottom].mean(axis=1)).prod() ** (12 / len(top)) - 1,
        "excess": growth.iloc[-1] ** (12 / len(top)) - 1,
        "sharpe": excess.mean() / excess.std() * 12**0.5,
        "max_drawdown": (1 - growth / growth.cummax().clip(lower=1)).max(),
        "turnover": ((top & ~top.shift(fill_value=False)).sum(axis=1) / top.sum(axis=1))[1:].mean(),
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-9)
    assert opposite["rank_ic"] == pytest.approx(-found["rank_ic"])
    assert found["decay"]["0"] > found["decay"]["60"]
    price = values.corrwith(features["close"]["2015-04-01":], axis=1, method="spearman").mean()
    assert found["styles"]["price"]["correlation"] == pytest.approx(price)
    written = pd.read_parquet("f.parquet").pivot(index="date", columns="symbol", values=PLANTED)
    assert_allclose(written, values, rtol=1e-9)

    screen = cli(f"factor {CN} --report out/r.html", "close/open").out
    assert "Decile" in screen and "By month" in screen and max(map(len, screen.splitlines())) <= 80
    assert "Rank IC by month" in Path("out/r.html").read_text()


def test_bad_input(cli):
    bars = stocks(0, 120, 8).drop(columns="amount")
    save(bars)
    typo = cli(f"factor {CN}", "Mean(clsoe, 5)")
    assert typo.refused("Did you mean 'close'") and typo.err.splitlines()[-2:] == ["  Mean(clsoe, 5)", "       ^"]
    assert "\x1b" not in cli(f"factor {CN}", "close\x1b[2J").err
    assert cli(f"factor {CN} vwap").refused("vwap", "no `amount`")
    assert "no VWAP" in cli(f"factor {CN} close --json").err
    assert cli(f"factor {CN}").refused("nothing to score")
    assert cli(f"factor {CN} close --jsno").refused("no option --jsno")
    assert cli(f"factor {CN} close --out f.csv").refused(".parquet")
    for command in ("factor close", f"train factors {QUICK}"):
        assert cli(f"{command} {CN} --symbols 600000,600001").refused("Too few stocks", "are 2")
    assert cli(f"train factors {CN} {QUICK} --to 2015-02-10").refused("longer span")
    assert cli(f"factor {CN} close --from 2015-06-25 --json").json[0]["rank_ic"] is None
    assert cli(f"train factors {CN} {QUICK} --set windows=[5,120]").refused("window of 120", "reach = 100")
    assert cli(f"train factors {CN} {QUICK} --set seed=9").refused("seed=9", "--seed")
    trained = cli(f"train factors {CN} {QUICK} --json").json
    assert "no VWAP" in trained["facts"]["summary"] and "vwap" not in "".join(trained["features"])
    assert cli(f"replay factors {CN} --model model --set seed=7").refused("trained with 0, 1")
    assert cli(f"replay factors {CN} --model model --set lenient=false").refused("Train again")
    for key, value in {"smallest": 1e-320, "buffer": 1e308}.items():
        assert cli(f"replay factors {CN} --model model --set top=2 --set {key}={value}").refused(f"--set: {key}")


def test_st_suspended_locked_and_new_stocks_are_left_out():
    bars = stocks(0, 300, 7).assign(is_st=False)
    number, last = bars["symbol"].str[5].astype(int), bars["time"] == bars["time"].max()
    bars.loc[last & (number == 1), "is_st"] = True
    bars.loc[last & (number == 2), ["open", "high", "low", "close"]] = (bars["close"].shift() * 1.1).round(2)
    bars = bars[~(last & (number == 3)) & ~((number == 4) & (bars["time"] < "2015-06-01"))]
    listed = pd.DataFrame(
        {"symbol": ["600005.SH", "600006.SH"], "listed": pd.to_datetime(["2015-12-01", "2014-12-01"])}
    )
    (ranked,) = tradable(panel_from(bars, securities=listed), np.array([299]))
    assert np.flatnonzero(ranked).tolist() == [0, 6]


def test_a_long_suspension_does_not_make_a_stock_new_in_the_agents_window():
    bars = stocks(0, 400, 6)
    panel = panel_from(bars[(bars["symbol"] != "600001.SH") | ~bars["time"].between("2015-02-01", "2015-12-01")])
    assert tradable(panel, np.array([399])).all() and tradable(panel[-271:], np.array([270])).all()


def test_a_purchase_that_never_filled_lapses_at_the_next_rebalance(cli):
    bars = stocks(0, 200, 8)
    save(bars[(bars["symbol"] != "600001.SH") | ~bars["time"].between("2015-08-04", "2015-09-15")])
    assert cli(f"train factors {CN} {QUICK} --to 2015-07-31").code == 0
    replay = f"replay factors {CN} --model model {SET_MONTHLY} --set top=8 --from 2015-08-03 --json"
    assert "600001.SH" not in cli(f"{replay} --to 2015-09-30").json["positions"]


def test_an_account_in_bitcoin_holds_its_tenth():
    bars = stocks(0, 2, 50, market="crypto")
    bars[["open", "high", "low", "close"]] /= 1e4
    today, nothing = panel_from(bars.assign(symbol=bars["symbol"] + "/BTC"), "crypto"), np.zeros(50)
    terms = Broker(today, Terms()).trading_terms(1)
    assert (
        np.count_nonzero(target_quantities(today, terms, np.arange(50.0), nothing, nothing > 0, 10, FactorsParams()))
        == 5
    )


def test_a_small_account_holds_whole_lots_and_a_buffer_saves_trades():
    today, scores, nothing = panel_from(stocks(0, 2, 200)), -np.arange(200.0), np.zeros(200)
    prices = today.bars["mark"][-1]
    prices[0] = 900  # a lot costs more than the small account

    def planned(equity, held=nothing, kept=nothing > 0, **settings):
        terms, ranked = Broker(today, Terms()).trading_terms(1), np.where(kept, np.nan, scores)
        return target_quantities(today, terms, ranked, held, kept, equity, FactorsParams(**settings))

    large, small = planned(1e8), planned(30_000)
    assert np.flatnonzero(large).tolist() == list(range(20))
    assert_allclose((large * prices)[:20], 0.995 * 1e8 / 20, rtol=0.02)
    assert np.flatnonzero(small).tolist() == [1, 2, 3, 4, 5] and not (small % 100).any()
    assert 0.93 * 30_000 < small @ prices < 30_000
    assert not planned(100).any()

    held = np.where(np.isin(np.arange(200), [6, 30, 50]), 200_000 // prices // 100 * 100, 0)
    assert np.flatnonzero(planned(1e6, held, top=5)).tolist() == [0, 1, 2, 3, 4]
    buffered = planned(1.2e6, held, np.arange(200) == 50, top=5, buffer=0.5)
    assert np.flatnonzero(buffered).tolist() == [0, 1, 2, 3, 6, 50] and (buffered[[6, 50]] == held[[6, 50]]).all()


def save_with_dividends(market="cn"):
    bars = stocks(0, 560, 30, strength=0.15, gaps=0.01, market=market)
    actions = bars.sample(60, random_state=0).rename(columns={"time": "date"})[["symbol", "date"]].assign(dividend=0.05)
    save(bars, actions=actions)
    return bars


def test_a_stored_pool_keeps_its_scores_and_its_trades(cli):
    save_with_dividends()
    result = cli(f"replay factors {CN} --model {STORED} --from 2016-10-12 --set top=5 --json").json
    assert (result["equity"], result["fills"]) == (1_381_494.18, 34)  # as the release that mined it gave
    agent = make_agent("factors", {}, Model.load(STORED))
    agent.prepare("cn", 86_400, tuple(result["positions"]))
    assert "raw_volume" in {name for formula in agent.ranker.formulas for name in formula.features}
    assert "raw_volume" not in "".join(agent.ranker.names)


def test_a_pools_seeds_trade_together_as_each_does_alone(monkeypatch):
    monkeypatch.setattr(ranker, "_STOCKS_AT_ONCE", 16)
    panel = panel_from(stocks(0, 330, 30, strength=0.15, gaps=0.01))
    first = np.datetime64(int(panel.clock["day"][-30]), "D").item()
    assert_together_as_alone("factors", {"top": 5}, Model.load(STORED), panel, first)


def test_an_account_from_before_the_builder_waits_for_its_next_month(cli):
    save_with_dividends()
    agent = make_agent("factors", {}, model := Model.load(STORED))
    agent.state = {"month": "2016-11", "model": model.digest, "forward": {}}
    fills = replay(agent, api.load("data", "cn").panel(), None, date(2016, 11, 15), date(2016, 12, 10)).fills
    assert set(fills["time"].astype(str)) == {"2016-12-02"}


@pytest.mark.parametrize(
    ("market", "settings"), [("cn", {}), ("us", MONTHLY | {"combine": "linear"})], ids=["cn", "us"]
)
def test_the_daemon_trades_as_replay_does_and_explains_itself(cli, market, settings):
    save_with_dividends(market)
    data, span = f"--data data --market {market}", "--from 2016-11-15 --to 2017-03-10"
    options = " ".join(f"--set {key}={value}" for key, value in settings.items())
    assert cli(f"train factors {data} --to 2016-09-30 {QUICK} {options}").code == 0
    configure(mined=f'agent = "factors", market = "{market}", model = "model", params.top = 5')
    run_live("2016-11-15 00:00", "2016-12-20 23:00")
    run_live("2017-03-10 23:00")
    assert_same_books(cli, "mined", f"factors {data} {span} --model model --set top=5")

    pool, *members = cli(f"factor {data} --from 2016-10-01 --model model --json --out s.parquet").json
    scores = pd.read_parquet("s.parquet").pivot(index="date", columns="symbol", values="score")
    day = "2017-03-01" if settings else "2016-11-15"
    why = cli(f"why mined --at {day} --json").json
    bought = [symbol for symbol, (_, quantity) in why["requests"].items() if quantity > 0]
    symbol = max(bought, key=scores.loc[day].fillna(-9).get)
    score = why["because"].pop("score")[symbol]
    assert score == pytest.approx(scores.loc[day, symbol]) == scores.loc[day].max()
    shares = {name: each[symbol] for name, each in why["because"].items() if name not in ("portfolio", "trades")}
    assert sum(shares.values()) == pytest.approx(score, abs=1e-3)
    assert set(shares) - {member["formula"] for member in members} == (set() if settings else {"the rest"})
    screen = cli(f"why mined --at {day} --symbol {symbol}").out
    assert f"{symbol} scored {score:+.3f}" in screen and max(shares, key=lambda name: abs(shares[name]))[:20] in screen

    decay = cli("status --json").json["accounts"]["mined"]["agent_status"]
    metrics = json.loads(Path("model/manifest.json").read_text())["metrics"]
    assert decay["validation"] == pytest.approx(np.mean(metrics["validation rank IC, %"]) / 100)
    panel, params = api.load("data", market).panel(), FactorsParams(**settings)
    firsts = date(2016, 12, 1), date(2017, 1, 1), date(2017, 2, 1), date(2017, 3, 1)  # on which a label is complete
    rows = [panel.rows(first).start - params.label_bars for first in firsts]
    by_row = {row: scores.loc[[panel.label(row)], list(panel.symbols)].to_numpy() for row in rows}
    ics = [rank_ics(panel, row, values, params) for row, values in by_row.items()]
    assert decay["months"] == 4 and decay["forward"] == pytest.approx(np.mean(ics), abs=1e-5)
    assert decay["forward"] > 0 and pool["rank_ic"] > 0.2
    assert "Forward: " in cli("status").out and "Mined and forward IC" in Path("out/report.html").read_text()


def test_the_daemon_trades_as_replay_does_on_real_data(cli, real_data):
    source = real_data / "cn-2006-2020"
    securities = pd.read_parquet(source / "securities.parquet").iloc[::20]
    save(
        pd.read_parquet(source / "bars.parquet", filters=[("symbol", "in", securities["symbol"].tolist())]),
        securities=securities,
    )
    assert cli(f"train factors {CN} --from 2012-01-01 --to 2014-12-31 {QUICK}").code == 0
    configure(mined='agent = "factors", market = "cn", model = "model"')
    run_live("2015-04-20 00:00", "2015-07-08 12:00")  # through the crash, its suspensions, and the dividend season
    run_live("2015-10-15 12:00")
    assert_same_books(cli, "mined", f"factors {CN} --from 2015-04-20 --to 2015-10-15 --model model")


def test_a_new_model_ranks_at_once_and_not_next_month(cli):
    save(stocks(0, 300, 50, strength=0.1))
    history = api.load("data", "cn")
    old, new = (
        api.train("factors", history, last="2015-10-30", seed=seed, seeds=1, params={"steps": 500}) for seed in (0, 1)
    )
    replay(before := make_agent("factors", MONTHLY, old), history.panel(), None, date(2015, 12, 1), date(2015, 12, 10))
    for model, trades in ((old, False), (new, True)):
        agent = make_agent("factors", MONTHLY, model)
        agent.state = deepcopy(before.state)
        fills = replay(agent, history.panel(), None, date(2015, 12, 11), date(2015, 12, 20)).fills
        assert bool(len(fills)) == trades
