"""Retraining, the registry and `compare`, with a third party's agent on a market whose pattern flips."""

import json
from pathlib import Path

import numpy as np
import pytest

from paperdesk.learning.model import Model
from tests.daemon.helpers import Until, configure, configure_echo, query, run_live, save, whole_record, write_model
from tests.markets import bars_of, walks

pytestmark = pytest.mark.usefixtures("forked")
YEAR = "run --from 2022-01-03 --to 2023-01-31"
QUARTER = "run --from 2022-01-03 --to 2022-04-08"
EVERY_QUARTER = 'retrain.every_days = 90\nretrain.policy = "gate"\n'


def history(cli):
    return cli("models list one --json").json["accounts"]["one"]["history"]


def verdicts(cli):
    return [event["verdict"] for event in history(cli)]


def traded():
    """Each model on which decisions were made, in order, with its first bar's date."""
    steps = "step JOIN setting ON setting.id = setting_id WHERE step.account_id = 1"
    return query(f"SELECT model, date(min(bar), 'unixepoch') FROM {steps} GROUP BY setting_id ORDER BY setting_id")


@pytest.mark.slow
def test_when_the_pattern_flips_the_gate_promotes_and_the_rehearsal_repeats(cli, monkeypatch):
    configure_echo(f"{EVERY_QUARTER}retrain.keep = 1")
    assert cli(YEAR).code == 0
    first, *challengers = events = history(cli)
    assert verdicts(cli) == ["installed", "rejected", "rejected", "promoted", "rejected"]
    winner = challengers[2]
    assert traded() == [(first["model"], "2022-01-03"), (winner["model"], "2022-10-03")]
    assert Model.load(Path("state/models", winner["model"])).tensors["slope"] < 0

    for event in challengers:
        assert first["trained_until"] < event["trained_until"] < event["figures"]["first"]
        assert event["figures"]["last"] == event["time"][:10]
    assert challengers[3]["figures"]["first"] > winner["figures"]["last"]
    assert [event["kept"] for event in events] == [True, False, False, True, True]
    assert len(list(Path("state/models").iterdir())) == 3

    monkeypatch.setenv("PAPERDESK_STATE_DIR", "again")
    for last in ("2022-07-05", "2022-09-30", "2023-01-31"):
        assert cli(f"run --from 2022-01-03 --to {last}").code == 0
    assert (history(cli), whole_record("again")) == (events, whole_record())


@pytest.mark.slow
def test_a_winner_is_not_judged_again_on_the_dates_that_chose_it(cli):
    write_model("stale", 1.0)
    configure_echo('model = "stale"\nretrain.every_days = 120\nretrain.test_days = 300', flips_on="2021-01-04")
    assert cli("run --from 2022-01-03 --to 2022-05-20").code == 0
    assert cli("models retrain one").code == cli("run --from 2022-01-03 --to 2022-05-20").code == 0
    _, winner, later = history(cli)
    assert (winner["verdict"], winner["figures"]["last"]) == ("promoted", "2022-05-03")
    assert (later["origin"], later["verdict"]) == ("request", "too little data")
    assert "Only 13 periods" in later["reason"]
    assert cli("status --json").json["accounts"]["one"]["model"] == winner["model"]  # a restart does not undo it


@pytest.mark.parametrize("lasts", [True, False])
@pytest.mark.slow
def test_a_winner_first_trades_in_a_shadow_account(cli, lasts):
    write_model("stale", 1.0 if lasts else -1.0)
    flips_on = "2021-01-04" if lasts else "2022-04-05"
    configure_echo(f'model = "stale"\n{EVERY_QUARTER}retrain.shadow_days = 40', flips_on)
    assert cli(QUARTER).code == 0
    champion, challenger = (event["model"] for event in history(cli))
    accounts = cli("status --json").json["accounts"]
    assert {name: each["model"] for name, each in accounts.items()} == {
        "one": champion,
        f"one~{challenger[:4]}": challenger,
    }
    assert cli("run --from 2022-01-03 --to 2022-05-31").code == 0
    assert verdicts(cli) == ["installed", "on trial", "promoted" if lasts else "rejected"]
    assert traded()[1:] == [(challenger, "2022-05-17")] * lasts
    assert list(cli("status --json").json["accounts"]) == ["one"]


