"""Which trials a verdict counts, and the commands that list and forget them."""

import json
from collections import Counter
from pathlib import Path

from paperdesk.evaluation.trial_files import log_folder
from tests.evaluation.conftest import write_market

DATA = "--data bars.parquet --market us --costs none"


def counted(desk, more=""):
    result = desk(f"evaluate sma-cross {DATA} {more} --json").json
    assert result["trials"] == len(result["counted_trials"]) + 1
    assert result["p_value_alone"] <= result["p_value"] <= result["p_value_alone"] * result["trials"]
    return Counter((trial["agent"], trial["reason"]) for trial in result["counted_trials"])


def test_baselines_at_their_defaults_coin_flips_and_other_data_are_no_search(desk):
    write_market(seed=9, path="other.parquet")
    for run in ("hold", "momentum", "sma-cross", "random --set seed=4", "crp --from 2016-06-01"):
        desk(f"replay {run} {DATA}")
    desk("replay sma-cross --set fast=3 --data other.parquet --market us")
    desk(f"replay momentum --set top=1 --symbols A {DATA}")
    assert not counted(desk, "--set fast=5")
    desk(f"replay momentum --set top=1 {DATA}")
    assert counted(desk, "--set fast=5") == {("momentum", "on these dates"): 1}


def test_spans_and_stocks_in_turn_are_a_search_but_choosing_settings_on_earlier_dates_is_not(desk):
    desk(f"replay sma-cross --symbols A --to 2016-05-31 {DATA}")
    desk(f"replay sma-cross --symbols A --to 2016-05-31 --set fast=3 {DATA}")
    desk(f"evaluate sma-cross --symbols A --from 2016-06-01 --to 2016-12-31 {DATA}")
    desk(f"replay sma-cross --symbols B --set fast=4 {DATA}")
    reasons = counted(desk, "--symbols A --from 2017-01-01")
    assert reasons == {("sma-cross", "on other dates"): 2, ("sma-cross", "on other symbols"): 1}


def test_trials_are_listed_and_forgotten(desk):
    assert "No trial" in desk("trials list").out
    for run in ("sma-cross --set fast=3", "sma-cross --set fast=4", "momentum --set top=1"):
        desk(f"replay {run} {DATA}")
    trials = desk("trials list --agent sma-cross --json").json["trials"]
    assert sorted(trial["params"]["fast"] for trial in trials) == [3, 4]
    assert "fast=4" in desk("trials list").out
    assert desk("trials forget").refused("--all")
    assert desk("trials forget nope").refused("'nope'", "trials list")
    assert desk("trials forget --market cn --json").json == {"forgotten": 0}
    assert desk(f"trials forget {trials[0]['id']} --json").json == {"forgotten": 1}
    desk("trials forget --agent momentum")
    assert counted(desk) == {("sma-cross", "on these dates"): 1}

    next(log_folder().rglob("*_*_*.json")).write_text("{")
    assert desk("trials list").refused("damaged")
    assert desk(f"replay hold {DATA}").code == 0
    assert desk("trials forget --all --json").json == {"forgotten": 3}


def test_a_trial_from_an_earlier_release_still_counts(desk):
    desk(f"replay sma-cross --set fast=3 {DATA}")
    (path,) = log_folder().rglob("*_*_*.json")
    record = json.loads(path.read_text())
    path.write_text(json.dumps({key: record[key] for key in ("agent", "params", "edge", "failure")}))
    assert counted(desk) == {("sma-cross", "on these dates"): 1}
    assert desk("trials list --json").json["count"] == 2


def test_a_secret_is_neither_searched_nor_listed(desk):
    Path("keyed.py").write_text(
        "from paperdesk import Agent\n"
        "class Keyed(Agent):\n"
        "    class Params(Agent.Params):\n"
        "        api_key: str = ''\n"
        "    def decide(self, market, account): pass\n"
    )
    assert desk(f"tune keyed.py:Keyed --range api_key=hunter22,hunter33 {DATA}").refused("is a secret")
    desk(f"replay keyed.py:Keyed {DATA}")
    (path,) = log_folder().rglob("*_*_*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"params": '{"api_key": "hunter44"}'}))
    assert desk("trials list --json").json["trials"][0]["params"] == {"api_key": "***"}
