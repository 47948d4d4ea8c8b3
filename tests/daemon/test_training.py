"""The daemon's trainings: their limits, their turns, and the bars that they are given."""

import json
from pathlib import Path

import numpy as np
import pytest
from paperdesk.daemon.accounts.spec import AccountSpec
from paperdesk.daemon.accounts.training import past_bars
from paperdesk.daemon.data.market_data import MarketData
from paperdesk.daemon.settings import Config

from paperdesk.agent import DataNeeds
from paperdesk.market.build import load_panel
from tests.daemon.helpers import Until, configure, configure_echo, query, run_live, save, write_model
from tests.markets import bars_of, walks

pytestmark = pytest.mark.usefixtures("forked")
WEEK = "run --from 2022-01-03 --to 2022-01-07"


def account_table(name, agent):
    keys = 'feed = "sim"\nmarket = "us"\nsymbols = ["SIMA"]\ntrain_days = 120'
    return f'\n[accounts.{name}]\nagent = "{agent}"\n{keys}\n'


def waiting():
    return dict(query("SELECT name, waiting_for FROM account"))


@pytest.mark.parametrize(
    ("trouble", "keys", "words"),
    [
        ("segfault", "", "crashed, and was killed by SIGSEGV"),
        ("hog", "retrain.memory_gb = 0.4", "more than 0.4 GB of memory. Raise retrain.memory_gb"),
        ("hang", "retrain.hours = 0.0001", "hangs or is too slow. Raise retrain.hours"),
    ],
)
def test_a_failed_first_training_is_named_and_holds_up_only_its_account(cli, trouble, keys, words):
    configure_echo(keys + account_table("sound", "hold"))
    Path("trouble").write_text(trouble)
    assert cli(WEEK).code == 1
    assert words in waiting()["one"]
    assert cli("status --json").json["accounts"]["sound"]["last_bar"] == "2022-01-07"


@pytest.mark.slow
def test_trainings_take_turns_in_the_order_of_their_requests(cli):
    configure_echo(account_table("two", "echo.py:Echo") + account_table("three", "echo.py:Echo"))
    Path("trouble").write_text("held")
    seen = []

    def started():
        return list(Path().glob("training-*"))

    def look():
        seen.extend([started(), cli("status --json").json["accounts"]["three"]])
        Path("trouble").unlink()

    run_live("2022-01-03 15:00", Until(started), look, Until(lambda: not any(waiting().values())))
    assert len(seen[0]) == 1
    assert "waits its turn" in json.dumps(seen[1])
    trained = query("SELECT account FROM notice WHERE message LIKE 'trained the model%' ORDER BY id")
    assert trained == [("one",), ("two",), ("three",)]


def test_a_changed_limit_does_not_end_a_trial(cli):
    write_model("stale", 1.0)
    keys = 'model = "stale"\nretrain.every_days = 90\nretrain.shadow_days = 20\n'
    for limit, last in ("retrain.memory_gb = 3.0", "04-08"), ("", "04-29"):
        configure_echo(keys + limit, flips_on="2021-01-04")
        assert cli(f"run --from 2022-01-03 --to 2022-{last}").code == 0
    assert query("SELECT verdict FROM challenge ORDER BY id") == [("on trial",), ("promoted",)]


def test_past_bars_are_the_chosen_symbols_after_their_warm_up(cli, monkeypatch):
    monkeypatch.setattr("paperdesk.daemon.accounts.training._CELLS_AT_ONCE", 200)
    save(bars_of(walks(0, 300, symbols="ABC")))
    configure(one='agent = "hold", market = "us", symbols = ["C", "A"], benchmark = "B"')
    config = Config(Path("config.toml"))
    spec = AccountSpec(config.settings.accounts["one"], config.folder, None)
    whole = load_panel("data", "us").only(["C", "A"])
    start, until = whole.clock["time"][[100, 280]].tolist()
    panel, row = past_bars(MarketData(config), spec, spec.want(DataNeeds()), start, until, 30)
    assert (panel.symbols, row) == (("C", "A"), 30)
    for name in ("close", "mark", "half_spread"):
        np.testing.assert_array_equal(panel.bars[name], whole.bars[name][70:280])
