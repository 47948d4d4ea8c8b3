"""The book of pairs."""

from dataclasses import replace
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from paperdesk.plugins.pairs.book import train as book_training
from paperdesk.plugins.pairs.book.cointegration import engle_granger
from paperdesk.plugins.pairs.book.inputs import POSITION, bar_returns
from paperdesk.plugins.pairs.book.network import ACTIONS
from paperdesk.plugins.pairs.book.selection import select
from paperdesk.plugins.pairs.params import PairsParams
from statsmodels.tsa.stattools import coint

from paperdesk import InputError, Terms, api
from paperdesk.files.dataset import Dataset
from paperdesk.learning.model import Model
from paperdesk.loading import make_agent
from paperdesk.market.build import build_panel
from paperdesk.replay import replay
from tests.daemon.helpers import assert_same_books, configure, save
from tests.markets import bars_of, panel_of, reverting_pair, walks
from tests.plugins.pairs import test_pairs as single
from tests.plugins.pairs.test_pairs import day

TINY = {"formation": 160, "reselect": 40, "windows": (5, 20), "rounds": 1, "episode": 8, "accounts": 4, "warm_up": 2}
TINY |= {"batch": 8, "memory": 200}
FIRST = 200  # the row from which the rules are tested
AT_5_PERCENT = -3.34  # the Engle-Granger statistic, from MacKinnon's tables


def train(panel, **params):
    return single.train(panel, preset="default", **params)


def planted(count, names=("AB", "CD", "EF"), seed=0):
    """Closes in which each two letters of `names` are a pair, unrelated to the others."""
    pairs = (reverting_pair(seed + number, count, half_life=3)[0].values() for number in range(len(names)))
    return {
        leg: closes for name, pair in zip(names, pairs, strict=True) for leg, closes in zip(name, pair, strict=True)
    }


@cache
def tiny_model():
    return train(panel_of(planted(FIRST), volume=1e9), **TINY)


def chosen_in(panel):
    chosen = select(bar_returns(panel), panel[-1:], PairsParams(), AT_5_PERCENT).chosen
    return [panel.symbols[a] + panel.symbols[b] for a, b in zip(chosen.a, chosen.b, strict=True)]


class TestSelection:
    def test_the_statistics_are_those_of_statsmodels(self):
        logs = np.log(np.column_stack(list((planted(300, ["AB"]) | walks(5, 300, "YZ")).values())))
        tests, pairs = engle_granger(logs), list(combinations(logs.T, 2))
        expected = [coint(a, b, maxlag=1, autolag=None)[0] for a, b in pairs]
        np.testing.assert_allclose(tests.statistic, expected, atol=1e-6)
        np.testing.assert_allclose(tests.hedge, [np.polyfit(b, a, 1)[0] for a, b in pairs], atol=1e-6)
        assert book_training.critical_value(0.05) == pytest.approx(AT_5_PERCENT, abs=0.01)

    def test_it_finds_the_planted_pairs_in_any_order_of_the_symbols(self):
        panel = panel_of(planted(500) | walks(9, 500, "STUVWXYZ"))
        assert sorted(chosen_in(panel)) == ["AB", "CD", "EF"]
        assert chosen_in(panel.only(panel.symbols[::-1])) == chosen_in(panel)

    def test_both_legs_are_of_one_industry_and_still_trade(self):
        closes = planted(500)
        closes["F"][-25:] = np.nan
        securities = pd.DataFrame({"symbol": list("ABCDEF"), "industry": ["oil", "oil", "oil", "gas", "gas", "gas"]})
        assert chosen_in(build_panel(Dataset(bars_of(closes), securities=securities), "us")) == ["AB"]


def play(panel, action="long", **params):
    """Replay with a network that always wants `action`. Return the agent, and the shares held after each bar."""
    agent = make_agent("pairs", {"stop_loss": None} | params, tiny_model())
    prepare = agent.prepare

    def scripted(*bars):
        prepare(*bars)
        agent._trader._policy.q_values = lambda states: np.eye(3)[[ACTIONS.index(action)] * len(states)]

    agent.prepare = scripted
    fills = replay(agent, panel, Terms(costs="none"), first=day(panel, FIRST)).fills
    fills["row"] = panel.clock["time"].searchsorted(fills["time"].to_numpy().view("i8"))
    traded = fills.pivot_table("quantity", "row", "symbol", "sum", observed=True)
    return agent, traded.reindex(index=range(len(panel)), columns=panel.symbols).fillna(0).cumsum()


def retirements(agent):
    return {each["pair"]: each["reason"] for each in agent.state["book"]["retired"]}


