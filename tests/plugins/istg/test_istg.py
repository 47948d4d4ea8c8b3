"""The ISTG agent as it is used: trained, replayed and run in the daemon."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from paperdesk.plugins.istg.agent import Istg
from paperdesk.storage.books import unpack_state

from paperdesk.learning.model import Model
from paperdesk.learning.training import Training
from tests.daemon.helpers import assert_same_books, configure, query, save
from tests.markets import bars_of, panel_of, walks
from tests.planted import Follower, log_return, planted

STOCKS = "600001.SH", "600002.SH", "000003.SZ"
DATA = "--data data --market cn"
TRAIN = f"train istg {DATA} --to 2016-12-30 --out model --seeds 2"
QUICK = "--set accounts=8 --set episode=20 --set batch=16 --set rounds=2 --set warm_up=2"
SMALL_PAPER = f"{QUICK} --set macro=false --set channels=[2,2,2] --set hidden=[8] --set memory=500 --set updates=1"
LATER = f"istg {DATA} --from 2017-01-02 --model model"


def trained(panel, **params):
    params = Istg.Params(rounds=6, accounts=256, batch=256, **params)
    return params, Istg.train(params, Training("istg", panel, 0, seeds=[0, 1]))


@pytest.mark.parametrize(
    ("shape", "symbols", "rule"), [("regimes", 10, (6, 0.4, 0.2, False)), ("shared", 10, (6, 0.4, 1, True))]
)
def test_it_earns_most_of_what_a_rule_that_knows_the_trends_earns(shape, symbols, rule):
    params, model = trained(planted(shape, 0, 1_500, symbols, 25, 0.45))
    unseen = planted(shape, 1, 900, symbols, 25, 0.45)
    assert log_return(Istg(params, model), unseen) > 0.8 * log_return(Follower(*rule), unseen) > 0.5
    assert not model.manifest.facts["warning"]


@pytest.mark.slow
def test_on_noise_it_shows_no_skill():
    params, model = trained(planted("noise", 0, 1_000, 10, 25, 0))
    gains = [log_return(Istg(params, model), planted("noise", seed, 400, 10, 25, 0)) for seed in range(1, 7)]
    assert np.mean(gains) <= 2 * np.std(gains) / len(gains) ** 0.5


def test_training_warns_of_a_policy_that_buys_and_holds():
    rising = {symbol: prices * 1.01 ** np.arange(400) for symbol, prices in walks(0, 400, STOCKS, 0.002).items()}
    assert "buys and then holds" in trained(panel_of(rising, "cn"))[1].manifest.facts["warning"]


@pytest.fixture
def market(cli):
    closes = walks(0, 330, STOCKS, 0.02)
    closes[STOCKS[1]][290:295] = np.nan
    closes[STOCKS[2]][300:] /= 2
    bars = bars_of(closes, volume=1e8)
    bars.loc[(bars["symbol"] == STOCKS[2]) & (bars["time"] == "2017-02-27"), ["open", "high"]] = closes[STOCKS[2]][300]
    save(bars, actions=pd.DataFrame({"symbol": [STOCKS[2]], "date": [pd.Timestamp("2017-02-27")], "split": [2.0]}))
    return bars


@pytest.mark.parametrize(
    "settings", [QUICK, f"--set preset=ev_tqh {SMALL_PAPER}", f"--set preset=ev_mq --set start_held=0.2 {SMALL_PAPER}"]
)
def test_all_stocks_at_once_equal_each_one_alone(cli, market, settings):
    assert cli(f"{TRAIN} {settings} --set learning_rate=0.05").code == 0
    together = cli(f"replay {LATER} --each --json --out out").json
    assert together["fills"] > 0
    for symbol in STOCKS:
        alone = cli(f"replay {LATER} --symbols {symbol} --json").json
        assert together["symbols"][symbol] == {key: alone[key] for key in together["symbols"][symbol]}
    returns = pd.read_csv("out/each.csv")["total_return"]
    assert (together["total_return"], together["deviation"]["total_return"]) == pytest.approx(
        (returns.mean(), returns.std(ddof=0))
    )


@pytest.mark.parametrize("symbols", [STOCKS, STOCKS[2:]])
def test_the_daemon_keeps_the_books_of_replay_across_a_restart(cli, market, symbols):
    assert cli(f"{TRAIN} --set preset=ev_tqh {SMALL_PAPER}").code == 0
    configure(a=f'agent = "istg", market = "cn", model = "model", symbols = {json.dumps(symbols)}')
    assert cli("run --from 2017-01-02 --to 2017-02-15").code == cli("run --from 2017-01-02 --to 2017-04-07").code == 0
    assert_same_books(cli, "a", f"{LATER} --symbols {','.join(symbols)}")
    assert ("best scores" if len(symbols) > 1 else "Q over no trade") in cli("why a").out


def test_on_real_stocks_the_daemon_keeps_the_books_of_replay(cli, real_data):
    data = f"--data {real_data}/cn-2006-2020 --market cn --universe CSI300"
    assert cli(f"train istg {data} --from 2011-01-01 --to 2012-12-31 --out model --seeds 2 --set rounds=2").code == 0
    configure(real_data / "cn-2006-2020", a='agent = "istg", market = "cn", model = "model", universe = "CSI300"')
    assert cli("run --from 2013-05-02 --to 2013-06-14").code == cli("run --from 2013-05-02 --to 2013-07-31").code == 0
    assert_same_books(cli, "a", f"istg {data} --model model --from 2013-05-02 --to 2013-07-31")
    assert {"portfolio", "trades"} <= cli("why a --json").json["because"].keys()


def test_an_account_goes_on_with_a_model_of_another_shape(cli, market):
    assert cli(f"{TRAIN} {QUICK} --out small").code == cli(f"{TRAIN} --set preset=paper {SMALL_PAPER}").code == 0
    for model, last in (("small", "2017-01-20"), ("model", "2017-02-10")):
        configure(a=f'agent = "istg", market = "cn", model = "{model}", symbols = ["{STOCKS[0]}"]')
        assert cli(f"run --from 2017-01-02 --to {last}").code == 0
    (state,) = [
        unpack_state(*row) for row in query("SELECT agent_state, agent_arrays FROM books WHERE NOT is_benchmark")
    ]
    assert state["alone"]["diary"].shape == (23, 1, 6)


@pytest.mark.parametrize("portfolio", ["optimized", "equal"])
def test_crypto_dust_is_no_position_and_a_coin_without_volume_is_not_bought(cli, portfolio):
    coins, days = ["A/USDT", "B/USDT", "C/USDT"], pd.date_range("2016-01-01", periods=500)
    bars = bars_of(walks(0, 500, coins, 0.03), times=days, volume=1e8 + np.arange(500))
    save(bars.assign(volume=bars["volume"].where(bars["symbol"] != "C/USDT")))
    assert cli(f"{TRAIN} {QUICK} --market crypto --set learning_rate=0.05 --set portfolio={portfolio}").code == 0
    configure(a='agent = "istg", market = "crypto", model = "model"')
    assert cli("run --from 2017-01-02 --to 2017-05-01").code == 0
    assert {symbol for (symbol,) in query("SELECT symbol FROM entry WHERE quantity != 0")} == {"A/USDT", "B/USDT"}
    details = [json.loads(detail) for (detail,) in query("SELECT detail FROM step WHERE detail IS NOT NULL")]
    requests = sum(len(detail.get("requests", ())) for detail in details)
    assert 4 < requests <= cli("status --json").json["accounts"]["a"]["fills"] + 2


def test_ev_hold_buys_a_lot_a_day_until_the_cash_runs_out(cli):
    save(bars_of({STOCKS[0]: [10.0] * 9}))
    result = cli(f"replay ev_hold {DATA} --cash 5500 --costs none --json --out out").json
    assert (result["positions"], result["cash"]) == ({STOCKS[0]: 500}, 500)
    assert pd.read_csv("out/fills.csv")["quantity"].tolist() == [100] * 5


def test_later_data_does_not_change_the_model(cli, market):
    settings = f"--set preset=paper {SMALL_PAPER} --overwrite"
    cli(f"{TRAIN} {settings}")
    before, later = Model.load(Path("model")).tensors, market["time"] > "2016-12-30"
    market.loc[later, ["open", "high", "low", "close"]] *= 1.05
    save(pd.concat([market, market[later & (market["symbol"] == STOCKS[0])].assign(symbol="000001.SZ")]))
    cli(f"{TRAIN} {settings}")
    np.testing.assert_equal(Model.load(Path("model")).tensors, before)


def test_a_checkpoint_resumes_with_the_same_bits_and_then_with_new_settings(cli, market):
    train = f"{TRAIN} --set preset=paper {SMALL_PAPER} --set good_episodes=1 --json"
    unbroken = cli(f"{train} --set rounds=5 --out unbroken").json
    assert cli(train).json["steps"] == 40
    assert cli(f"{train} --set rounds=5").json["model"] == unbroken["model"]

    assert cli(f"{train} --set learning_rate=0.0001").refused("other params (learning_rate)", "--adjust")
    changed = cli(f"{train} --set learning_rate=0.0001 --set timing_penalty=0 --adjust").json
    assert changed["steps"] == 140
    assert "with new settings from step 100" in changed["facts"]["summary"]
    curves = pd.read_csv("model/training.csv")
    assert len(curves) == 2 * 140
    assert curves[["return", "reward", "max_q"]].notna().all(axis=None)
    assert "Mean maximum Q" in Path("model/training.html").read_text()
    assert cli(f"{train} --set hidden=[9] --adjust").refused("other params (hidden)", "--overwrite")


def test_bad_input_is_refused_with_the_fix(cli, market):
    assert cli(f"{TRAIN} --set preset=paper").refused("SSE_COMPOSITE", "series file")
    assert cli(f"{TRAIN} --to 2016-05-01").refused("days to learn from", "longer span")
    assert cli(f"{TRAIN} --set preset=paper --set horizon=5").refused("horizon=1")
    assert cli(f"{TRAIN} --set seed=7").refused("--seed 7")
    assert cli(f"{TRAIN} --cash 10").refused("cash = 10", "Give more")
    assert cli(f"{TRAIN} {QUICK}").code == 0
    assert cli(f"replay {LATER} --symbols {STOCKS[0]} --set stop_loss=0.2").refused("risk.stop_loss")

    configure(a='agent = "istg", market = "cn", model = "model"')
    assert cli("run --from 2016-01-11 --to 2016-01-12").code == 0
    assert "it needs 60 days of prices" in " ".join(cli("why a").out.split())

    manifest = Path("model/manifest.json")
    text = manifest.read_text()
    manifest.write_text(text.replace('"RSI"', '"ROC"'))
    assert cli(f"replay {LATER}").refused("other features", "ROC, RSI", "Train it again")
    manifest.write_text(text)

    save(market.drop(columns="volume"))
    assert cli(f"replay {LATER}").refused("reads volume")
    assert "The data has no volume" in cli(f"{TRAIN} {QUICK} --overwrite --json").json["facts"]["summary"]
    assert cli(f"replay {LATER}").code == 0

    save(bars_of(walks(0, 300), times=pd.date_range("2016-01-04", periods=300, freq="h")))
    assert cli("train istg --data data/bars.parquet --market crypto --out hourly").refused("daily bars, not 1h")
