"""ISTG's features, frames, rewards and portfolio rules, against direct calculations."""

import numpy as np
import pandas as pd
import pytest
import talib
import torch
from paperdesk.plugins.istg import states as fields
from paperdesk.plugins.istg.env import EvalEnv, TrainEnv, fit_reward_scale
from paperdesk.plugins.istg.equal import rebalance
from paperdesk.plugins.istg.feature_table import FeatureTable
from paperdesk.plugins.istg.features import SERIES, market_features, market_names
from paperdesk.plugins.istg.params import IstgParams
from paperdesk.plugins.istg.states import AccountArrays
from paperdesk.plugins.istg.tradability import Tradability
from paperdesk.plugins.istg.train import add_best_episodes, add_demonstrations, prepare_data, train_istg

from paperdesk import Terms, load_panel
from paperdesk.files.dataset import Dataset
from paperdesk.learning.dqn.replay_buffer import ReplayBuffer
from paperdesk.learning.training import Training
from paperdesk.market.build import build_panel
from paperdesk.market.indicator_chunks import CHUNK_HISTORY
from tests.markets import bars_of, panel_of, walks

PAPER = {"preset": "paper", "macro": False, "accounts": 1, "memory": 1_000}
A, B = "600001.SH", "600002.SH"


def data_of(closes, costs="none", **params):
    params, panel = IstgParams(**params), panel_of(closes, "cn", volume=1e9)
    training = Training("istg", panel, 0, terms=Terms(costs=costs))
    return prepare_data(params, training, range(len(panel)))[0], params


def env_on(prices, **params):
    """One account, from the first of these prices on. Each day opens at the close before."""
    closes = {A: [*walks(0, 130)["A"] / 200 + 9.75, 10, *prices], B: np.full(131 + len(prices), 10.0)}
    data, params = data_of(closes, **PAPER | params)
    env = EvalEnv(data, params, range(131, len(data.panel)), np.array([0]), seeds=1)
    return env, env.reset([])


def act(env, lots):
    states, rewards, _ = env.step(np.array([[10 + lots]]))
    return states, rewards.item()


def test_the_paper_has_37_features_which_equal_plain_ones():
    bars = bars_of(walks(1, 300), volume=np.arange(300) * 10 + 1e6)
    days = pd.DatetimeIndex(bars["time"].unique())
    releases = [pd.DataFrame({"series": name, "date": days, "value": np.arange(300.0) + 100}) for name in SERIES]
    releases = pd.concat(releases).assign(known_at=lambda table: table["date"] + pd.Timedelta(hours=30))
    panel = build_panel(Dataset(bars, series=releases), "us", SERIES)
    names = market_names(IstgParams(preset="paper"), volume=True)
    assert 6 + len(names) == 37

    own = bars[bars["symbol"] == "B"]
    close, last = own["close"], dict(zip(names, market_features(panel, names, ["A", "B"])[-1, 1], strict=True))
    now, averages = close.iloc[-1], [close.ewm(span=span).mean().iloc[-1] for span in (12, 26)]
    expected = {
        "stock": 1,
        "month": days[-1].month,
        "high": own["high"].iloc[-1] / close.iloc[-2],
        "20-day return": now / close.iloc[-21] - 1,
        "value traded": np.log(now * own["volume"].iloc[-1]),
        "SMA 60": close.tail(60).mean() / now,
        "MACD": (averages[0] - averages[1]) / now,
        "lower band": (close.tail(20).mean() - 2 * close.tail(20).std(ddof=0)) / now,
        "RSI": talib.RSI(close.to_numpy(), 14)[-1],
        "M2 growth": 398,  # today's figure is not out yet
        "index 20-day return": 398 / 378 - 1,
    }
    assert {name: last[name] for name in expected} == pytest.approx(expected, rel=1e-3)


