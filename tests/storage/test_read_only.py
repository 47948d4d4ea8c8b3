"""Commands that only read work on a state folder that they cannot write, and the others refuse."""

import ctypes
import os
import shutil
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from paperdesk.storage.database import daemon_lock
from paperdesk.storage.reader import open_reader

from paperdesk.errors import InputError
from tests.daemon.helpers import configure, query, save
from tests.markets import bars_of, walks
from tests.storage.test_formats import unpack

RUN = "run --from 2016-01-04 --to 2016-01-08"
READS = ("status", "positions", "orders", "fills", "log", "models list", "verify")


@contextmanager
def read_only():
    """Take the write permissions from `state`, and from root the capabilities that would override them."""
    modes = {path: path.stat().st_mode for path in (Path("state"), *Path("state").rglob("*"))}
    for path, mode in modes.items():
        path.chmod(mode & ~0o222)
    libc, header, held = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    if is_root := os.geteuid() == 0:
        assert libc.capget(header, held) == libc.capset(header, (ctypes.c_uint32 * 6)(0, *held[1:])) == 0
    try:
        yield
    finally:
        assert not is_root or libc.capset(header, held) == 0
        for path, mode in modes.items():
            path.chmod(mode)


def files():
    return {path: path.stat().st_mtime_ns for path in Path("state").rglob("*")}


@pytest.fixture
def desk(cli):
    save(bars_of(walks(0, 20), volume=1e6))
    configure(one='agent = "random", market = "us"')
    assert cli(RUN).code == 0


@pytest.mark.parametrize("left", ["", "-wal", "-wal -shm"])
def test_reading_gives_the_same_answers_whatever_a_kill_left(cli, desk, left):
    with closing(sqlite3.connect("state/desk.sqlite", isolation_level=None)) as writer:
        writer.execute("INSERT INTO notice (at, level, message) VALUES (2e9, 'info', 'the newest commit')")
        expected = [cli(f"{command} --json").json for command in READS]
        if left:
            shutil.copytree("state", "killed", ignore=lambda *_: [] if "shm" in left else ["desk.sqlite-shm"])
    if left:
        shutil.rmtree("state")
        Path("killed").rename("state")
    before = files()
    with read_only():
        assert [cli(f"{command} --json").json for command in READS] == expected
        assert cli("backup copy.tar.gz").code == 0
    assert files() == before
    assert cli("restore copy.tar.gz").code == 0
    assert "the newest commit" in cli("log").out


def test_commands_that_must_write_refuse(cli, desk):
    assert cli("backup copy.tar.gz").code == 0
    with read_only():
        for command in (RUN, "pause one", "accounts reset one", "accounts archive one", "restore copy.tar.gz"):
            assert cli(command).refused("state is read-only")
        assert cli("backup state").refused("cannot be written")


def test_an_older_format_is_read_from_a_copy(cli):
    unpack("0003")
    before = files()
    with read_only():
        answers = [cli(f"{command} --json").json for command in ("status", "fills", "verify")]
        assert cli("backup copy.tar.gz").code == 0
        assert cli("pause stored").refused("read-only")
    assert files() == before
    assert answers == [cli(f"{command} --json").json for command in ("status", "fills", "verify")]


def test_a_running_daemon_is_seen(cli, desk):
    with daemon_lock(Path("state")), read_only():
        assert cli("status --json").json["running"]


def test_a_change_during_a_read_without_locks_is_noticed(desk):
    reader = open_reader(Path("state"))
    with read_only():
        reader.__enter__()
    query("CREATE TABLE spare (x)")
    with pytest.raises(InputError, match="changed by another user"):
        reader.__exit__(None, None, None)
