"""Agents and feeds from outside: those in the manual, and the example package."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from paperdesk import LearningAgent
from paperdesk.learning.settings import DQNSettings
from tests.daemon.helpers import assert_same_books, configure, save
from tests.markets import bars_of, walks
from tests.test_docs import ROOT, blocks

DATA = "--data data --market us"


@pytest.fixture
def ridge(cli):
    """The manual's learning agent, and trends for it to find."""
    Path("ridge.py").write_text(blocks("docs/writing-an-agent.md", "python")[1])
    trends = "--set pattern=trends --set strength=1 --set half_life=40"
    assert cli(f"data fetch simulated --market us --from 2016-01-01 --to 2021-12-31 {trends} --out data").code == 0
    return "ridge.py:Ridge"


def test_the_manuals_learner_trains_trades_and_explains_itself(cli, ridge):
    assert cli(f"train {ridge} {DATA} --to 2019-12-31 --out model").code == 0
    replayed = cli(f"replay {ridge} {DATA} --from 2020-01-01 --model model --json").json
    assert replayed["total_return"] > max(replayed["benchmark"]["total_return"], 0) and not replayed["in_sample"]

    configure(one=f'agent = "{ridge}", market = "us", model = "model"')
    assert cli("run --from 2020-01-02 --to 2020-03-31").code == 0
    assert_same_books(cli, "one", f"{ridge} {DATA} --from 2020-01-02 --to 2020-03-31 --model model")
    assert set(cli("why one --at 2020-01-02 --json").json["because"]["forecast"]) == {"SIMA", "SIMB", "SIMC", "SIMD"}


@pytest.mark.slow
def test_the_manuals_learner_is_evaluated_tuned_and_retrained(cli, ridge):
    assert cli(f"evaluate {ridge} {DATA} --seeds 1 --folds 2 --json").json["verdict"] == "skill"
    assert cli(f"evaluate {ridge} {DATA} --to 2016-04-30 --json").json["verdict"] == "too little data"
    assert cli(f"tune {ridge} {DATA} --seeds 1 --folds 2 --trials 2 --out tuned").code == 0

    configure(one=f'agent = "{ridge}", market = "us", retrain.every_days = 90')
    assert cli("run --from 2020-01-02 --to 2020-04-15").code == 0
    history = cli("models list --json").json["accounts"]["one"]["history"]
    (challenge,) = [event for event in history if event["origin"] == "schedule"]
    assert challenge["model"] and challenge["figures"] and challenge["verdict"] not in ("failed", "waiting")


def test_the_manuals_feed_serves_the_daemon(cli):
    bars = bars_of(walks(0, 40), volume=1e6)
    save(bars)
    with closing(sqlite3.connect("bars.sqlite")) as database:
        bars.astype({"time": "int64"}).to_sql("bars", database, index=False)
    Path("mine.py").write_text(blocks("docs/writing-a-feed.md", "python")[0])
    account = '[accounts]\none = { agent = "random", feed = "mine", market = "us" }'
    Path("config.toml").write_text(blocks("docs/writing-a-feed.md", "toml")[0] + account)
    assert cli("run --from 2016-01-20 --to 2016-02-12").code == 0
    assert_same_books(cli, "one", f"random {DATA} --from 2016-01-20 --to 2016-02-12")


def test_the_example_package_installs_and_is_found(cli, tmp_path):
    source = shutil.copytree(ROOT / "examples/paperdesk-example", tmp_path / "source")
    install = "-m pip install --quiet --no-index --no-build-isolation --disable-pip-version-check --target site"
    subprocess.run([sys.executable, *install.split(), source], check=True)
    shutil.rmtree(source)
    Path("config.toml").write_text(
        'feeds.sea = { plugin = "waves", period = 20 }\n'
        'accounts.one = { agent = "dip", feed = "sea", market = "us", params.window = 5 }'
    )

    def paperdesk(command):
        arguments, environment = [sys.executable, "-m", "paperdesk.cli", *command.split(), "--json"], os.environ
        return json.loads(subprocess.check_output(arguments, env=environment | {"PYTHONPATH": str(tmp_path / "site")}))

    account = paperdesk("run --from 2024-01-02 --to 2024-02-29")["accounts"]["one"]
    assert account["agent"] == "dip" and account["fills"] >= 4
    assert cli("check", tmp_path / "site/paperdesk_example/agent.py:Dip").code == 0


def test_an_agent_inherits_the_adjustable_settings_of_its_learner():
    class Params(LearningAgent.Params, DQNSettings): ...

    assert LearningAgent.Params.adjustable == ()
    assert Params.adjustable == DQNSettings.adjustable != ()
