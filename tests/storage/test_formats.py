"""What each release stored still opens. `make.sh` wrote the samples: a ledger, a model and a fetched dataset each."""

import json
import math
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from paperdesk.storage.database import engine_for
from paperdesk.storage.format8.blocks import BlockStore, InputsRow
from paperdesk.storage.tables import REVISION
from sqlmodel import SQLModel

from tests.daemon.helpers import BOOKS, assert_same_books, query

SAMPLES = Path(__file__).parent
FORMATS = [*sorted(path.stem[-4:] for path in SAMPLES.glob("desk-*.json") if REVISION not in path.stem), REVISION]
FEBRUARY = "--from 2022-01-03 --to 2022-02-15"


def unpack(ledger_format):
    parts = ["config.toml", "orders.toml"] if ledger_format >= "0010" else ["config.toml"]
    Path("config.toml").write_text("".join((SAMPLES / part).read_text() for part in parts))
    shutil.copy(SAMPLES / "resting.py", ".")
    with tarfile.open(SAMPLES / f"desk-{ledger_format}.tar.gz") as archive:
        archive.extractall("state", filter="data")
    assert query("SELECT * FROM alembic_version") == [(ledger_format,)]


def contents(like=None):
    """Each table's rows; with `like`, only the tables and columns that it has."""
    with closing(sqlite3.connect("state/desk.sqlite")) as ledger:
        names = [name for (name,) in ledger.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        tables = {name: ledger.execute(f"SELECT * FROM {name}").fetchall() for name in like or names}
    return {name: [row[: len(like[name][0])] if like else row for row in rows] for name, rows in tables.items()}


@pytest.mark.parametrize("ledger_format", FORMATS)
def test_a_sample_opens_whole_verifies_and_trades_on(cli, ledger_format):
    unpack(ledger_format)
    before = contents() | {"alembic_version": [(REVISION,)]}
    bars = before.pop("bar", None)
    if bars:
        before.pop("fieldvalue", None)
        before["step"] = [row[:11] for row in before["step"]]  # a hash takes the place of the checksum
        columns = ", ".join(name for (name,) in query("SELECT name FROM pragma_table_info('bar')"))
    then = json.loads((SAMPLES / f"desk-{ledger_format}.json").read_text())["accounts"]
    now = cli("status --json").json["accounts"]
    kept = {*BOOKS, "model"} - {"sharpe"}  # which earlier releases gave before the short rate
    for name, account in then.items():
        assert {key: now[name][key] for key in kept} == {key: account[key] for key in kept}
    assert contents(before) == before
    assert not bars or query(f"SELECT {columns} FROM bar ORDER BY 1, 2, 3") == bars
    assert query("PRAGMA freelist_count") == [(0,)]
    with engine_for(Path("state/desk.sqlite"), writes=False).connect() as connection:
        assert not compare_metadata(
            MigrationContext.configure(connection, opts={"compare_type": False}), SQLModel.metadata
        )

    stored = cli("data show state/data/twins-cn-1d --market cn --json").json
    assert (len(stored["symbols"]), stored["last"]["time"][:10]) == (2, "2022-01-28")
    assert cli("verify").code == cli(f"run {FEBRUARY}").code == 0
    assert not query("SELECT * FROM notice WHERE message LIKE 'settings changed%'")
    assert cli("verify stored --json").json["accounts"]["stored"]["fills"] > then["stored"]["fills"] > 0
    fetch = "data fetch simulated --market us --symbols SIMA,SIMB --set pattern=pairs"
    assert cli(f"{fetch} --from 2019-10-01 --to 2022-02-15 --out data").code == 0
    model = f"state/models/{then['learner']['model']}"
    if ledger_format >= "0010":
        assert before["waiting"]
        assert_same_books(cli, "resting", f"resting.py:Resting --data data --market us --symbols SIMA {FEBRUARY}")
    if ledger_format >= "0004":
        assert_same_books(cli, "learner", f"pairs --data data --market us --model {model} {FEBRUARY}")
        assert "upgraded" not in cli("log").out
        return
    assert cli(f"replay pairs --data data --market us --model {model} {FEBRUARY} --json").json["fills"] > 0
    verified = cli("verify --json").json["accounts"]
    assert {(each["summed_steps"], each["decisions"]) for each in verified.values()} == {(20, 11), (19, 7)}
    assert "were not replayed" in " ".join(cli("verify").out.split())
    messages = [line["message"] for line in cli("log stored --json").json]
    assert "now at the default: delisting_haircut" in messages
    assert sum("fills pay an estimated spread and impact" in message for message in messages) == 1
    assert cli("status --json").json["accounts"]["stored"]["spread"] > 0


@pytest.mark.parametrize(
    ("edit", "what"),
    [
        ("UPDATE entry SET price = price - 0.01 WHERE id = (SELECT min(id) FROM entry WHERE quantity)", "cash of the"),
        ("DELETE FROM entry WHERE id = (SELECT min(id) FROM entry WHERE quantity)", "cash"),
        ("UPDATE step SET equity = equity + 0.05 WHERE bar = 1641945600", "equity"),
        (
            "DELETE FROM step WHERE bar = (SELECT max(bar) FROM step WHERE bar NOT IN (SELECT bar FROM entry))",
            "decision",
        ),
        ("UPDATE step SET note = 'foresaw it' WHERE bar = 1641945600", "hash"),
        ("UPDATE books SET totals = json_set(totals, '$.cash', 1e6)", "books"),
        ("UPDATE position SET quantity = quantity + 100", "books"),
    ],
)
def test_verify_finds_an_edit_to_the_steps_of_an_earlier_release(cli, edit, what):
    unpack("0003")
    assert cli("verify").code == 0
    query(edit)
    outcome = cli("verify --json")
    differences = [each["difference"] for each in json.loads(outcome.out)["accounts"].values() if not each["ok"]]
    assert outcome.code == 1
    assert differences[0]["what"].startswith(what)


def test_the_upgrade_keeps_field_values_and_late_symbols_and_hashes_the_old_steps(cli):
    unpack("0005")
    label = query("SELECT min(bar) FROM step")[0][0]
    values = {(f"S{number}", 5 + number // 10): number / 3 if number else None for number in range(13)}
    for (symbol, received_at), value in values.items():
        query("INSERT INTO fieldvalue VALUES (1, ?, 'eps', ?, ?, ?)", label, symbol, received_at, value)
    assert all(result["hash"] for result in cli("verify --json").json["accounts"].values())
    with closing(sqlite3.connect("state/desk.sqlite")) as ledger:
        moved = {
            (symbol, row.received_at): None if math.isnan(value) else value
            for row in map(InputsRow._make, query("SELECT * FROM inputs WHERE field = 'eps'"))
            for symbol, value in zip(*BlockStore(ledger).read(row), strict=True)
        }
    assert moved == values


def test_a_ledger_that_lost_its_settings_upgrades_and_says_so(cli):
    unpack("0005")
    query("DELETE FROM setting")
    assert cli("report").refused("damaged", "settings")


def test_an_upgrade_backs_up_first_and_the_backup_restores(cli):
    unpack("0001")
    before = contents()
    assert cli("status").code == cli("status").code == 0
    (backup,) = Path("state/backups").iterdir()
    assert cli(f"restore {backup}").code == 0
    assert contents() == before


def test_without_a_backup_there_is_no_migration(cli, monkeypatch):
    def no_room(*_):
        raise OSError(28, "No space left on device")

    unpack("0002")
    before = contents()
    monkeypatch.setattr("paperdesk.storage.backup.back_up", no_room)
    assert cli(f"run {FEBRUARY}").refused("No space left")
    assert contents() == before


def test_newer_formats_are_refused_and_left_as_they_are(cli):
    unpack(REVISION)
    (model,), dataset = Path("state/models").iterdir(), Path("state/data/twins-cn-1d")
    for file in (model / "manifest.json", dataset / "dataset.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 2}))
    assert cli(f"models add learner {model}").refused("model format 2", "Upgrade paperdesk")
    assert cli(f"data show {dataset} --market cn").refused("format 2", "Upgrade paperdesk")
    query("UPDATE alembic_version SET version_num = '9999'")
    before = contents()
    for command in ("status", "verify", "backup", f"run {FEBRUARY}", "pause stored"):
        assert cli(command).refused("format 9999", "Upgrade paperdesk")
    assert contents() == before
