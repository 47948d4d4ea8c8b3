"""`verify` passes on all that a daemon really does, and fails on each kind of change."""

import json
import shutil
from pathlib import Path

import pytest
from paperdesk.daemon.accounts import session

from paperdesk import loading, provenance
from tests.daemon.helpers import configure, configure_echo, edit_inputs, query, run_live, save, write_model
from tests.daemon.test_live import ACCOUNT, BUYER
from tests.daemon.test_news import READER, write_news
from tests.daemon.test_rehearsal import eventful
from tests.markets import bars_of, walks


def verified(cli):
    """Each account's decisions and fills, which must be all that the ledger has."""
    audits = cli("verify --json").json["accounts"].values()
    counts = [sum(audit[key] for audit in audits) for key in ("decisions", "fills")]
    fills = "SELECT count(*) FROM entry WHERE event = 'trade' AND quantity"
    assert [[(count,)] for count in counts] == [query("SELECT count(*) FROM step"), query(fills)]
    return counts[1]


def difference(cli):
    outcome = cli("verify --json")
    assert outcome.code == 1
    return json.loads(outcome.out)["accounts"]["one"]["difference"]


def test_across_restarts_corporate_actions_commands_and_changed_symbols(cli):
    eventful(["000001", "300001", "600001", "688001"])
    keys = 'market = "cn", risk.stop_loss = 0.06, agent = '
    for last, symbols, window, command in [
        ("07-14", "000001,300001", 5, "pause one"),
        ("08-12", "000001,300001", 5, "resume one"),
        ("09-13", "600001,688001,300001", 60, "flatten one"),
        ("10-05", "600001,688001", 60, "resume one"),
        ("11-15", "600001,688001,000001", 9, "accounts reset two"),
        ("11-30", "", 9, "flatten two"),
    ]:
        params = f"params = {{ top = 2, every = 4, window = {window} }}"
        configure(one=f'{keys}"momentum", symbols = "{symbols}", {params}', two=f'{keys}"random"')
        assert cli(f"run --from 2016-06-01 --to 2016-{last}").code == cli(command).code == 0
    shutil.rmtree("data")
    assert verified(cli) > 50


def test_while_it_runs_and_across_a_catch_up_a_revision_news_and_a_failure(cli):
    Path("reader.py").write_text(READER)
    Path("buyer.py").write_text(BUYER)
    save(bars_of(walks(0, 17), "2015-12-14"))
    write_news("A,2016-01-04 10:00Z,first", "A,2016-01-05 10:00Z,second")
    configure(one='agent = "reader.py:Reader", market = "us"', two=f'{ACCOUNT}, params.trouble = "raise"')
    run_live("2016-01-04 15:00", "2016-01-04 21:00", "2016-01-05 21:00")
    save(bars_of(walks(1, 30), "2015-12-14"))
    write_news("A,2016-01-04 10:00Z,edited", "A,2016-01-08 10:00Z,third")
    meanwhile = []
    run_live("2016-01-12 21:00", lambda: meanwhile.append(verified(cli)), "2016-01-13 21:00")
    assert query("SELECT count(*) FROM account WHERE fault NOTNULL") == [(1,)]
    assert verified(cli) >= meanwhile[0] > 3


def test_across_online_learning_a_shadow_and_a_promotion(cli, forked):
    write_model("stale", 1.0, params={"rate": 0.5})
    configure_echo('model = "stale"\nretrain = { every_days = 90, shadow_days = 30 }', flips_on="2021-01-04")
    for last in ("02-15", "04-20", "06-01"):
        assert cli(f"run --from 2022-01-03 --to 2022-{last}").code == 0
    assert query("SELECT origin FROM setting ORDER BY id") == [("config",), ("config",), ("promotion",)]
    assert verified(cli) > 100


