"""The minute agent as it is used: trained, replayed and run in the daemon."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import talib
import torch
from paperdesk.plugins.minute.agent import Minute
from paperdesk.plugins.minute.costs import TradingCost
from paperdesk.plugins.minute.env import MinuteEnv, TrainingData
from paperdesk.plugins.minute.features import Windows, input_names
from paperdesk.plugins.minute.network import Action
from paperdesk.plugins.minute.train import _chance_returns

from paperdesk import Terms, load_panel
from paperdesk.files.dataset import Dataset
from paperdesk.learning.device import CPU
from paperdesk.learning.model import Model, read_facts
from paperdesk.learning.training import Training
from paperdesk.market.build import build_panel
from paperdesk.market.calendar import calendar_of
from paperdesk.market.indicator_chunks import CHUNK_HISTORY
from paperdesk.replay import replay
from tests.daemon.helpers import assert_same_books, configure, query, save
from tests.markets import bars_of, walks
from tests.planted import Follower, drifts, log_return, planted
from tests.together import assert_together_as_alone

DATA = "--data data --market us"
TRAIN = f"train minute {DATA} --to 2019-11-22 --out model --seeds 2"
QUICK = "--set accounts=32 --set batch=64 --set rounds=2 --set learning_rate=0.01 --set averaging=20"
LATER = f"minute {DATA} --from 2019-11-25 --model model"
# From Monday 2019-11-18, past Thanksgiving and the half day after it.
MINUTES = pd.to_datetime(calendar_of("us").labels(18_218, 18_232, 60), unit="s")


def trained(panel, **params):
    params = Minute.Params(**{"rounds": 5, "accounts": 64, "batch": 128, "learning_rate": 0.003} | params)
    return params, Minute.train(params, Training("minute", panel, 0, seeds=[0, 1]))


def drifting(symbols=("A",), times=MINUTES):
    generator = np.random.default_rng(0)
    moves = generator.normal(size=(len(times), len(symbols))) + drifts(
        "regimes", generator, len(times), len(symbols), 30
    )
    closes = (50 * np.exp(0.0006 * moves.cumsum(axis=0))).round(3)
    return bars_of(dict(zip(symbols, closes.T, strict=True)), times=times, volume=1e6 + np.arange(len(times)) % 7)


@pytest.fixture(scope="module")
def drift_model():
    return trained(planted("regimes", 0, 40, 1, 25, 0.45, intraday=True))


def test_it_earns_most_of_what_a_rule_that_knows_the_drifts_earns(drift_model):
    params, model = drift_model
    unseen = planted("regimes", 1, 20, 1, 25, 0.45, intraday=True)
    assert log_return(Minute(params, model), unseen) > 0.8 * log_return(Follower(6, 0.4, 0, False), unseen) > 0.5
    assert not model.manifest.facts["warning"]


def test_without_an_edge_in_validation_it_stays_out_and_says_why():
    noise = planted("noise", 0, 12, 1, 25, 0, intraday=True)
    params, model = trained(noise, rounds=2, learning_rate=0.03, averaging=None, indicator_scale=1)
    assert "so it stays flat unless min_t is set lower" in model.manifest.facts["warning"]
    unseen = planted("noise", 1, 3, 1, 25, 0, intraday=True)
    assert replay(Minute(params, model), unseen).performance.fills == 0
    assert replay(Minute(params.model_copy(update={"min_t": None}), model), unseen).performance.fills > 20


def test_the_warning_of_a_constant_policy_does_not_hide_that_it_stays_out():
    _, model = trained(planted("noise", 0, 2, 1, 25, 0, intraday=True), rounds=1, episode=5, learning_rate=1e-9)
    assert "the policy is constant" in model.manifest.facts["warning"]
    assert "unless min_t is set lower" in model.manifest.facts["warning"]


def test_it_trades_less_where_the_spread_is_wider_than_in_training(drift_model):
    bars = drifting()

    def fills(half_spread_bps):
        securities = pd.DataFrame({"symbol": ["A"], "half_spread_bps": [half_spread_bps]})
        return replay(Minute(*drift_model), build_panel(Dataset(bars, securities=securities), "us")).performance.fills

    assert fills(1.0) > 20
    assert fills(200.0) == 0


def test_a_limit_entry_opens_a_position_only_at_the_last_close_or_better(drift_model):
    params, model = drift_model
    panel = build_panel(Dataset(drifting()), "us")
    journal = replay(Minute(params.model_copy(update={"entry": "limit"}), model), panel).journal
    fills = journal[journal["quantity"] != 0]
    entries = fills[np.sign(fills["quantity"].cumsum()) == np.sign(fills["quantity"])]
    last_closes = panel.bars["close"][entries["row"] - 1, 0]
    assert len(entries) > 20
    assert (np.sign(entries["quantity"]) * (entries["price"] - last_closes) <= 1e-9).all()


def test_the_drifts_have_unit_deviation_on_a_random_walk_and_the_sign_of_a_trend():
    names = input_names(volume=True, drifts=True)
    columns = [names.index(name) for name in ("drift 2", "drift 8", "drift 16")]
    rows = np.arange(200, len(MINUTES))

    def newest(closes):
        panel = build_panel(Dataset(bars_of({"A": closes}, times=MINUTES, volume=1e6)), "us")
        return Windows(panel, names, 2, 0.1).at(rows, rows * 0)[:, -1, columns]

    walk = walks(0, len(MINUTES), "A", 0.001)["A"]
    assert newest(walk).std(axis=0) == pytest.approx(1, abs=0.15)
    assert (newest(walk * 0.999 ** np.arange(len(walk))).mean(axis=0) < -1).all()


def test_where_nothing_pays_its_costs_it_stays_flat_and_says_so(cli):
    save(bars_of(walks(0, len(MINUTES), "A", 0.0006), times=MINUTES, volume=1e6))
    assert "the policy is constant for 2 of 2 seeds: it stays flat" in cli(f"{TRAIN} {QUICK} --slippage 50").out
    assert cli(f"replay {LATER} --json").json["fills"] == 0


def test_the_papers_windows_are_34_inputs_each_scored_on_its_own():
    bars, names = drifting(), input_names(volume=True)
    window = Windows(build_panel(Dataset(bars), "us"), names, 21).at(np.array([400]), np.array([0]))[0]
    assert window.shape == (21, 34)
    close = bars["close"].to_numpy()
    for name, values in {"close": close, "RSI": talib.RSI(close, 14), "WMA": talib.WMA(close, 10)}.items():
        recent = values[380:401]
        assert window[:, names.index(name)] == pytest.approx((recent - recent.mean()) / recent.std(), abs=1e-3)
    assert window[:, -1] * 390 == pytest.approx([*range(380, 390), *range(11)])  # over the night


def test_a_halt_gives_a_window_of_zeros_and_no_gap():
    bars = drifting("AB")
    halted = (bars["symbol"] == "A") & bars["time"].between(MINUTES[500], MINUTES[540])
    windows = Windows(build_panel(Dataset(bars[~halted]), "us"), input_names(True), 21)
    assert windows.ready[60:].all()
    assert not windows.at(np.array([540]), np.array([0]))[0, :, :5].any()


def test_real_windows_have_the_same_bits_from_any_trailing_window_and_no_jump_at_a_split(real_data):
    panel = load_panel(real_data / "us-minute", "us", ["AAPL", "GS"])
    (split,) = np.flatnonzero(panel.bars["split"][:, 0] == 4)
    panel, names = panel[split - 2_000 : split + 2_000], input_names(True, drifts=True)
    whole, both = Windows(panel, names, 21), np.array([0, 1])
    for row in [*range(500, len(panel), 173), 2_000, 2_005]:
        trailing = Windows(panel[row + 1 - CHUNK_HISTORY : row + 1], names, 21)
        np.testing.assert_array_equal(trailing.at(both * 0 + CHUNK_HISTORY - 1, both), whole.at(both * 0 + row, both))
    raw = whole.table[whole.ends[2_000, 0] - np.array([1, 0]), names.index("close")]
    assert abs(raw[1] / raw[0] - 1) < 0.05


def test_a_lucky_mean_return_earns_no_reward_and_a_real_one_does():
    minutes = MINUTES[:390]
    zigzag = 0.001 * (-1.0) ** np.arange(len(minutes))
    closes = {name: 50 * np.cumprod(1 + zigzag + drift) for name, drift in {"LUCKY": 5e-5, "REAL": 5e-4}.items()}
    panel = build_panel(Dataset(bars_of(closes, times=minutes)), "us")
    chance = _chance_returns(panel, None)
    assert chance == pytest.approx([5e-5, 0], abs=3e-6)

    def reward_of_holding(chance):
        data = TrainingData(panel, Terms(costs="none"), None, 1, None, chance)
        environment = MinuteEnv(data, Minute.Params(bell=None), np.array([[0, 1, len(panel)]]), 1, 1)
        environment.reset([])
        return sum(environment.step(np.array([Action.BUY]))[1].item() for _ in range(environment.length))

    assert reward_of_holding(0 * chance) == pytest.approx(390 * 5e-5, abs=0.002)
    assert reward_of_holding(chance) == pytest.approx(0, abs=0.002)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_the_training_environment_and_the_agent_keep_the_same_books(preset):
    panel = build_panel(Dataset(drifting()), "us")
    params, model = trained(panel[:2_000], preset=preset, rounds=2, min_order=1)
    agent = Minute(params, model)
    result = replay(agent, panel, first=pd.Timestamp(MINUTES[2_000], tz="UTC"))

    windows = Windows(panel, model.manifest.features, params.window, params.indicator_scale)
    data = TrainingData(panel, Terms(), windows, 1, read_facts(model, TradingCost).extra(panel), np.zeros(1))
    environment = MinuteEnv(data, params, np.array([[0, 2_000, len(panel)]]), 1, 1)
    environment.to(CPU)
    states = environment.reset([])
    for _ in range(environment.length):
        inputs = environment.inputs(torch.tensor(states[0]))
        values = agent._network(*(agent._for_each_seed(part.numpy()) for part in inputs))
        states, _, _ = environment.step(values.numpy().mean(axis=0).argmax(-1))
    assert result.performance.fills > 20
    assert (environment.equity[0], environment.broker.accounts["fills"][0]) == (
        result.performance.equity,
        result.performance.fills,
    )
    assert_together_as_alone("minute", {}, model, panel[:2_800], pd.Timestamp(MINUTES[2_000], tz="UTC"))


def test_it_is_all_in_by_day_and_flat_at_every_close(cli):
    save(drifting())
    assert cli(f"{TRAIN} {QUICK}").code == 0
    result = cli(f"replay {LATER} --json --out out").json
    fills = pd.read_csv("out/fills.csv", parse_dates=["time"]).set_index("time")
    held = fills["quantity"].cumsum()
    assert held.groupby(held.index.date).last().tolist() == [0] * 5
    assert f"{fills.loc['2019-11-29'].index[-1]:%H:%M}" == "17:55"  # a half day
    exposure = (held * fills["price"]).to_numpy() / pd.read_csv("out/equity.csv", index_col="time", parse_dates=True)[
        "equity"
    ].reindex(held.index)
    assert set(exposure.round(1)) == {-1, 0, 1}
    assert "The LSTM&#x27;s states" in Path("out/report.html").read_text()

    assert result["without_costs"]["total_return"] == cli(f"replay {LATER} --json --costs none").json["total_return"]
    even = cli(f"replay {LATER} --json --costs none --slippage {result['break_even_bps']}").json
    assert abs(even["total_return"]) < 0.03 * result["total_return"]


@pytest.mark.parametrize("settings", [QUICK, "--set preset=paper --set cells=4 --set rounds=1 --set warm_up=5"])
def test_the_daemon_keeps_the_books_of_replay_across_a_restart(cli, settings):
    bars = drifting("AB")
    save(bars[np.random.default_rng(0).random(len(bars)) > 0.03])
    assert cli(f"{TRAIN} {settings}").code == 0
    configure(a='agent = "minute", market = "us", interval = "1m", model = "model"')
    assert cli("run --from 2019-11-27 --to 2019-11-27").code == cli("run --from 2019-11-27 --to 2019-11-29").code == 0
    assert_same_books(cli, "a", f"{LATER} --from 2019-11-27 --to 2019-11-29")
    assert "Q of B" in cli("why a --at 2019-11-27T16:00").out


def test_through_a_real_split_the_daemon_keeps_the_books_of_replay(cli, real_data):
    data = f"--data {real_data}/us-minute --market us --symbols AAPL"
    train = f"train minute {data} --from 2020-07-01 --to 2020-07-31 --out model --seeds 2 --costs none"
    assert cli(f"{train} {QUICK} --set bell=none --set min_t=none").code == 0
    account = 'agent = "minute", market = "us", interval = "1m", model = "model", symbols = ["AAPL"]'
    configure(real_data / "us-minute", a=account)
    assert cli("run --from 2020-08-28 --to 2020-08-28").code == cli("run --from 2020-08-28 --to 2020-08-31").code == 0
    assert_same_books(cli, "a", f"minute {data} --model model --from 2020-08-28 --to 2020-08-31")


def test_without_shorting_it_is_long_or_flat_and_dust_is_flat(cli):
    save(drifting(["BTC/USDT"], pd.date_range("2019-11-20", periods=6_000, freq="min")))
    assert cli(f"{TRAIN} {QUICK} --market crypto").code == 0
    configure(a='agent = "minute", market = "crypto", interval = "1m", model = "model"')
    assert cli("run --from 2019-11-24 --to 2019-11-24").code == 0
    notes = [note.split(" in ")[0] for (note,) in query("SELECT note FROM step ORDER BY bar")]
    assert set(notes) == {"go long", "stay long", "go flat", "stay flat"}
    assert all(later.startswith("stay") or later[3:] != earlier[3:] for earlier, later in pairwise(notes))


def test_it_trades_only_members_with_volume_and_a_later_listing_changes_nothing(cli):
    bars, span = drifting("ABC"), f"replay {LATER} --to 2019-11-26 --json"
    save(bars[bars["symbol"] == "A"])
    assert cli(f"{TRAIN} {QUICK}").code == 0
    alone = cli(span).json
    save(bars[(bars["symbol"] == "A") | (bars["time"] > "2019-11-27")])
    assert cli(span).json["equity"] == alone["equity"]

    members = pd.DataFrame({"index": "X", "symbol": list("ABC"), "left": pd.NaT})
    members["joined"] = pd.to_datetime(["2019-01-01", "2019-01-01", "2019-11-27"])
    save(bars.assign(volume=bars["volume"].where(bars["symbol"] != "B")), members=members)
    assert cli(f"{span} --universe X --out out").code == 0
    assert set(pd.read_csv("out/fills.csv")["symbol"]) == {"A"}


@pytest.mark.parametrize(("symbols", "accounts"), [(1, 2), (1, 32), (17, 32), (20, 32)])
def test_a_pass_plays_nearly_every_bar_and_always_the_newest(symbols, accounts):
    panel, params = planted("noise", 0, 3, symbols, 10, 0, intraday=True), Minute.Params()
    spans = np.array([(column, 100, len(panel)) for column in range(symbols)])
    environment = MinuteEnv(TrainingData(panel, Terms(), None, 1, None, None), params, spans, 1, accounts)
    starts = environment.reset([])[0, :, 0]
    assert starts.max() + environment.length == len(panel) - 1
    assert len(starts) * environment.length > 0.97 * symbols * (len(panel) - 101)


def test_later_data_does_not_change_the_model(cli):
    bars, settings = drifting(), "--set preset=paper --set rounds=1 --set warm_up=5 --overwrite"
    save(bars)
    cli(f"{TRAIN} {settings}")
    before = Model.load(Path("model")).tensors
    bars.loc[bars["time"] > "2019-11-23", ["open", "high", "low", "close"]] *= 2
    save(bars)
    cli(f"{TRAIN} {settings}")
    np.testing.assert_equal(Model.load(Path("model")).tensors, before)


def test_bad_input_is_refused_with_the_fix(cli):
    save(bars_of(walks(0, 1_100)))
    assert cli(TRAIN).refused("intraday bars", "1d")
    save(drifting(["600001.SH"]))
    assert cli(f"{TRAIN} --market cn").refused("T+1", "us or crypto")
    save(drifting())
    assert cli(f"{TRAIN} --to 2019-11-18").refused("bars to learn from", "longer span")
    assert cli(f"{TRAIN} {QUICK}").code == 0
    save(drifting().drop(columns="volume"))
    assert cli(f"replay {LATER}").refused("reads volume")
    save(drifting(times=MINUTES[::5]))
    assert cli(f"replay {LATER}").refused("trained on 1m us bars", "5m")
