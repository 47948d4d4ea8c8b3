"""Paths that no file can have, and values that are too deep or too large, are refused wherever they are typed."""

import json
from pathlib import Path

import pytest

from tests.daemon.helpers import configure, save
from tests.markets import bars_of

RUN = "run --from 2016-01-04 --to 2016-01-05"
HOLD = 'agent = "hold", market = "us"'
DEEP_LIST = "[" * 3_000 + "]" * 3_000
PATHS = {"~no-such-user/x": "unknown user", "a\0b": "NUL", "n" * 300: "too long", "loop/x": "loop"}


@pytest.fixture(autouse=True)
def desk(cli):
    save(bars_of({"A": [10, 10]}))
    Path("loop").symlink_to("loop")
    configure(one=HOLD)


@pytest.mark.parametrize(("path", "cause"), PATHS.items(), ids=PATHS.values())
def test_an_impossible_path(cli, path, cause):
    quoted = json.dumps(path)
    configure(extra=f"state_dir = {quoted}", one=HOLD)
    assert cli("status").refused("state_dir", cause)
    configure(one=f'agent = {json.dumps(f"{path}.py:A")}, market = "us"')
    assert cli(RUN).refused(cause)
    assert cli("replay scripted --data data --market us --set", f"file={path}").refused("file", cause)
    assert cli("init --config new.toml --state-dir", path).refused("--state-dir", cause)
    if cause == "loop":
        assert cli("train pairs --data data --market us --out", path).refused("--out", cause)
    else:
        configure(extra=f"backup.folder = {quoted}", one=HOLD)
        assert cli(RUN).refused("backup.folder", cause)
        configure(one=f"{HOLD}, fields = {quoted}")
        assert cli(RUN).refused("accounts.one.fields", cause)


@pytest.mark.parametrize("path", ["config.toml", "config.toml/state"])
def test_a_file_is_no_state_folder(cli, monkeypatch, path):
    monkeypatch.setenv("PAPERDESK_STATE_DIR", path)
    assert cli("status").refused("state_dir", "a file")


def test_a_config_that_is_too_deep_or_too_large(cli):
    for text, cause in [
        (f"a = {DEEP_LIST}", "32 deep"),
        ("a = " + "[" * 40 + "]" * 40, "32 deep"),
        ("a = " + "{ a = " * 3_000 + "1" + " }" * 3_000, "32 deep"),
        ("a." * 500_000 + "a = 1", "32 deep"),
        ("[[" + '"a" . ' * 3_000 + "a]]", "32 deep"),
        ("a = " + "9" * 5_000, "digits"),
        ("a = 0x" + "9" * 5_000, "digits"),
        ("#" * 4_000_001, "4 MB"),
    ]:
        Path("config.toml").write_text(text)
        assert cli("status").refused("config.toml", cause)


def test_variables_and_options_that_are_too_deep(cli, monkeypatch):
    for assignment in (f"a={DEEP_LIST}", "a=" + "[" * 500 + "]" * 500, "a." * 3_000 + "a=1"):
        assert cli("replay hold --data data --market us --set", assignment).refused("--set", "32 deep")
    for name, value in [("", f'{{"a": {DEEP_LIST}}}'), ("__A" * 3_000, "1"), ("__A" * 40, "1")]:
        with monkeypatch.context() as patch:
            patch.setenv(f"PAPERDESK_ACCOUNTS__ONE__PARAMS{name}", value)
            assert cli("status").refused("32 deep")
