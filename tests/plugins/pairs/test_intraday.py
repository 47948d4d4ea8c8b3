"""Pairs on intraday bars."""

from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from paperdesk.plugins.pairs.features import Pair, pair_features
from paperdesk.plugins.pairs.pace import step_bars
from paperdesk.plugins.pairs.params import PairsParams
from paperdesk.plugins.pairs.train import _select_pairs
from scipy.signal import lfilter

from paperdesk.files.dataset import Dataset
from paperdesk.learning.model import Model
from paperdesk.loading import make_agent
from paperdesk.market.build import build_panel
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import day_number
from paperdesk.replay import replay
from tests.daemon.helpers import assert_same_books, configure, save
from tests.markets import bars_of
from tests.plugins.pairs.test_pairs import QUICK, train


def intraday_bars(minutes, days, half_life=None, seed=0, others="YZ"):
    """Prices with overnight gaps, from 2 January 2019. With a `half_life` in bars, A and B are a pair."""
    first, generator = day_number(date(2019, 1, 2)), np.random.default_rng(seed)
    labels = calendar_of("us").labels(first, first + days, 60 * minutes)
    is_opening = np.diff(labels, prepend=labels[0]) > 60 * minutes
    moves = generator.normal(size=(2 + len(others), len(labels)))
    moves *= np.where(is_opening, 0.006, 0.012 * (minutes / 390) ** 0.5)
    logs = moves.cumsum(axis=1)
    if half_life:
        logs[1] = logs[0] + lfilter([1], [1, -(0.5 ** (1 / half_life))], moves[1] / 2)
    closes = dict(zip("AB" + others, (100 * np.exp(logs)).round(2), strict=True))
    return bars_of(closes, times=pd.to_datetime(labels, unit="s"), volume=1e6)


def panel_from(bars):
    return build_panel(Dataset(bars), "us")


def selected(panel):
    boundary = len(panel) * 4 // 5
    pairs = _select_pairs(panel, range(boundary), range(boundary, len(panel)), PairsParams(preset="single")).pairs
    return str(pairs[0]) if pairs else None


def test_a_planted_pair_is_found_though_single_minutes_stray_far_and_none_in_noise():
    bars = intraday_bars(1, 40, half_life=10)
    bars.loc[bars.index[bars["symbol"] == "A"][-100], ["close", "high"]] *= 1.01
    assert selected(panel_from(bars)) == "A/B"
    assert [selected(panel_from(intraday_bars(5, 60, seed=seed))) for seed in range(4)] == [None] * 4


@pytest.mark.parametrize(("half_life", "fewest", "most"), [(4, 1, 1), (30, 5, 7), (5_000, 14, 14)])
def test_a_step_is_a_fifth_of_the_half_life_within_a_quarter_of_the_span(half_life, fewest, most):
    panel = panel_from(intraday_bars(5, 209, half_life, others=""))
    assert fewest <= step_bars(Pair("A", "B", 1, 1), panel, 200, 200) <= most


def test_windows_count_steps_and_a_trailing_window_gives_the_same_bits():
    panel, params = panel_from(intraday_bars(15, 20, 10, others="")), PairsParams(windows=(5, 30))
    pair = Pair("A", "B", 1, 1)
    features, spread = pair_features(pair, panel, params, 7), pair.log_spread(panel)[::-7][:30]
    assert features[-1, 1] == pytest.approx((spread[0] - spread.mean()) / spread.std(ddof=1))
    assert np.isnan(features[:, 1]).sum() == 29 * 7
    window = replace(panel[-29 * 7 - 1 :], warm_up=29 * 7)
    assert pair_features(pair, window, params, 7)[-1].tolist() == features[-1].tolist()


def test_training_steps_as_replay_does_and_keeps_a_symbol_that_misses_the_first_bar():
    panel = panel_from(intraday_bars(15, 90, 20).iloc[1:])
    model = train(panel, **QUICK, every=4)
    assert (model.manifest.facts["pair"]["a"], model.manifest.facts["every"]) == ("A", 4)
    result = replay(make_agent("pairs", {"seed": 1}, model), panel, first=model.manifest.validate_from)
    assert set(result.journal["row"][result.journal["quantity"] != 0] % 4) == {1}
    assert result.performance.total_return == model.manifest.metrics["validation return"][1]


@pytest.mark.slow
def test_it_earns_on_a_planted_spread_after_costs():
    panel = panel_from(intraday_bars(5, 365, half_life=60))
    model = train(panel[: panel.rows(date(2019, 9, 3)).start], rounds=8)
    assert replay(make_agent("pairs", {}, model), panel, first=date(2019, 9, 3)).performance.sharpe > 2


@pytest.mark.slow
def test_the_daemon_trades_as_replay_does_and_both_agents_pass_check(cli):
    save(intraday_bars(15, 150, half_life=15))
    data = "--data data --market us"
    assert cli(f"train pairs {data} --to 2019-04-30 --seeds 1 --set rounds=3 --out model").code == 0
    assert Model.load(Path("model")).manifest.facts["every"] > 1
    configure(
        pairs='agent = "pairs", market = "us", interval = "15m", model = "model", params.learn_daily = true',
        ggr='agent = "ggr", market = "us", interval = "15m"',
    )
    for last in ("2019-05-07", "2019-05-17"):
        assert cli(f"run --from 2019-05-01 --to {last}").code == 0
    span = "--from 2019-05-01 --to 2019-05-17"
    assert_same_books(cli, "pairs", f"pairs {data} {span} --model model --set learn_daily=true")
    assert_same_books(cli, "ggr", f"ggr {data} {span}")
    assert cli("verify").code == 0
    assert cli(f"check pairs {data} --model model --json").json["ok"]
    assert cli(f"check ggr {data} --json").json["ok"]