def test_the_anomalies_equal_those_of_pandas_from_the_sixtieth_day_on():
    bars = bars_of(walks(1, 300), volume=np.random.default_rng(0).integers(1e5, 1e6, 300))
    names = market_names(IstgParams(), volume=True)
    features = pd.DataFrame(market_features(build_panel(Dataset(bars), "us"), names, [])[:, 1], columns=names)
    own = bars[bars["symbol"] == "B"].reset_index()
    returns, value = own["close"].pct_change(), own["close"] * own["volume"]
    expected = {
        "20-day intraday return": (own["close"] / own["open"] - 1).rolling(20).mean(),
        "best day": returns.rolling(20).max(),
        "close over 60-day high": own["close"] / own["high"].rolling(60).max(),
        "10-day price-volume correlation": own["high"].rolling(10).corr(own["volume"]),
        "60-day value variation": value.rolling(60).std() / value.rolling(60).mean(),
        "illiquidity": np.log((returns.abs().rolling(20).mean() + 1e-4) / value.rolling(20).mean()),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(features[name], values, rtol=1e-3, atol=1e-5, err_msg=name)
    assert features[59:].notna().all(axis=None)


def test_a_narrow_universe_has_its_own_defaults_which_yield_to_the_users():
    def chosen(symbols, **given):
        params = IstgParams(**given).for_training(symbols)
        return params.anomalies, params.max_turnover

    assert [chosen(100), chosen(99), chosen(99, anomalies=True, max_turnover=30)] == [
        (True, 30),
        (False, 120),
        (True, 30),
    ]
    stored = IstgParams().for_training(99).model_dump()
    assert not IstgParams(**stored | {"portfolio": "equal"}).is_optimized


def test_real_features_have_the_same_bits_from_any_trailing_window(real_data):
    symbols = pd.read_parquet(real_data / "cn-2006-2020/bars.parquet", columns=["symbol"])["symbol"].unique()[:12]
    panel = load_panel(real_data / "cn-2006-2020", "cn", list(symbols), series=SERIES)
    names = market_names(IstgParams(macro=True), volume=True)
    whole = market_features(panel, names, [])
    assert np.isfinite(whole[100:, :, names.index("loan rate")]).all()
    for row in range(500, len(panel), 301):
        window = panel[row + 1 - CHUNK_HISTORY : row + 1]
        np.testing.assert_array_equal(market_features(window, names, [])[-1], whole[row])


@pytest.mark.parametrize("first", [0, 190])
def test_late_rows_and_the_table_of_listed_stocks_have_the_bits_of_the_whole_span(first, monkeypatch):
    closes = walks(0, 500, symbols="ABC")
    closes["B"][:260] = np.nan
    panel, names = panel_of(closes), market_names(IstgParams(), volume=False)
    whole = market_features(panel, names, [])
    assert np.isfinite(whole[-1]).all()
    monkeypatch.setattr("paperdesk.market.indicator_chunks._SYMBOLS_AT_ONCE", 2)
    np.testing.assert_array_equal(market_features(panel, names, [], 499)[499], whole[499])
    table = FeatureTable(panel, names, [], first)
    np.testing.assert_array_equal(table[np.arange(first, 500)[:, None], np.arange(3)], whole[first:])
    assert len(table.values) == 2 * (500 - first) + 240


def test_a_training_that_frees_its_warm_up_makes_the_same_model():
    params = IstgParams(rounds=1, episode=25, accounts=8, batch=16)
    panels = [panel_of(walks(0, 600, symbols="ABCD")) for _ in range(2)]
    kept, freed = (
        train_istg(params, Training("istg", panel, 300, owns_bars=owns))
        for panel, owns in zip(panels, (False, True), strict=True)
    )
    assert (freed.digest, freed.manifest.fingerprint) == (kept.digest, panels[0].fingerprint())


def test_frames_are_four_shifted_windows_that_begin_by_repeating_the_first_day():
    env, states = env_on(np.full(40, 10.0))
    seen = []
    for day in range(30):
        frames = env.inputs(torch.tensor(states))[0][0, 0].numpy()
        seen.append(frames[-1, :, -1])
        assert np.array_equal(seen[-1][6:], env.data.features[131 + day, 0])
        history = np.array([seen[0]] * 22 + seen)[-23:]
        assert np.array_equal(frames, np.stack([history[shift : shift + 20] for shift in range(4)], axis=-1))
        states, _ = act(env, 5)
    # 145 lots at 10 yuan: cash and equity over three times the capital, shares over equity, five lots just filled.
    assert seen[-1][:6] == pytest.approx([0.855 / 3, 0.145, 1 / 3, 0.5, 0.75, 0])


@pytest.mark.parametrize(
    ("reward", "gains"),
    [("value", [1_000, -1_500]), ("return", [1_000, -1_500 / 1.001]), ("trade", [1_000, -500])],
)
def test_the_three_rewards_with_their_deductions(reward, gains):
    env, _ = env_on([10, 11, 10, 10, 10], reward=reward)
    scale = 1.001 if reward == "return" else 1
    assert act(env, 10)[1] * 10_000 == pytest.approx(gains[0] - 0.001 * 10_000)
    assert act(env, 5)[1] * 10_000 == pytest.approx(gains[1] - (0.001 + 0.01) * 5_500 / scale)  # before a fall
    act(env, -10)
    assert act(env, -8)[1] * 10_000 == pytest.approx(-0.001 * 5_000 - 0.003 * 3_000, rel=1e-3)  # it had only 5 lots
    assert env.balances.cash == 1_000_000 - 500  # no penalty touched the cash


def test_the_mask_leaves_only_what_can_fill():
    env, states = env_on([10, 10, 10.8, np.nan, 10.8], mask=True, lot=30_000)

    def allowed():
        return fields.STEPS[np.isfinite(env.inputs(torch.tensor(states))[-1][0, 0].numpy())].tolist()

    assert allowed() == [0, 1, 2, 3]
    states, _ = act(env, 2)
    assert allowed() == [-2, -1, 0, 1]
    states, _ = act(env, 0)
    assert allowed() == [-2, -1, 0]  # it rose by 8%
    states, _ = act(env, 0)
    assert allowed() == [0]  # it is suspended


def test_an_episode_begins_with_no_ops_and_ends_at_a_loss_of_a_tenth():
    closes = {A: [*walks(0, 70)["A"] / 200 + 9.75, *10 * 0.99 ** np.arange(100)]}
    data, params = data_of(closes, **PAPER | {"accounts": 50, "start_held": 1})
    env = TrainEnv(data, params, range(170), seeds=1)
    states, waits, ends = env.reset([np.random.default_rng(0)]), 0, []
    assert set(states[0, :, fields.ROW]) == {59}
    for _ in range(22):
        waits += states[0, :, fields.WAITS]
        before = env.returns().copy()
        states, _, ended = env.step(np.full((1, 50), 10))
        ends.append(ended.all())
        if ended.any():
            break
    assert ends[-1]
    assert -0.1 < before.max() < -0.09
    assert (waits.min(), waits.max()) == (1, 20)
    assert set(states[0, :, fields.ROW]) == {59}


def test_known_values_are_the_rewards_that_the_broker_gives_and_the_best_that_follows():
    data, params = data_of({A: walks(2, 150)["A"]}, **PAPER | {"preset": "ev_mq", "no_ops": 0, "accounts": 21})
    env, every = TrainEnv(data, params, range(150), seeds=1), np.arange(21)[None]

    def after(*actions):
        states = env.reset([np.random.default_rng(0)])
        for action in actions:
            before = states
            states, rewards, _ = env.step(np.broadcast_to(action, (1, 21)))
        return before, states, rewards[0]

    states, next_states, _ = after(15, 10)
    expected = after(15, every)[2] + 0.95 * after(15, 10, every)[2].max()
    assert env.known_values(torch.tensor(states), torch.tensor(next_states))[0, 0].numpy() == pytest.approx(
        expected, abs=1e-6
    )


def test_only_a_shared_market_is_taken_out_of_the_rewards():
    own, market = walks(0, 2_000, "ABCDEF"), walks(1, 2_000, volatility=0.03)["A"]
    apart, together = panel_of(own), panel_of({name: prices * market for name, prices in own.items()})
    assert fit_reward_scale(apart, range(2_000), IstgParams()).hedged < 0.05
    reward_scale = fit_reward_scale(together, range(2_000), IstgParams(hedge=1, horizon=1))
    assert reward_scale.hedged == pytest.approx(0.97, abs=0.02)
    assert reward_scale.unit == pytest.approx(0.012 * 1.2**0.5, rel=0.05)


def test_good_episodes_are_those_that_earned_most():
    data, params = data_of(walks(0, 400, (A, B)), good_episodes=2, accounts=16, episode=8, hedge=0)
    buffer = ReplayBuffer(2, 1_000, fields.STATE_SIZE, 1, prioritised=False)
    add_best_episodes(buffer, TrainEnv(data, params, range(400), seeds=2), [0, 1])
    assert len(buffer) == 2 * 16 * 8 // 4
    for rows in buffer.rows[:, : len(buffer)].numpy():
        totals = np.add.reduceat(rows[:, -2], np.flatnonzero(np.diff(rows[:, fields.ROW], prepend=0) != params.horizon))
        assert totals[:-1].tolist() == sorted(totals[:-1], reverse=True)
        assert totals[-2] > 0


def test_demonstrations_prefill_the_buffer_with_their_trades(tmp_path):
    data, params = data_of(walks(0, 150, (A, B)), **PAPER | {"accounts": 2})
    script = tmp_path / "orders.csv"
    script.write_text(f"time,symbol,quantity\n{data.panel.label(80)},{B},1300\n{data.panel.label(90)},{B},-400\n")
    buffer = ReplayBuffer(1, 1_000, fields.STATE_SIZE, 1, prioritised=False)
    add_demonstrations(buffer, TrainEnv(data, params, range(150), seeds=1), script)
    rows = buffer.rows[0, : len(buffer)].numpy()
    assert set(rows[:, fields.COLUMN]) == {1}
    assert {row[fields.ROW]: row[-3] - 10 for row in rows if row[-3] != 10} == {80: 10, 81: 3, 90: -4}


def changes(scores, held=(0, 0, 0, 0), floor=0.0, params=None, **stocks):
    """Four symbols at 10, for two places in an account of 1,000,000. `held` are weights."""
    usual = {
        "close": 10.0,
        "split": 1.0,
        "traded": 1e9,
        "smallest": 1_000.0,
        "member": True,
        "buyable": True,
        "known_days": 1,
    }
    stocks = Tradability(**{name: np.broadcast_to(value, 4) for name, value in (usual | stocks).items()})
    balances = AccountArrays(
        1e6, np.array([1e6 * (1 - sum(held))]), np.array([1e6]), np.array(held) * 1e5, np.full(4, 10.0)
    )
    params = IstgParams(top=2, breadth=1, **params or {})
    return rebalance(params, np.array(scores) / 100, balances, stocks, 0.001, floor)


def test_the_portfolio_rules():
    assert changes([1, 3, 2, -1]) == {1: 0.5, 2: 0.5}
    assert changes([1, -3, -2, -1]) == {0: 0.5}
    assert changes([1, -3, -2, -1], floor=-np.inf) == {0: 0.5, 3: 0.5}
    assert changes([1, 3, 2, -1], buyable=[True, False, True, True]) == {2: 0.5, 0: 0.5}
    assert changes([1, 3, 2, -1], traded=[1e9, 2e6, 1e9, 1e9]) == {1: 0.2, 2: 0.5}  # a tenth of what it traded
    assert changes([1, 3, 2, -1], smallest=[1e3, 6e5, 1e3, 1e3]) == {2: 0.5, 0: 0.5}  # a lot costs too much

    assert changes([1, 3, 2, -1], params={"max_weight": 0.1}) == {1: 0.1, 2: 0.1}

    half = (0.5, 0.5, 0, 0)
    assert changes([1.1, 3, 2, 0], half) == {}
    assert changes([0.9, 3, 2, 0], half) == {0: 0, 2: 0.49}
    assert changes([-0.1, 3, -1, -1], half) == {}  # a sale would cost more
    assert changes([-0.3, 3, -1, -1], half) == {0: 0}
    assert changes([np.nan, -3, 2, 1], half) == {1: 0, 2: 0.49}  # missing data is no reason to sell
    assert changes([-3, 3, 2, 1], half, traded=[0, 1e9, 1e9, 1e9]) == {}
    assert changes([np.nan, 3, 2, 1], half, member=[False, True, True, True]) == {0: 0, 2: 0.49}
    assert changes([3, 3, 0, 0], (0.8, 0.2, 0, 0)) == {0: 0.5, 1: 0.494}
