from pathlib import Path

import pandas as pd
import pytest
from paperdesk.cli.commands.backtest import _parse_ranges

from paperdesk import Agent, InputError, Range, Weights, api
from paperdesk.evaluation.agent_spec import AgentSpec
from paperdesk.loading import agent_class
from tests.evaluation.conftest import FOLLOWER, diary

TUNE = f"tune {FOLLOWER} --json --trials 12"


def test_choices_keep_their_letters_and_only_bare_keywords_are_read_in_any_case():
    ranges = _parse_ranges(['a="CSI500","nonesuch","None",Plain,NaN', "b=None, TRUE,false,null,1E2,3", 'c=["X:1"]'])
    assert ranges["a"] == ["CSI500", "nonesuch", "None", "Plain", "NaN"]
    assert (ranges["b"], ranges["c"]) == ([None, True, False, None, 100.0, 3], ["X:1"])


def test_it_finds_the_planted_window_prunes_and_judges_on_later_dates(desk):
    result = desk(f"{TUNE} --range window=1,2,5,9,14,20,30 --set diary=diary").json
    assert (result["best"], result["verdict"], result["trials"]) == ({"window": 1}, "skill", 1)
    states = [trial["state"] for trial in result["search"]]
    assert (len(states), set(states)) == (12, {"complete", "pruned"})
    assert max(last for *_, last in diary()) == result["folds"][0]["trained_to"] < result["folds"][0]["first"]
    span = f"--data bars.parquet --market us --from {result['folds'][0]['first']}"
    replayed = desk(f"replay agents.py:Follower {span} --model {result['model']} --json").json
    assert (replayed["total_return"], replayed["in_sample"]) == (pytest.approx(result["total_return"]), False)
    assert "The search" in Path(result["out"], "report.html").read_text()
    # A later evaluation on the searched dates answers for the whole search.
    assert desk(f"evaluate {FOLLOWER} --json").json["trials"] > 5


def test_the_search_never_sees_the_held_back_dates(desk):
    before = desk(f"{TUNE} --out a").json
    bars = pd.read_parquet("bars.parquet")
    bars.loc[bars["date"] >= before["folds"][0]["first"], ["open", "high", "low", "close"]] **= 1.01
    bars.to_parquet("bars.parquet")
    after = desk(f"{TUNE} --out b").json
    assert after["search"] == before["search"]
    assert after["total_return"] != before["total_return"]


def test_a_stopped_search_goes_on_as_an_unbroken_one(desk):
    command = f"{TUNE} --set diary=diary --set stops_at=20"
    assert desk(command).code == 130
    resumed, trainings = desk(command).json, len(diary())
    Path("diary").unlink()
    assert resumed["search"] == desk(f"{TUNE} --set diary=diary").json["search"]
    assert trainings <= len(diary()) + 3
    assert desk(f"{command} --trials 14").json["search"][:12] == resumed["search"]


def test_a_failing_trial_is_reported_and_counted_and_the_rest_go_on(desk):
    outcome = desk(f"tune {FOLLOWER} --trials 4 --set fails_at=1 --out search")
    text = " ".join(outcome.out.split())
    assert "4 trials (3 complete, 1 failed)" in text
    assert "Trial 0 failed: The agent Follower failed: ZeroDivisionError" in text
    assert desk(f"evaluate {FOLLOWER} --json").json["trials"] == 4 + 1 + 1
    mixed = desk("tune sma-cross --data bars.parquet --market us --range fast=5:400 --trials 6 --json").json
    assert {trial["state"] for trial in mixed["search"]} == {"complete", "failed"}


def test_bad_input(desk):
    assert desk(f"{TUNE} --range windw=1:5").refused("Did you mean 'window'")
    assert desk(f"{TUNE} --range window=5:1").refused("window", "cannot be searched")
    assert desk(f"{TUNE} --range window=a:b").refused("window=a:b", "Write it like")
    assert desk(f"{TUNE} --set window=3").refused("nothing to search", "--range")
    assert desk(f"{TUNE} --range window=1,1 --set fails_at=1").refused("All 12 trials failed")
    assert desk(f"{TUNE} --range window=1:inf").refused("window", "finite")
    desk(f"train {FOLLOWER} --out mine/model")
    assert desk(f"{TUNE} --out mine").refused("mine/model", "another --out")
    desk(f"{TUNE} --trials 1 --out taken")
    assert desk(f"{TUNE} --seed 5 --out taken").refused("taken", "another --out")


class Chooser(Agent):
    class Params(Agent.Params):
        state: str = "idle"

    @classmethod
    def reads_future(cls, params):
        return params.state == "peeks"

    @property
    def reads_news(self):
        return self.params.state == "reads"

    def decide(self, market, account):
        return Weights.equal(market.symbols[:1])


def test_each_choice_gets_the_data_that_it_needs_and_none_may_read_the_future(desk):
    Path("news.csv").write_text("symbol,time,headline\nA,2016-02-01 12:00,Up\n")
    trials = api.tune(Chooser, api.load(".", "us"), ranges={"state": ["reads", "peeks"]}, trials=6).trials
    assert dict(zip(trials["state (set)"], trials["state"], strict=True)) == {"reads": "complete", "peeks": "failed"}


def test_a_notebooks_class_that_is_defined_again_resumes_no_search(desk):
    first, second = (type("Mine", (Chooser,), {"__module__": "a notebook"}) for _ in range(2))
    history, search = api.load("bars.parquet", "us"), {"ranges": {"state": ["idle"]}, "trials": 1, "out": "search"}
    for _ in range(2):
        api.tune(first, history, **search)
    with pytest.raises(InputError, match="other data, settings or code"):
        api.tune(second, history, **search)


@pytest.mark.parametrize(
    "name", ["istg", "minute", "pairs", "sarl", "factors", "sma-cross", "momentum", "ggr", "olmar"]
)
def test_declared_ranges_are_valid_from_end_to_end(name):
    ranges = agent_class(name).Params.ranges
    assert ranges
    for parameter, values in ranges.items():
        for value in (values.low, values.high) if isinstance(values, Range) else values:
            assert getattr(AgentSpec(name, {parameter: value}).params, parameter) == value