def test_a_trial_does_not_override_a_model_that_the_config_has_since_named(cli):
    write_model("stale", 1.0)
    chosen = write_model("chosen", 2.0)
    for model, last in ("stale", "04-08"), ("chosen", "04-29"):
        configure_echo(f'model = "{model}"\n{EVERY_QUARTER}retrain.shadow_days = 20', flips_on="2021-01-04")
        assert cli(f"run --from 2022-01-03 --to 2022-{last}").code == 0
    assert verdicts(cli) == ["installed", "on trial", "installed", "rejected"]
    assert ("changed during its trial" in history(cli)[-1]["reason"], traded()[-1][0]) == (True, chosen)


@pytest.mark.parametrize(
    ("trouble", "keys", "words"),
    [
        ("raise", "", "KeyError: 'oops' (at echo.py:"),
        ("die", "", "exited early, with the status 9"),
        ("hog", "retrain.memory_gb = 0.4", "more than 0.4 GB"),
        ("hang", "retrain.hours = 0.0001", "more than 0.0001 hours"),
    ],
)
def test_a_failed_training_is_recorded_and_the_champion_trades_on(cli, trouble, keys, words):
    champion = write_model("model", 1.0)
    configure_echo(f'model = "model"\n{EVERY_QUARTER}{keys}')
    Path("trouble").write_text(trouble)
    account = cli(QUARTER, "--json").json["accounts"]["one"]
    assert (account["model"], account["last_bar"], verdicts(cli)) == (champion, "2022-04-08", ["installed", "failed"])
    assert words in history(cli)[-1]["reason"]


def test_live_trading_does_not_wait_for_a_training_and_a_restart_takes_it_up(cli):
    write_model("model", 1.0)
    configure_echo(f'model = "model"\n{EVERY_QUARTER}', flips_on="2021-01-04")
    Path("trouble").write_text("hang")
    run_live("2022-01-03 15:00", "2022-04-04 21:00", "2022-04-05 21:00", "2022-04-06 21:00")
    assert (verdicts(cli)[1:], cli("why one --json").json["time"]) == (["waiting"], "2022-04-06")
    Path("trouble").unlink()
    run_live("2022-04-07 12:00", Until(lambda: verdicts(cli)[-1] != "waiting"), "2022-04-07 21:00")
    assert traded()[1:] == [(history(cli)[-1]["model"], "2022-04-07")]


