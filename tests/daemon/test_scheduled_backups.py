"""The daemon backs itself up, and prunes only what it wrote."""

import json
import shutil
import threading
from pathlib import Path

import pandas as pd
import pytest
from paperdesk.daemon.runtime import backups
from paperdesk.storage import scheduled_backups
from paperdesk.storage.scheduled_backups import ScheduledBackup, read_record, surplus

from paperdesk.fileio import scratch_folder
from tests.daemon.helpers import Until, configure, query, run_live, save, whole_record
from tests.markets import bars_of, walks

RANDOM = 'agent = "random", market = "us"'


@pytest.fixture(autouse=True)
def data(cli):
    save(bars_of(walks(0, 60), volume=1e6))
    configure(one=RANDOM)


def days(folder="state/backups"):
    return [path.name.split("-")[3] for path in sorted(Path(folder).glob("scheduled-*.tar.gz"))]


def backup_check(cli):
    return next(check for check in json.loads(cli("doctor --json").out)["checks"] if check["name"] == "backup")


def failing():
    return read_record(Path("state")).failure


def test_a_live_desk_backs_up_once_a_day_however_often_it_restarts(cli):
    for now in ("2016-01-04 15:00", "2016-01-04 16:00", "2016-01-05 14:00"):
        run_live(now)
    assert days() == ["20160104"]
    run_live("2016-01-05 14:30", Until(lambda: read_record(Path("state")).overdue_at == 1452092400), "2016-01-05 21:00")
    assert days() == ["20160104", "20160105"]
    record, newest = whole_record(), max(Path("state/backups").iterdir())
    assert newest.name in backup_check(cli)["detail"]
    assert cli(f"restore {newest}").code == cli("verify").code == 0
    assert whole_record() == record


def test_a_rehearsal_backs_up_at_its_end_if_it_took_a_step(cli):
    counts = []
    for last in ("08", "08", "12"):
        assert cli(f"run --from 2016-01-04 --to 2016-01-{last}").code == 0
        counts.append(len(days()))
    assert counts == [1, 1, 2]
    assert not query("SELECT * FROM notice WHERE message LIKE '%backup%'")
    assert cli(f"restore {max(Path('state/backups').iterdir())}").code == 0
    assert cli("status --json").json["accounts"]["one"]["last_bar"] == "2016-01-12"


def test_it_can_be_turned_off(cli):
    configure(extra="backup.enabled = false", one=RANDOM)
    run_live("2016-01-04 15:00")
    assert (days(), backup_check(cli)["detail"]) == ([], "off")


def test_a_year_of_pruning_leaves_seven_days_and_four_weeks():
    kept = []
    for number, day in enumerate(pd.date_range("2024-01-01", "2024-12-31", tz="UTC")):
        kept.insert(0, ScheduledBackup(number, day.timestamp(), Path(f"{day:%m-%d}")))
        kept = [each for each in kept if each not in surplus(kept, 7, 4)]
    assert [each.path.name for each in kept] == [f"12-{day:02}" for day in (*range(31, 23, -1), 22, 15, 8)]


def test_pruning_spares_other_files_and_other_desks_and_survives_a_clock_jump(monkeypatch):
    configure(extra='backup = { keep = 2, keep_weekly = 0, folder = "safe" }', one=RANDOM)
    run_live("2016-01-04 15:00")
    (first,) = Path("safe").iterdir()
    shutil.copytree("state", "copy")
    with monkeypatch.context() as patch:
        patch.setenv("PAPERDESK_STATE_DIR", "copy")
        run_live("2016-01-04 15:00")
    for name in (f"{first.name}.keep", "format-0001-20150101.tar.gz", "paperdesk-20150101-000000.tar.gz"):
        Path("safe", name).touch()
    others = set(Path("safe").iterdir()) - {first}
    assert len(others) == 4
    for now, expected in [
        ("2001-01-01", ["20160104", "20010101"]),
        ("2016-01-06", ["20010101", "20160106"]),
        ("2016-01-05", ["20160106", "20160105"]),
    ]:
        run_live(now)
        assert [path.name.split("-")[3] for path in sorted(set(Path("safe").iterdir()) - others)] == expected
    assert all(path.exists() for path in others)


def test_a_failed_backup_is_soon_tried_again():
    configure(extra='backup.folder = "safe"', one=RANDOM)
    Path("safe").touch()
    run_live("2016-01-04 15:00", Until(failing), Path("safe").unlink, "2016-01-04 15:02")
    assert (days("safe"), failing()) == (["20160104"], None)


def test_a_failure_is_told_once_and_so_is_its_end(cli, inbox):
    configure(extra=f'backup.folder = "safe"\n{inbox.setting}', one=RANDOM)
    Path("safe").touch()
    run_live("2016-01-04 15:00", Until(failing), "2016-01-04 15:05")
    run_live("2016-01-04 15:10")
    assert "scheduled backup fails" in cli("status").out
    assert backup_check(cli)["result"] == "warning"
    Path("safe").unlink()
    run_live("2016-01-04 15:15")
    assert [text[:26] for text in inbox.texts()] == ["the scheduled backup faile", "the scheduled backup works"]
    assert cli("status --json").json["backup_warning"] is None


@pytest.mark.parametrize("checks_with_room", [0, 1, 3])
def test_a_backup_gives_up_before_the_disk_is_full(monkeypatch, checks_with_room):
    usage, free = shutil.disk_usage("."), iter([1e11] * checks_with_room)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(total=1e12, free=next(free, 9e8)))
    run_live("2016-01-04 15:00")
    assert "less than 1,000 MB free" in failing()
    assert not list(Path("state/backups").iterdir())


def test_a_damaged_ledger_does_not_displace_the_last_sound_backup():
    configure(extra="backup = { keep = 1, keep_weekly = 0 }", one=RANDOM)
    run_live("2016-01-04 15:00")
    query("CREATE TABLE spare (x)")
    ((page, size),) = query("SELECT rootpage, page_size FROM sqlite_master, pragma_page_size WHERE name = 'spare'")
    with Path("state/desk.sqlite").open("r+b") as ledger:
        ledger.seek((page - 1) * size)
        ledger.write(b"\xff" * size)
    run_live("2016-01-06 15:00")
    assert "state/desk.sqlite is damaged" in failing()
    assert days() == ["20160104"]


def test_a_backup_that_hangs_holds_up_neither_trading_nor_a_stop(cli, monkeypatch):
    released, seen = threading.Event(), []
    monkeypatch.setattr(scheduled_backups, "write_archive", lambda *_, **__: released.wait())
    monkeypatch.setattr(backups, "_SECONDS_TO_FINISH", 0)
    run_live("2016-01-04 15:00", "2016-01-06 21:00", lambda: seen.append(cli("status --json").json["backup_warning"]))
    released.set()
    assert query("SELECT count(*) FROM step") == [(3,)]
    assert "overdue" in seen[0]


def test_what_a_kill_left_is_cleared_away_but_not_a_backup_under_way():
    Path("state/backups").mkdir(parents=True)
    with scratch_folder(Path("state/backups")) as under_way:
        (under_way / "partial").touch()
        left = shutil.copytree(under_way, f"{under_way}-killed")
        run_live("2016-01-04 15:00")
        assert (under_way.exists(), Path(left).exists()) == (True, False)
