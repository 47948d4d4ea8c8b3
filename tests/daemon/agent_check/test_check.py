"""`check` finds each kind of fault, and none in the built-in agents."""

import json
from pathlib import Path

import numpy as np
import pytest
from paperdesk.daemon.agent_check.markets import simulated_markets, with_other_future

from tests.daemon.helpers import save
from tests.markets import bars_of, walks

FAULTY = Path(__file__).with_name("faulty.py")
SPAN = "--from 2024-01-22 --to 2024-03-05"


def checked(cli, agent, options=SPAN):
    outcome = cli(f"check --json {options}", agent)
    assert outcome.code in (0, 1), outcome.err
    report = json.loads(outcome.out)
    failed = {check["name"]: check for check in report["checks"] if check["result"] == "failed"}
    assert outcome.code == bool(failed) == (not report["ok"])
    return report, failed


@pytest.mark.parametrize(
    ("agent", "kinds", "bar", "words"),
    [
        ("ReadsTomorrow", ["future", "window"], None, "later bars"),
        ("RarelyReadsTomorrow", ["future", "window"], "2024-02-06", "'score'"),
        ("AvoidsDelistings", ["future"], "2024-01-22", "delisting"),
        ("PeeksBehindTheView", ["future", "window"], None, "instead of"),
        ("BidsTomorrowsLow", ["future", "window"], None, "places Order(quantity=1, limit="),
        ("ForgetsWhatToCancel", ["restart"], "2024-01-24", "cancels nothing instead of 1"),
        ("Unseeded", ["same seed"], "2024-01-22", "random draw"),
        ("FollowsASetsOrder", ["same seed"], "2024-01-22", "order of a set"),
        ("LooksBackTooFar", ["window"], "2024-01-23", "`history`"),
        ("Forgets", ["restart"], "2024-01-23", "self.state"),
        ("RemembersInItsClass", ["restart"], None, "self.state"),
        ("CannotBeStored", ["restart"], "2024-01-23", "datetime cannot be stored"),
        ("Idle", ["decides"], None, "no trade"),
        ("Crashes", ["decides"], "2024-01-29", "ZeroDivisionError"),
        ("LearnsFromSurvivors", ["training"], None, "beyond its span"),
        ("LearnsUnseeded", ["training"], None, "training.seeds"),
    ],
)
def test_each_fault_is_found_and_named(cli, agent, kinds, bar, words):
    _, failed = checked(cli, f"{FAULTY}:{agent}", f"{SPAN} --market us --interval 1d")
    assert list(failed) == kinds
    check = failed[kinds[0]]
    assert words in f"{check['detail']} {check['cause']}"
    assert bar in (None, check["bar"])


@pytest.mark.parametrize(
    ("agent", "warned"),
    [
        ("ForgetsItsPeak", {"restart": "`self.peak`"}),
        ("BreaksTiesByChance", {"same seed": "a new numpy generator"}),
        ("BreaksTiesByASharedGenerator", {"same seed": "`random`"}),
        ("SeedsASharedGenerator", {}),
    ],
)
def test_a_habit_that_changed_no_decision_gets_a_warning(cli, agent, warned):
    report, failed = checked(cli, f"{FAULTY}:{agent}", f"{SPAN} --market us --interval 1d")
    warnings = {check["name"]: check["detail"] for check in report["checks"] if check["result"] == "warning"}
    assert not failed and warnings.keys() == warned.keys()
    assert all(words in warnings[name] for name, words in warned.items())


@pytest.mark.parametrize(
    "agent", [f"{FAULTY}:Learner", "istg", "minute", "pairs", "sarl", "factors"], ids=lambda name: name[-7:]
)
@pytest.mark.slow
def test_sound_learners_pass_every_check(cli, agent):
    report, _ = checked(cli, agent, "--from 2024-01-22 --to 2024-01-23" if agent == "minute" else SPAN)
    assert [check["result"] for check in report["checks"]] == ["ok"] * 6, report


@pytest.mark.parametrize(
    "agent", ["crp", "ev_hold", "ggr", "hold", "momentum", "olmar", "random", "sma-cross", "wmamr"]
)
def test_the_baselines_pass(cli, agent):
    assert {check["result"] for check in checked(cli, agent, "")[0]["checks"]} == {"ok", "skipped"}


def test_it_takes_the_users_data_and_model(cli):
    save(bars_of(walks(0, 60)))
    Path("orders.csv").write_text("time,symbol,quantity\n2016-02-01,A,10\n")
    assert cli("check scripted --data data --market us --set file=orders.csv").out.endswith("Passed.\n")
    learner = f"{FAULTY}:Learner"
    assert cli("check --data data --market us", learner).refused("no bars before", "--model")
    assert cli("train --data data --market us --out model", learner).code == 0
    report, failed = checked(cli, learner, "--data data --model model")
    assert not failed and report["checks"][-1]["result"] == "skipped"
    assert cli("check hold --data data").refused("--market")
    assert cli("check hold --set symbl=A").refused("symbl", "symbol")
    assert cli("check ggr --market cn --interval 1d").refused("sells short")


def test_another_future_keeps_the_past_and_turns_the_next_move():
    panel = simulated_markets("us", None, [], None, None)[0].load(("VIX",), True, (), ())
    row = len(panel) - 20
    other = with_other_future(panel, row)
    assert other[: row + 1].fingerprint() == panel[: row + 1].fingerprint()
    moves, other_moves = (np.diff(np.log(each.adjusted()[row:]), axis=0).ravel() for each in (panel, other))
    assert np.corrcoef(moves, other_moves)[0, 1] < -0.9
    assert (other.series["VIX"] != panel.series["VIX"])[row + 1 :].all()
    assert other.news.rows[row + 1 :] != panel.news.rows[row + 1 :]


def test_a_new_agent_is_short_and_passes(cli):
    assert cli("new agent dip-buyer --json").json == {"file": "dip_buyer.py", "agent": "dip_buyer.py:DipBuyer"}
    written = Path("dip_buyer.py").read_text()
    assert len(written.splitlines()) <= 25
    assert not checked(cli, "dip_buyer.py:DipBuyer", "")[1]
    assert cli("new agent Dip_Buyer").refused("exists already") and Path("dip_buyer.py").read_text() == written
    assert cli("new agent ../up").refused("'../up'", "letters")
    assert not checked(cli, cli("new agent weights --out mine --json").json["agent"])[1]