class TestRules:
    def test_each_pair_has_an_equal_share_of_the_gross_exposure(self):
        closes = planted(FIRST + 3)
        agent, held = play(panel_of(closes, volume=1e9), "short", gross=1.5)
        values = held.iloc[-1] * pd.DataFrame(closes).iloc[FIRST]
        assert np.sign(values).tolist() == [-1, 1] * 3
        np.testing.assert_allclose(values.abs().to_numpy().reshape(3, 2).sum(axis=1), 50_000, rtol=0.005)
        assert agent.state["status"]["open"] == {"A/B": "short", "C/D": "short", "E/F": "short"}

    def test_the_book_keeps_to_its_size_and_no_two_pairs_share_a_leg(self):
        closes = planted(FIRST + 3)
        closes["G"] = (closes["A"] * np.exp(np.random.default_rng(0).normal(0, 0.003, FIRST + 3))).round(2)
        closes["H"] = walks(3, FIRST + 3)["A"]
        for size, open_pairs in [(2, 2), (4, 3)]:
            agent, held = play(panel_of(closes, volume=1e9), book=size)
            assert len(agent.state["status"]["watched"]) == 5
            assert np.count_nonzero(held.iloc[-1]) == 2 * len(agent.state["status"]["open"]) == 2 * open_pairs

    @pytest.mark.parametrize(
        ("move", "params", "reason"),
        [(1.3, {}, "its spread broke away"), (0.8, {"stop_loss": 0.05, "break_at": None}, "it reached the stop-loss")],
    )
    def test_a_broken_pair_is_closed_at_the_next_open_and_the_others_stay(self, move, params, reason):
        closes = planted(FIRST + 12)
        closes["A"][FIRST + 5 :] *= move
        agent, held = play(panel_of(closes, volume=1e9), **params)
        assert retirements(agent) == {"A/B": reason}
        assert held.loc[FIRST + 5].all()
        assert not held.loc[FIRST + 6 :, ["A", "B"]].any(axis=None)
        assert held.loc[FIRST + 1 :, list("CDEF")].all(axis=None)

    def test_a_halted_leg_holds_up_nothing_else_and_is_closed_when_it_trades_again(self):
        closes = planted(FIRST + 20)
        closes["B"][FIRST + 3 : FIRST + 15] = np.nan
        agent, held = play(panel_of(closes, volume=1e9), break_at=None)
        assert retirements(agent) == {"A/B": "a leg stopped trading"}
        assert held.loc[FIRST + 14].astype(bool).tolist() == [False, True, True, True, True, True]
        assert held.iloc[-1].astype(bool).tolist() == [False, False, True, True, True, True]

    def test_a_pair_whose_leg_leaves_the_universe_is_closed(self):
        panel = panel_of(planted(FIRST + 8), volume=1e9)
        bars = panel.bars.copy()
        bars["member"][FIRST + 4 :, panel.column("D")] = False
        agent, held = play(replace(panel, bars=bars))
        assert retirements(agent) == {"C/D": "a leg left the universe"}
        assert held.iloc[-1].astype(bool).tolist() == [True, True, False, False, True, True]

    def test_a_pair_is_chosen_only_once_its_past_shows_it_and_dropped_when_that_no_longer_does(self):
        closes, stranger = planted(520), walks(7, 520)["A"]
        closes["D"][:FIRST] = stranger[:FIRST] * closes["D"][FIRST] / stranger[FIRST]
        closes["F"][FIRST:] = stranger[FIRST:] * closes["F"][FIRST] / stranger[FIRST]
        agent, held = play(panel_of(closes, volume=1e9), break_at=None)
        opened = held["D"].ne(0).idxmax()
        assert opened > FIRST + 40
        assert (opened - FIRST) % 40 == 1  # the bar after a selection
        assert retirements(agent)["E/F"] == "it is no longer chosen"
        assert sorted(agent.state["status"]["open"]) == ["A/B", "C/D"]

    def test_without_a_pair_it_stays_flat_and_says_why(self):
        panel, agent = panel_of(walks(1, FIRST + 3, "XYZ")), make_agent("pairs", {"learn_daily": True}, tiny_model())
        assert replay(agent, panel, first=day(panel, FIRST)).performance.fills == 0
        assert "It watches 0 of the 3 tested" in agent.state["status"]["text"]


def test_trading_shows_the_network_what_training_did(monkeypatch):
    environments, build = [], book_training.BookEnv
    monkeypatch.setattr(book_training, "BookEnv", lambda *a, **k: environments.append(a[-1]) or build(*a, **k))
    panel = panel_of(planted(FIRST + 41), volume=1e9)
    agent = make_agent("pairs", {"break_at": None}, train(panel, **TINY))
    prepare, seen = agent.prepare, []

    def watched(*bars):
        prepare(*bars)
        agent._trader._policy.q_values = lambda states: seen.append(states) or np.zeros((len(states), 3))

    agent.prepare = watched
    replay(agent, panel[:-1], first=day(panel, FIRST), check=False)
    (episodes,) = environments
    learned = episodes.states[episodes.row == FIRST, :-1, :POSITION]
    assert learned.shape == (3, 40, 5)
    np.testing.assert_allclose(np.stack(seen, axis=1)[..., :POSITION], learned, atol=1e-6)


