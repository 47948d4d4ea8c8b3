"""The benchmark `equal`, against known answers and against an account that holds the same."""

import json

import numpy as np
import pandas as pd
import pytest

from paperdesk import InputError, Terms
from paperdesk.evaluation.benchmarks import EqualWeightIndex
from paperdesk.files.dataset import Dataset
from paperdesk.loading import make_benchmark
from paperdesk.market.build import build_panel
from paperdesk.metrics.equal_weights import EqualWeights
from paperdesk.replay import replay
from tests.markets import bars_of, panel_of, walks
from tests.traps import minutes, sessions

NAN = np.nan


def levels_of(panel, terms=None):
    return EqualWeights(panel[:0], terms or Terms()).advance(panel, range(len(panel)))


def with_securities(closes, **facts):
    """A US panel whose symbol B has these facts."""
    securities = pd.DataFrame([{"symbol": "B", **facts}])
    return build_panel(Dataset(bars_of(closes, times=sessions(len(closes["A"]))), securities=securities), "us")


def test_it_earns_the_mean_return_with_dividends():
    closes = pd.DataFrame(walks(0, 30, "ABC"))
    panel = panel_of(closes.to_dict("list"), actions=[{"symbol": "A", "date": "2016-01-06", "dividend": 1.0}])
    returns = closes.pct_change().fillna(0)
    returns.loc[2, "A"] = closes.loc[2, "A"] / (closes.loc[1, "A"] - 1) - 1
    np.testing.assert_allclose(levels_of(panel), (1 + returns.mean(axis=1)).cumprod())


def test_within_a_session_it_holds_and_slices_change_no_bit():
    times = minutes(3 * 390)
    closes = pd.DataFrame(walks(0, len(times), volatility=0.002))
    panel = build_panel(Dataset(bars_of(closes.to_dict("list"), times=times)), "us")
    ends = [0, 389, 779, 1169]
    whole = levels_of(panel)
    np.testing.assert_allclose(whole[ends], (1 + closes.loc[ends].pct_change().fillna(0).mean(axis=1)).cumprod())

    state, parts = None, []
    for rows in range(1), range(1, 390), range(390, 391), range(391, 1170):
        portfolio = EqualWeights(panel[max(rows.start - 1, 0) : rows.start], Terms(), state)
        parts.append(portfolio.advance(panel, rows))
        state = json.loads(json.dumps(portfolio.state))
    assert np.concatenate(parts).tolist() == whole.tolist()


def test_a_suspended_holding_keeps_its_shares_and_takes_the_move_on_its_return():
    panel = panel_of({"A": [10, 10, 12, 15, 15], "B": [10, 10, NAN, NAN, 8]})
    assert levels_of(panel) == pytest.approx([1, 1, 1.1, 1.25, 1.15])


def test_a_stock_is_not_bought_while_it_is_suspended():
    panel = panel_of({"A": [10, 10, 11, 11], "B": [10, NAN, 12, 13.2]})
    assert EqualWeights(panel[:1], Terms()).advance(panel, range(1, 4)) == pytest.approx([1, 1.1, 1.155])


def test_st_counts_from_the_close_at_which_it_was_known():
    closes = {"600000": [10.0, 10.1, 10.1], "600001": [10, 9.5, 9.1]}
    bars = bars_of(closes).assign(is_st=[False] * 4 + [True] * 2, high=lambda bars: bars["high"] + 0.01)
    assert levels_of(build_panel(Dataset(bars), "cn")) == pytest.approx([1, 0.98, 0.98])


@pytest.mark.parametrize("is_dated", [True, False])
def test_a_new_listing_joins_after_a_year(is_dated):
    days = sessions(280)
    closes = {"A": np.full(280, 10.0), "B": np.append([NAN] * 10, 10 * 1.01 ** np.arange(270))}
    panel = with_securities(closes, **({"listed": days[10]} if is_dated else {}))
    held_sessions = (days[:-1] >= days[10] + pd.Timedelta(days=365)).sum()
    assert levels_of(panel)[-1] == pytest.approx(1.005**held_sessions)


@pytest.mark.parametrize(
    "facts",
    [
        {},
        {"delisted": sessions(9)[-1]},
        {"delisted": sessions(110)[-1]},
        {"delisted": sessions(9)[-1], "delisting_return": -0.2},
        {"delisted": sessions(9)[-1], "merged_into": "A", "merge_ratio": 0.5},
    ],
)
def test_a_stock_that_ends_costs_it_what_it_costs_an_account(facts):
    panel = with_securities({"A": [10] * 140, "B": [20] * 5 + [NAN] * 135}, **facts)
    terms = Terms(costs="none", delisting_haircut=0.55, cash=1e9)
    levels = levels_of(panel, terms)
    assert levels[-1] < 0.91
    np.testing.assert_allclose(levels, replay(make_benchmark(), panel, terms).curve / 1e9, rtol=1e-6)


def test_it_is_refused_without_members():
    securities = pd.DataFrame({"symbol": ["A"], "listed": sessions(1)})
    panel = build_panel(Dataset(bars_of({"A": [10, 11, 12]}), securities=securities), "us")
    with pytest.raises(InputError, match="has no members"):
        EqualWeightIndex().measure(panel, range(3), Terms())
