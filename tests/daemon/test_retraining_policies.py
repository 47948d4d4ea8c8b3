"""Rolling retraining and its veto, the schedule of rounds, and `evaluate`'s agreement with the daemon."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from paperdesk.learning.model import Model
from tests.daemon.helpers import configure_echo, query, whole_record, write_model
from tests.daemon.test_retraining import history, traded, verdicts

pytestmark = pytest.mark.usefixtures("forked")
FETCH = "data fetch simulated --market us --symbols SIMA,SIMB,SIMC,SIMD --set pattern=echoes --set strength=0.6"


@pytest.mark.slow
def test_by_default_each_new_model_takes_over_unless_it_is_broken_or_clearly_worse(cli, monkeypatch):
    configure_echo("retrain.every_days = 30", flips_on="2030-01-01")
    slopes = {"2022-03-04": math.nan, "2022-04-04": 0, "2022-05-03": -1}
    Path("slopes").write_text(json.dumps(slopes))
    assert cli("run --from 2022-01-03 --to 2022-06-08").code == 0
    first, second, *vetoed, last = events = history(cli)
    assert verdicts(cli) == ["installed", "promoted", "degenerate", "degenerate", "rejected", "promoted"]
    for event, words in zip(vetoed, ("not numbers", "never trades", "which it was trained on"), strict=True):
        assert words in event["reason"]
    assert [event["trained_until"] for event in events[1:]] == ["2022-02-02", *slopes, "2022-06-02"]
    assert traded() == [(first["model"], "2022-01-03"), (second["model"], "2022-02-03"), (last["model"], "2022-06-03")]
    assert last["figures"]["in_sample"]
    assert not cli("status --json").json["accounts"]["one"]["in_sample"]

    monkeypatch.setenv("PAPERDESK_STATE_DIR", "again")
    for end in ("2022-02-02", "2022-06-08"):
        assert cli(f"run --from 2022-01-03 --to {end}").code == 0
    assert (history(cli), whole_record("again")) == (events, whole_record())


@pytest.mark.parametrize(
    ("policy", "interval", "every_days", "last"),
    [("rolling", "1d", 45, "2022-07-29"), ("gate", "1d", 45, "2022-10-05"), ("rolling", "30m", 7, "2022-01-20")],
)
@pytest.mark.slow
def test_evaluate_trades_the_models_of_a_rehearsal_on_the_same_dates(cli, policy, interval, every_days, last):
    train_days = 120 if interval == "1d" else 12
    configure_echo(f'interval = "{interval}"\nretrain = {{ every_days = {every_days}, policy = "{policy}" }}')
    Path("config.toml").write_text(Path("config.toml").read_text().replace("= 120", f"= {train_days}"))
    Path("slopes").write_text('{"2022-02-17": -1}')
    assert cli(f"run --from 2022-01-03 --to {last}").code == 0
    first = "2021-06-01" if interval == "1d" else "2021-12-10"
    assert (
        cli(f"{FETCH} --set flips_on=2022-04-01 --interval {interval} --from {first} --to {last} --out data").code == 0
    )
    schedule = f"--retrain {policy} --retrain every_days={every_days} --train-days {train_days}"
    outcome = cli(f"evaluate echo.py:Echo --data data --market us --test-from 2022-01-03 {schedule} --seeds 1 --json")
    assert f"Retraining is {policy.replace('gate', 'by the gate')}" in " ".join(outcome.err.split())

    rounds, folds = outcome.json["retraining"]["rounds"], outcome.json["folds"]
    on_desk = [(event["trained_until"], event["verdict"], event["reason"]) for event in history(cli)[1:]]
    assert [(each["trained_to"], each["verdict"], each["reason"]) for each in rounds] == on_desk
    assert {each["verdict"] for each in rounds} == ({"promoted", "rejected"} if interval == "1d" else {"promoted"})
    # A fold's model first decides at the last close of the fold before.
    first_decisions = {}
    for fold, day in zip(folds, ["2022-01-03", *(fold["last"] for fold in folds)], strict=False):
        first_decisions.setdefault(fold["model"], day)
    slopes = [(Model.load(Path("state/models", digest)).tensors["slope"][0], day) for digest, day in traded()]
    assert list(first_decisions.items()) == [(f"{slope:.10f}", day) for slope, day in slopes]
    assert not cli("status --json").json["accounts"]["one"]["in_sample"]


def test_a_round_of_the_gate_waits_until_it_can_be_judged(cli):
    write_model("model", 1.0, market="cn")
    configure_echo('model = "model"\nretrain.every_days = 45\nretrain.level = 0.1', flips_on="2030-01-01")
    Path("config.toml").write_text(Path("config.toml").read_text().replace('"us"', '"cn"'))
    assert cli("run --from 2022-01-04 --to 2022-04-08").code == 0
    _, first, second = history(cli)
    assert (first["figures"]["periods"], first["time"][:10] > "2022-02-18") == (20, True)
    assert verdicts(cli) == ["installed", "rejected", "rejected"]
    periods = np.busday_count(first["figures"]["first"], second["figures"]["last"]) + 1 - 2  # two holidays in April
    assert second["figures"]["evidence"]["periods"] == periods


def test_a_gate_that_can_never_be_judged_says_so(cli):
    write_model("model", 1.0)
    configure_echo('model = "model"\nretrain.every_days = 30\nretrain.test_days = 10')
    assert cli("run --from 2022-01-03 --to 2022-02-04").code == 0
    assert "Raise retrain.test_days" in history(cli)[-1]["reason"]


@pytest.mark.parametrize("keys", ["", "retrain.level = 0.1"])
def test_an_upgrade_changes_the_policy_only_where_no_key_of_the_gate_is_set(cli, keys):
    write_model("model", 1.0)
    configure_echo(f'model = "model"\nretrain.every_days = 60\n{keys}', flips_on="2030-01-01")
    assert cli("run --from 2022-01-03 --to 2022-01-05").code == 0
    query("UPDATE setting SET config = json_remove(config, '$.retrain.policy')")
    assert cli("run --from 2022-01-03 --to 2022-03-08").code == 0
    changes = query("SELECT message FROM notice WHERE message LIKE '%retrain%'")
    assert changes == ([] if keys else [("now at the default: retrain.policy (rolling)",)])
    assert verdicts(cli) == ["installed", "rejected" if keys else "promoted"]
