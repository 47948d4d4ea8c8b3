"""Secrets reach no output and no file, and changing one changes nothing else. Each has "hush" or 7654321 in it."""

import json
import os
import shutil
from pathlib import Path

import pytest

from .helpers import files_with_secrets, query, whole_record
from .test_isolation import command as supervised

HERE = Path(__file__).parent
RUN = "run --from 2022-01-03 --to 2022-01-"
DATA = "--data data --market us"
AGENT = "leaky.py:Leaky"


@pytest.fixture
def quiet(cli, forked, monkeypatch):
    """Runs a command for an agent that expects `key`, and checks that it prints no secret."""
    shutil.copy(HERE / "leaky.py", ".")
    shutil.copy(HERE.parent / "storage" / "secrets.toml", "config.toml")

    def run(command, key="hush/one+é"):
        monkeypatch.setenv("EXPECTED", key)
        outcome = cli(command)
        assert "hush" not in outcome.out + outcome.err
        assert "7654321" not in outcome.out + outcome.err
        return outcome

    return run


def test_a_desk_stores_no_secret_and_is_the_same_after_all_are_changed(quiet, monkeypatch):
    assert quiet(f"{RUN}07").code == 0
    config = Path("config.toml").read_text()
    Path("other.toml").write_text(f'state_dir = "other"\n{config}')
    assert quiet(f"{RUN}14 --config other.toml").code == 0

    Path("config.toml").write_text(config.replace("hush-", "hush-new-").replace("76543210", "76543219"))
    key = "a 'longer' hush \"key\" \\ than before"
    monkeypatch.setenv("PAPERDESK_ACCOUNTS__SECRET__PARAMS__API_KEY", key)
    assert quiet(f"{RUN}14", key).code == 0
    assert whole_record() == whole_record("other")
    for statement in ("SELECT * FROM setting", "SELECT DISTINCT fingerprints ->> 'settings' FROM seating"):
        assert query(statement) == query(statement, state="other")
    assert quiet("why secret --json", key).json["note"].startswith("by reversal with ***.")
    for command in ("verify", "doctor", "models list", "report --out out", "backup state"):
        assert quiet(command, key).code == 0, command

    Path("trouble").touch()
    assert "refused: ***, ***, {'user': '***'}" in quiet(f"{RUN}18", key).err
    assert quiet("verify --json", key).code == 1
    assert quiet("status --json").json["accounts"]["secret"]["agent"] == AGENT
    assert not files_with_secrets("state", "other", "out")


def test_a_feeds_error_shows_neither_its_key_nor_its_url(quiet):
    Path("config.toml").write_text(
        'feeds.mine = { plugin = "leaky.py:LeakyFeed", ticket = "hush hush" }\n'
        'accounts.one = { agent = "hold", feed = "mine", market = "us", symbols = "A" }'
    )
    fetch = "data fetch mine --config config.toml --market us --symbols A --from 2022-01-03 --to 2022-01-05 --out state"
    for command in ("doctor", f"{RUN}07", fetch):
        outcome = quiet(command)
        assert "no answer to *** at https://***" in " ".join((outcome.out + outcome.err).split())
    assert not files_with_secrets("state")


def test_a_model_and_a_trial_are_the_same_for_any_key(quiet):
    quiet("data fetch simulated --market us --symbols SIMA,SIMB --from 2021-10-01 --to 2022-02-28 --out data")
    train = f"train {AGENT} {DATA} --to 2021-12-31 --seeds 1 --json --set login=hush-login --set api_key="
    keys = "hush-one", "hush-two"
    assert len({quiet(f"{train}{key} --out m-{number}", key).json["model"] for number, key in enumerate(keys)}) == 1
    replay = f"replay {AGENT} {DATA} --from 2022-01-03 --model m-0 --json --out out --set login=hush-other"
    assert quiet(replay).refused("secret api_key", "Give api_key in --set")
    assert [quiet(f"{replay} --set api_key={key}", key).json["trials"] for key in keys] == [1, 1]
    assert quiet(f"{replay} --set api_key=hush-one --set share=0.1").refused("share = 0.1")
    assert quiet(f"{replay} --set api_key=hush-one --set credentials={{hush").refused("credentials=***")
    assert not files_with_secrets("m-0", "m-1", "out", os.environ["XDG_DATA_HOME"])


def test_a_users_model_with_a_key_is_not_edited_and_the_desks_copy_has_none(quiet):
    assert quiet(f"{RUN}04").code == 0
    shutil.move(next(Path("state/models").iterdir()), "mine")
    shutil.rmtree("state")
    manifest = json.loads(Path("mine/manifest.json").read_text())
    manifest["params"]["api_key"] = "hush-in-model"
    Path("mine/manifest.json").write_text(json.dumps(manifest))
    config = Path("config.toml").read_text().replace('api_key = "hush/one+é"', "")
    Path("config.toml").write_text(config.replace("train_days = 30", 'model = "mine"'))
    assert quiet(f"{RUN}07", "hush-in-model").code == quiet("verify", "hush-in-model").code == 0
    assert files_with_secrets("state", "mine") == [Path("mine/manifest.json")]


def test_a_model_whose_key_has_left_the_config_is_kept_until_the_key_is_back(quiet):
    config = Path("config.toml").read_text()
    assert quiet(f"{RUN}04").code == 0
    Path("config.toml").write_text(config.replace('api_key = "hush/one+é"', ""))
    assert "Give api_key in params" in quiet(f"{RUN}07").err
    Path("config.toml").write_text(config)
    assert quiet(f"{RUN}14").code == quiet("verify").code == 0
    assert len(query("SELECT * FROM notice WHERE message LIKE 'trained the model%'")) == 1


CARELESS = """
import os, subprocess, sys
from pydantic import SecretStr
from paperdesk import Agent

class Careless(Agent):
    class Params(Agent.Params):
        login: SecretStr

    def decide(self, market, account):
        login = self.params.login.get_secret_value()
        subprocess.run(["echo", "a child sent", login])
        sys.stdout.buffer.write(login.encode())
        os.write(2, f"a library sent {login}".encode())
        return [login, login.encode()]
"""


def test_neither_a_child_process_nor_compiled_code_nor_a_shortened_value_shows_a_secret(cli):
    Path("careless.py").write_text(CARELESS)
    Path("config.toml").write_text(
        f'feeds.sim.plugin = "simulated"\n[accounts.one]\nparams.login = "{"hush" * 12}"\n'
        'agent = "careless.py:Careless"\nfeed = "sim"\nmarket = "us"\nsymbols = "A"'
    )
    log = supervised(f"{RUN}04").stderr
    assert all(words in log for words in ("a child sent ***\n", "a library sent ***", "is ['***', b'***']"))
    assert "hush" not in log
    assert not files_with_secrets("state")