@pytest.mark.parametrize(
    ("given", "symbols", "selection", "windows"),
    [
        ({}, 3, "book", (20, 60)),
        ({}, 2, "strict", (5, 200)),
        ({"book": 1}, 2, "book", (20, 60)),
        ({"pool": 4, "windows": [9]}, 30, "strict", (9,)),
        ({"preset": "paper"}, 30, "paper", (200,)),
    ],
)
def test_two_symbols_or_a_single_pairs_keys_ask_for_one_pair(given, symbols, selection, windows):
    params = PairsParams.model_validate(given).for_training(symbols)
    assert (params.selection, params.windows) == (selection, windows)
    assert params.for_training(2) == params.for_training(3) == params


def test_keys_that_the_model_would_not_read_are_refused():
    with pytest.raises(InputError, match="book applies only to a book"):
        train(panel_of(planted(300)), selection="strict", book=5)
    with pytest.raises(InputError, match="pool applies only to a single pair"):
        train(panel_of(planted(300)), pool=4, book=5)


def test_a_model_from_before_the_book_keeps_its_single_pair():
    panel = panel_of(planted(400))
    model = single.train(panel[:300], **single.QUICK)
    new_keys = {"book", "watch", "formation", "reselect", "min_return_correlation", "hurdle", "averaging"}
    params = {key: value for key, value in model.manifest.params.items() if key not in new_keys}
    older = Model(model.manifest.model_copy(update={"params": params | {"preset": "default"}}), model.tensors)
    now, then = (replay(make_agent("pairs", {}, each), panel, first=day(panel, 300)) for each in (model, older))
    assert then.fills["symbol"].nunique() == 2
    assert then.curve.tolist() == now.curve.tolist()


def test_evaluate_sets_a_ggr_book_of_the_same_size_beside_it():
    history = api.load(bars_of(planted(300), volume=1e9), "us")
    first = day(history.panel(), 230)
    table = api.evaluate("pairs", history, params=TINY | {"book": 2}, test_from=first, folds=1, seeds=1).table
    ggr = {"top": 2, "together": False}
    matched = make_agent("pairs", {"book": 2}, tiny_model()).baseline_params("ggr", history.panel())
    assert ggr.items() <= matched.items()
    expected = api.replay("ggr", history, first, params=ggr).result.performance.total_return
    assert table.loc["ggr", "total_return"] == pytest.approx(expected)
    assert expected != 0


@pytest.mark.slow
def test_it_earns_on_planted_pairs_and_nothing_on_stocks_that_only_move_alike():
    panel = panel_of(planted(1_500) | walks(9, 1_500, "WXYZ"), volume=1e9)
    model = train(panel[:1_000], rounds=3, accounts=32, batch=128)
    assert replay(make_agent("pairs", {}, model), panel, first=day(panel, 1_000)).performance.sharpe > 3

    runs = []
    for seed in range(8):
        sector = walks(100 + seed, 700)["A"] / 50
        closes = {name: (own * sector).round(2) for name, own in walks(seed, 700, "ABCDEFGHIJKL", 0.006).items()}
        runs.append(replay(make_agent("pairs", {}, model), panel_of(closes, volume=1e9)).performance)
    returns = np.array([run.total_return for run in runs])
    assert sum(run.fills for run in runs) > 100
    assert returns.mean() < 2.5 * returns.std(ddof=1) / len(returns) ** 0.5


@pytest.mark.slow
def test_the_daemon_keeps_the_book_across_restarts_as_replay_does_and_it_passes_check(cli):
    closes = planted(640) | walks(9, 640, "YZ")
    closes["A"][545:] *= 1.3
    closes["D"][560:572] = np.nan
    save(bars_of(closes, volume=1e7))
    data = "--data data --market us"
    brief = "--seeds 2 --set rounds=2 --set accounts=16 --set batch=64 --set reselect=30"
    assert cli(f"train pairs {data} --to 2017-12-29 {brief} --out model").code == 0
    account = 'agent = "pairs", market = "us", model = "model"'
    configure(one=account, learning=f"{account}, params.learn_daily = true")
    for last in ("2018-02-06", "2018-03-05", "2018-06-01"):
        assert cli(f"run --from 2018-01-02 --to {last}").code == 0
    replayed = f"pairs {data} --from 2018-01-02 --to 2018-06-01 --model model"
    assert_same_books(cli, "one", replayed)
    assert_same_books(cli, "learning", f"{replayed} --set learn_daily=true")
    assert "It last retired" in " ".join(cli("status").out.split())
    assert cli("verify").code == 0
    assert cli(f"check pairs {data} --model model --json").json["ok"]