class TestByHand:
    @pytest.fixture(autouse=True)
    def desk(self, cli):
        self.champion, self.good = write_model("champion", 1.0), write_model("good", -1.0)
        configure_echo('model = "champion"', flips_on="2021-01-04")
        assert cli(QUARTER).code == 0

    def test_a_model_is_added_promoted_and_rolled_back(self, cli):
        assert cli("models rollback one").refused("no earlier model")
        assert cli("models add one good --json").json["model"] == self.good
        assert cli(f"models promote one {self.good[:5]} --json").json["figures"]["p_value"] < 0.01
        assert cli("run --from 2022-01-03 --to 2022-04-12").code == 0
        third = write_model("third", -2.0)
        assert cli("models promote one third --force").code == 0
        assert [cli("models rollback one --json").json["model"] for _ in range(2)] == [self.good, self.champion]
        assert cli("run --from 2022-01-03 --to 2022-04-14").code == 0
        assert traded() == [(self.champion, "2022-01-03"), (self.good, "2022-04-11"), (self.champion, "2022-04-13")]
        assert third in cli("models list").out
        assert max(map(len, cli("models list").out.splitlines())) <= 80

    @pytest.mark.parametrize(
        ("slope", "last", "verdict"),
        [
            (2.0, "2021-12-31", "rejected"),
            (0.0, "2021-12-31", "degenerate"),
            (np.nan, "2021-12-31", "degenerate"),
            (-1.0, "2022-04-01", "too little data"),
            (-1.0, "2023-01-01", "too little data"),
        ],
    )
    def test_a_bad_challenger_never_passes(self, cli, slope, last, verdict):
        write_model("bad", slope, last)
        outcome = cli("models promote one bad --json")
        assert (outcome.code, json.loads(outcome.out)["verdict"], verdicts(cli)[-1]) == (1, verdict, verdict)
        assert cli("status --json").json["accounts"]["one"]["model"] == self.champion

    def test_what_does_not_fit_is_refused(self, cli):
        write_model("coins", 1.0, market="crypto")
        write_model("other", 1.0, agent="pairs")
        assert cli("models add one coins").refused("crypto")
        assert cli("models promote one other --force").refused("belongs to the agent 'pairs'")
        assert cli("models promote one ../zzz").refused("'../zzz'", self.champion)
        assert cli("models promote one champion").refused("already")
        assert verdicts(cli) == ["installed"]

    def test_a_running_daemon_takes_up_a_promotion_and_a_shadow(self, cli, monkeypatch):
        monkeypatch.setenv("PAPERDESK_STATE_DIR", "live")
        monkeypatch.setattr("paperdesk.storage.reader.Reader.now", lambda _: 1_641_373_200)  # 01-05 09:00
        write_model("third", 3.0)
        commands = ["models promote one good --force", "models add one third --shadow"]
        run_live("2022-01-03 15:00", "2022-01-04 21:00", lambda: list(map(cli, commands)), "2022-01-06 21:00")
        counted = "SELECT step.account_id, origin, count(*) FROM step JOIN setting ON id = setting_id GROUP BY id"
        assert query(counted, state="live") == [(1, "config", 2), (1, "promotion", 2), (2, "config", 2)]

    def test_decisions_on_trained_dates_are_marked_for_good(self, cli):
        write_model("seer", -1.0, "2022-04-12")
        assert cli("models promote one seer --force").code == 0
        assert not cli("status --json").json["accounts"]["one"]["in_sample"]
        assert cli("run --from 2022-01-03 --to 2022-04-14").code == cli("models rollback one").code == 0
        assert "in-sample" in cli("status").out
        marks = [cli(f"why one --at 2022-04-{day} --json").json["in_sample"] for day in ("08", "11", "12", "13")]
        assert marks == [False, True, True, False]
        assert "In-sample" in cli("why one --at 2022-04-12").out

    def test_two_models_are_compared_on_dates_that_neither_has_seen(self, cli):
        later = write_model("later", -1.0, "2022-02-15")
        fetch = "data fetch simulated --market us --symbols SIMA,SIMB,SIMC,SIMD --from 2021-12-01 --to 2022-04-08"
        assert cli(f"{fetch} --set pattern=echoes --set strength=0.6 --set flips_on=2021-01-04 --out data").code == 0
        report = cli("compare champion later --data data --agent echo.py:Echo --json").json
        assert (report["first"], report["ahead"], report["verdict"]) == ("2022-02-16", "later", "differs")
        alone = cli("replay echo.py:Echo --model later --data data --market us --from 2022-02-16 --json").json
        assert report["b"]["total_return"] == pytest.approx(alone["total_return"])
        assert report["b"]["fills"] == alone["fills"]
        assert cli("models add one later").code == 0
        on_the_feed = cli(f"compare {self.champion} {later} --json").json
        assert on_the_feed["b"] == pytest.approx(report["b"] | {"name": later})
        assert cli(f"compare {self.champion} {later} --to 2022-02-10").refused("2022-02-16")

    def test_two_accounts_are_compared_on_their_common_dates(self, cli):
        shadow = cli("models add one good --shadow --json").json["shadow"]
        assert cli(f"compare one {shadow}").refused("no date in common")
        accounts = cli("run --from 2022-01-03 --to 2022-06-30 --json").json["accounts"]
        report = cli(f"compare one {shadow} --json").json
        assert (report["first"], report["ahead"], report["verdict"]) == ("2022-04-11", shadow, "differs")
        assert report["b"]["total_return"] == pytest.approx(accounts[shadow]["total_return"])
        assert "Too little data" in cli(f"compare one {shadow} --to 2022-04-20").out
        assert cli(f"accounts reset {shadow}").refused("shadow account", "models add")
        assert cli("compare one ome").refused("no account 'ome'")


def test_an_agent_that_learns_nothing_is_not_retrained(cli):
    save(bars_of(walks(0, 30)))
    configure(one='agent = "hold", market = "us"')
    assert cli("run --from 2016-01-04 --to 2016-01-05").code == 0
    assert cli("models retrain one").refused("learns nothing")
    configure(one='agent = "hold", market = "us", retrain.every_days = 5')
    assert cli("run --from 2016-01-04 --to 2016-01-05").refused("cannot be retrained")


def test_buying_a_later_listing_does_not_put_one_account_ahead_of_holding(cli):
    rows, closes = np.arange(130), walks(0, 130, "ABC", 0.005)
    closes["C"] = np.where(rows < 20, np.nan, (closes["C"] * 1.005**rows).round(2))
    save(bars_of(closes))
    configure(one='agent = "hold", market = "us"', two='agent = "crp", market = "us"')
    assert cli("run --from 2016-01-04 --to 2016-06-30").code == 0
    report = cli("compare one two --json").json
    assert report["b"]["total_return"] > report["a"]["total_return"] + 0.1
    assert report["verdict"] == "no evidence"
