"""An upgrade removes the secrets that earlier releases stored. `make-with-secrets.sh` wrote the samples."""

import gzip
import json
import shutil
import tarfile
from pathlib import Path

import pytest
from paperdesk.storage import backup
from paperdesk.storage.scrubbing import folders, record

from tests.daemon.helpers import files_with_secrets, query
from tests.storage.test_read_only import read_only

SAMPLES = Path(__file__).parent
OLD_BACKUP = Path("state/backups/format-0002-20220107.tar.gz")
BOOKS = "SELECT bar, equity, cash, setting_id FROM step"


@pytest.fixture
def old_desk(cli, forked, monkeypatch, request):
    ledger_format = getattr(request, "param", "0005")
    monkeypatch.setenv("EXPECTED", "hush/one+é")
    shutil.copy(SAMPLES / "secrets.toml", "config.toml")
    shutil.copy(SAMPLES.parent / "daemon" / "leaky.py", ".")
    with tarfile.open(SAMPLES / f"secrets-{ledger_format}.tar.gz") as archive:
        archive.extractall(filter="data")
    places = {path.parts[1].partition("-")[0] for path in files_with_secrets("state")}
    assert places == {"desk.sqlite", "models", "training", "backups", "replaced"}
    return ledger_format


@pytest.mark.parametrize("old_desk", ["0003", "0005"], indirect=True)
def test_an_upgrade_removes_every_secret_and_the_model_trades_on_with_another_key(cli, old_desk, monkeypatch):
    books, (old_model,) = query(BOOKS), Path("state/models").iterdir()
    Path("config.toml").write_text(Path("config.toml").read_text().replace("hush/one+é", "hush-two"))
    monkeypatch.setenv("EXPECTED", "hush-two")
    (logged,) = [line["message"] for line in cli("log --json").json if "secrets were removed" in line["message"]]
    (model,) = Path("state/models").iterdir()
    assert f"{old_model.name} is now {model.name}" in logged
    assert not files_with_secrets("state")
    assert query(BOOKS) == books
    assert cli("verify").code == cli("resume secret").code == 0
    assert cli("run --from 2022-01-03 --to 2022-01-21").code == cli("verify").code == 0
    ((config, digest),) = query("SELECT DISTINCT config -> 'params', model FROM setting")
    masked = dict.fromkeys(("api_key", "login", "pin", "credentials"), "***")
    assert (json.loads(config), digest) == (masked | {"sort_key": "reversal"}, model.name)
    assert not files_with_secrets("state")

    (written,) = Path("state/backups").glob(f"format-{old_desk}-*")
    assert cli(f"restore {written}").code == 0
    assert (query("SELECT * FROM alembic_version"), query(BOOKS)) == ([(old_desk,)], books)


@pytest.mark.parametrize(
    ("owner", "name"),
    [(folders, "_scrub_outages"), (record.RecordScrubber, "_log"), (Path, "unlink"), (backup, "migrate")],
)
def test_an_interrupted_upgrade_is_finished_by_the_next_command(cli, old_desk, monkeypatch, owner, name):
    def fail(*_, **__):
        raise OSError(28, "No space left on device")

    for folder in ("state/backups", "state/training", *Path("state").glob("replaced-*")):
        shutil.rmtree(folder)
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, fail)
        assert cli("status").refused("No space")
    assert cli("verify").code == 0
    assert not files_with_secrets("state")
    assert len(query("SELECT * FROM notice WHERE message LIKE '%secrets were removed%'")) == 1


def test_backing_up_or_restoring_an_old_format_copies_no_secret(cli, old_desk):
    assert cli("backup copy.tar.gz").code == 0
    assert b"hush" not in gzip.decompress(Path("copy.tar.gz").read_bytes())
    shutil.move(OLD_BACKUP, "old.tar.gz")
    for folder in ("state/training", *Path("state").glob("replaced-*")):
        shutil.rmtree(folder)
    with Path("state/desk.sqlite").open("r+b") as ledger:
        ledger.write(b"damage")
    assert cli("restore old.tar.gz").code == 0
    assert not files_with_secrets("state")
    assert cli("verify").code == 0


def test_a_read_only_desk_of_an_old_format_verifies_and_shows_no_secret(cli, old_desk):
    with read_only():
        outcomes = [cli(command) for command in ("verify", "log", "status", "models list")]
    assert [outcome.code for outcome in outcomes] == [0] * 4
    assert not any("hush" in outcome.out + outcome.err for outcome in outcomes)
