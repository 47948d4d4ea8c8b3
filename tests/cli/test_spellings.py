"""A config means the same however it is saved, and an account's name stays text."""

import json
from pathlib import Path

import pytest
from paperdesk.daemon.settings import Config

from tests.daemon.helpers import configure_echo, query, whole_record, write_model

PLAIN = """# 白酒
holidays.cn = [2022-01-05]
feeds.made_up.plugin = "simulated"
[accounts."€茅台"]
agent = "sma-cross"
feed = "made_up"
market = "cn"
interval = "1d"
costs = "none"
symbols = ["600519.SH", "000001.SZ"]
benchmark = "600036.SH"
params = { fast = 2, slow = 3 }
"""
TYPED = """holidays.CN = ["2022/1/5"]
feeds.made_up.plugin = "Simulated"
[accounts."€茅台"]
agent = "SMA-Cross"
feed = "Made_Up"
market = "CN"
interval = "1D"
costs = "None"
symbols = "sh600519；1"
benchmark = 600036
params = { fast = "2", slow = 3.0 }
"""


def settings_of(content):
    Path("config.toml").write_bytes(content)
    return Config(Path("config.toml")).settings


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_as_windows_saves_it(cli, encoding):
    assert settings_of(PLAIN.replace("\n", "\r\n").encode(encoding)) == settings_of(PLAIN.encode())


def test_a_code_page_does_no_harm_in_comments_and_is_never_guessed_in_a_name(cli):
    text = PLAIN.replace("€茅台", "one")
    assert settings_of(text.encode("gbk")) == settings_of(text.encode())
    Path("config.toml").write_bytes(PLAIN.replace("€茅台", "Société").replace("白酒", "").encode("cp1252"))
    assert cli("status").refused("UTF-8")


def test_other_spellings_trade_alike_and_may_follow_each_other(cli, monkeypatch):
    for state, texts in {"state": (PLAIN, PLAIN), "typed": (TYPED, PLAIN)}.items():
        monkeypatch.setenv("PAPERDESK_STATE_DIR", state)
        for text, last in zip(texts, ("01-20", "01-28"), strict=True):
            Path("config.toml").write_text(text, "utf-8")
            assert cli(f"run --from 2022-01-03 --to 2022-{last}").code == 0
    assert whole_record("typed") == whole_record()
    assert whole_record()["entry"]


@pytest.mark.parametrize("name", ["[red]x[/]\x1b[2J\n<b>", "=../../x'; DROP TABLE step;--\"%"])
def test_a_name_stays_text_in_every_view_and_never_names_a_file(cli, forked, name):
    first, second = write_model("first", 1.0), write_model("second", -1.0)
    configure_echo('model = "first"', name=name)
    run = "run --from 2022-01-03 --to 2022-01-1"
    outcomes = [cli(f"{run}0"), cli("models add", name, "second", "--shadow"), cli("models retrain", name)]
    outcomes += [
        cli(f"{run}2"),
        cli("compare", name, f"{name}~{second[:4]}"),
        cli("models promote --force", name, second),
    ]
    for command in ("models rollback", "pause", "models list", "positions", "orders", "fills", "log", "why", "verify"):
        outcomes.append(cli(command, name))
    outcomes += [cli(f"{run}3"), cli("status"), cli("backup copy.tar.gz"), cli("accounts reset", name)]
    assert [outcome.code for outcome in outcomes] == [0] * len(outcomes)
    outcomes += [cli("doctor"), cli("why", name), cli("status --all")]
    assert not any("\x1b" in outcome.out + outcome.err for outcome in outcomes)
    assert name[:9] in outcomes[-1].out

    archived = next(iter(json.loads(cli("status --all --json").out)["accounts"]))
    assert (archived.rpartition("@")[0], query("SELECT count(*) FROM step WHERE account_id = 1")) == (name, [(9,)])
    folders = {path.name for path in Path("state").rglob("*") if path.is_dir()}
    digests = {digest for (digest,) in query("SELECT model FROM challenge")}
    assert folders <= {"backups", "models", "training", first, *digests}
