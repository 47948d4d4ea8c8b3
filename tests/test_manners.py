"""What a user types is taken kindly, and what cannot work is refused before the work."""

from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Literal

import pytest

from paperdesk import Agent, InputError, api
from paperdesk.fileio import write_atomically
from paperdesk.settings import validated
from tests.markets import bars_of, walks


class Choosy(Agent.Params):
    presets = {"paper": {"loss": "log-cosh"}}  # noqa: RUF012
    loss: Literal["squared", "log-cosh"] = "squared"
    inputs: tuple[Literal["gap", "VIX"], ...] | None = None
    title: str = ""


def test_choices_match_in_any_case_and_other_text_keeps_its_own():
    params = validated(Choosy, {"preset": "Paper", "inputs": ["GAP", "vix"], "title": "Gap"}, "--set")
    assert params == Choosy(preset="paper", loss="log-cosh", inputs=("gap", "VIX"), title="Gap")
    assert validated(Choosy, {"loss": "Squared"}, "--set").loss == "squared"
    with pytest.raises(InputError, match="loss = 'Cubed'"):
        validated(Choosy, {"loss": "Cubed"}, "--set")


def test_a_folder_that_cannot_be_written_is_refused_before_the_data_is_read(cli):
    # Not even root can write there.
    assert cli("train pairs --data missing --market us --out /proc/models").refused("--out", "cannot be written")


def test_it_tells_its_version(cli):
    assert cli("--version").out == f"paperdesk {version('paperdesk')}\n"


def test_writers_of_one_file_take_turns_and_clear_what_a_kill_left(tmp_path):
    path, contents = tmp_path / "file", [bytes([number]) * 100_000 for number in range(40)]
    (tmp_path / ".file.partial").write_bytes(b"left" * 100_000)

    def write_and_read(content):
        write_atomically(path, content)
        return path.read_bytes()

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(write_and_read, contents)) <= set(contents)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("function", [api.train, api.replay, api.replay_each, api.evaluate, api.tune])
def test_the_api_names_an_argument_of_the_wrong_kind(function):
    history, agent = api.load(bars_of(walks(0, 60)), "us"), "pairs" if function is api.train else "sma-cross"
    for wrong in (3, dict, Agent()):
        with pytest.raises(InputError, match="is no agent"):
            function(wrong, history)
    with pytest.raises(InputError, match=r"history is a str\. .*api\.load"):
        function(agent, "data/twins")
    with pytest.raises(InputError, match="terms is a dict"):
        function(agent, history, terms={"cash": 5})
