"""ISTG's portfolios, with a small model that was trained and replayed before it had the portfolio builder."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from paperdesk.plugins.istg.agent import Istg

from paperdesk import InputError, Range, Terms
from paperdesk.evaluation.agent_spec import AgentSpec
from paperdesk.evaluation.search import SearchSpace
from paperdesk.learning.model import Model
from paperdesk.loading import make_agent
from paperdesk.replay import replay
from tests.planted import planted
from tests.together import assert_together_as_alone

STORED = Path(__file__).parent / "stored"
UNLIMITED = dict.fromkeys(["top", "breadth", "buffer", "max_weight", "max_participation", "stop_loss", "take_profit"])
BOTH_RULES = pytest.mark.parametrize("portfolio", ["optimized", "equal"])


@pytest.fixture(scope="module")
def panel():
    return planted("regimes", 1, 160, 8, 25, 0.45)


def traded(panel, portfolio="optimized", **params):
    agent = make_agent("istg", UNLIMITED | {"portfolio": portfolio} | params, Model.load(STORED))
    return replay(agent, panel, check=False)


def holdings(result):
    changes = result.fills.pivot_table("quantity", "time", "symbol", "sum", fill_value=0)
    return (changes.cumsum() > 0).sum(axis=1)


def test_a_stored_model_makes_the_fills_that_it_made(panel):
    fills = replay(make_agent("istg", {}, Model.load(STORED)), panel, Terms(costs="none")).fills
    assert fills[["time", "symbol", "quantity"]].to_csv(index=False) == (STORED / "fills.csv").read_text()


@BOTH_RULES
def test_its_seeds_trade_together_as_each_does_alone(panel, portfolio):
    model, generator = Model.load(STORED), np.random.default_rng(0)
    tensors = {
        name: np.concatenate([values, values * generator.uniform(0.5, 1.5, values.shape).astype(values.dtype)])
        for name, values in sorted(model.tensors.items())  # a file gives them in any order
    }
    manifest = model.manifest.model_copy(update={"seeds": [0, 1]})
    model = replace(model, manifest=manifest, tensors=tensors | {"scale": model.tensors["scale"]})
    assert_together_as_alone("istg", UNLIMITED | {"portfolio": portfolio}, model, panel[:90])


def test_the_builder_is_the_default_and_the_presets_keep_the_sources_rule():
    assert Istg.Params().portfolio == "optimized"
    assert {(params.portfolio, params.top) for params in (Istg.Params(preset=n) for n in Istg.Params.presets)} == {
        ("equal", 10)
    }


def test_a_key_under_its_former_name_overrides_a_model_and_a_preset_and_can_be_searched():
    def params(**overrides):
        return make_agent("istg", overrides, Model.load(STORED)).params

    assert (params().max_weight, params(position_cap=0.2).max_weight, params(max_weight=0.4).max_weight) == (
        0.3,
        0.2,
        0.4,
    )
    assert Istg.Params(preset="paper", position_cap=0.2, order_cap=0.05) == Istg.Params(
        preset="paper", max_weight=0.2, max_participation=0.05
    )
    assert "max_weight" in SearchSpace(AgentSpec("istg", {}), {"position_cap": Range(0.1, 0.5)}).distributions
    with pytest.raises(InputError, match=r"industry_limit does not apply.*portfolio=optimized"):
        params(industry_limit=0.02)


def test_the_builder_keeps_its_limits_and_those_of_istg(panel):
    free = traded(panel)
    assert holdings(free).max() > 3
    assert holdings(traded(panel, top=3)).max() == 3
    assert holdings(traded(panel, breadth=0.25)).max() == 2
    assert traded(panel, max_turnover=8).performance.turnover <= 8 < free.performance.turnover
    with pytest.raises(InputError, match="needs industries"):
        traded(panel, industry_limit=0.1)
    assert traded(panel, top=2, buffer=0.05).performance.turnover < traded(panel, top=2).performance.turnover


@BOTH_RULES
def test_it_buys_only_after_a_rebalance_and_never_after_a_rise(panel, portfolio):
    result = traded(panel, portfolio, rebalance="weekly", max_rise=0.01)
    purchases, times = result.fills.query("quantity > 0"), result.equity.index
    rows = times.get_indexer(purchases["time"]) - 1
    columns = [panel.column(symbol) for symbol in purchases["symbol"]]
    weeks = times.isocalendar()["week"].to_numpy()
    later = rows[rows > rows.min()]  # the first purchase comes as soon as there are scores
    assert len(later) > 5
    assert (weeks[later] != weeks[later - 1]).all()
    closes = panel.bars["close"]
    assert (closes[rows, columns] <= 1.01 * closes[rows - 1, columns]).all()


@BOTH_RULES
def test_it_keeps_cash_in_a_falling_market_unless_told_not_to(portfolio):
    falling = planted("shared", 0, 160, 8, 1_000, 1)
    assert (falling.bars["close"][-1] < falling.bars["close"][0] / 2).all()
    assert traded(falling, portfolio).exposure.iloc[70:].mean() < 0.1
    assert traded(falling, portfolio, picky=False).exposure.iloc[70:].mean() > 0.9


@BOTH_RULES
def test_a_stock_that_the_broker_closed_stays_out_for_the_cool_off(portfolio):
    result = traded(planted("regimes", 1, 300, 5, 60, 1), portfolio, take_profit=0.2)
    orders = result.orders.assign(row=lambda table: result.equity.index.get_indexer(pd.Index(table["time"])))
    pairs = orders.query("cause == 'take profit'").merge(orders.query("quantity > 0"), on="symbol")
    gaps = np.array(pairs["row_y"] - pairs["row_x"])
    assert gaps[gaps >= 0].min() == 6  # five closes on which it may not ask, and then the next open