class TestItFails:
    @pytest.fixture(autouse=True)
    def desk(self, cli):
        self.model = write_model("model", 1.0)
        configure_echo('model = "model"')
        assert cli("run --from 2022-01-03 --to 2022-01-31").code == 0

    @pytest.mark.parametrize(
        ("edit", "time", "what", "changed"),
        [
            ("setting SET config = json_set(config, '$.slippage', 50)", "01-04", "fill", ["settings"]),
            ("setting SET config = json_set(config, '$.interval', 'x')", "01-03", "decision", ["settings"]),
            ("entry SET fee = fee + 0.01 WHERE bar = unixepoch('2022-01-13')", "01-13", "fill", []),
            ("entry SET bar = bar + 99999999 WHERE bar = unixepoch('2022-01-13')", "01-13", "fill", []),
            ("step SET cash = cash + 0.01 WHERE bar = unixepoch('2022-01-14')", "01-14", "balance", []),
            ("step SET detail = NULL WHERE bar = unixepoch('2022-01-14')", "01-14", "decision", []),
            ("position SET quantity = quantity + 1", "01-31", "books", []),
            ("account SET initial_cash = 50000", "01-31", "books", []),
            ("books SET agent_state = '{}'", "01-31", "agent's state", []),
            ("books SET agent_arrays = x'00'", "01-31", "record", []),
        ],
    )
    def test_on_an_edited_ledger(self, cli, edit, time, what, changed):
        query("UPDATE " + edit.replace("unixepoch(", "0 + strftime('%s', "))
        first = difference(cli)
        assert (first["time"], first["what"], list(first["changed"])) == (f"2022-{time}", what, changed)

    @pytest.mark.parametrize(
        ("day", "time", "what"), [("2022-01-12", "2022-01-12", "balance"), ("2021-12-31", "2022-01-03", "decision")]
    )
    def test_on_an_edited_bar(self, cli, day, time, what):
        def double_the_closes(bars):
            bars["close"] *= 2

        edit_inputs("", day, double_the_closes)
        first = difference(cli)
        assert (first["time"], first["what"]) == (time, what)
        assert f"the recorded inputs of {day}" in first["changed"]["data"]

    def test_on_lost_steps_and_unreadable_books(self, cli):
        for removal, time, what in [
            ("step WHERE date(bar, 'unixepoch') = '2022-01-13'", "01-13", "decision"),
            ("step", "01-03", "decision"),
            ("seating", "01-04", "fill"),
        ]:
            query(f"DELETE FROM {removal}")
            first = difference(cli)
            assert (first["time"], first["what"]) == (f"2022-{time}", what)
        query("UPDATE books SET totals = 'junk'")
        assert cli("status").refused("damaged", "backup")

    def test_on_a_model_that_was_swapped_or_damaged(self, cli):
        write_model(f"state/models/{self.model}", -1.0)
        assert list(difference(cli)["changed"]) == ["model"]
        Path(f"state/models/{self.model}/weights.safetensors").write_text("junk")
        assert "The model changed" in cli("verify").out

    def test_on_changed_code_but_only_if_it_matters(self, cli, monkeypatch):
        def edit(old, new):
            Path("echo.py").write_text(Path("echo.py").read_text().replace(old, new))
            loading.clear_plugin_cache()
            provenance.agent_fingerprint.cache_clear()

        edit("a millisecond", "no time")
        assert verified(cli)
        edit("    return Weights(chosen", "    return Weights({'SIMA': 1} if market.time.day == 20 else chosen")
        monkeypatch.setattr(session, "library_fingerprint", lambda: "another")
        first = difference(cli)
        assert (first["time"], first["changed"]) == ("2022-01-20", {"code": ["the agent", "paperdesk"]})


def test_a_changed_file_of_signals_counts_as_data(cli):
    save(bars_of(walks(0, 10)))
    Path("orders.csv").write_text("time,symbol,quantity\n2016-01-05,A,10\n")
    configure(one='agent = "scripted", market = "us", params.file = "orders.csv"')
    assert cli("run --from 2016-01-04 --to 2016-01-12").code == 0
    Path("orders.csv").write_text("time,symbol,quantity\n2016-01-05,A,11\n")
    assert difference(cli)["changed"] == {"data": ["the file of params.file"]}
