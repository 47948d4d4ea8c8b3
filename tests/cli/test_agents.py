"""`agents` lists the agents and their parameters."""

import subprocess
import sys
from pathlib import Path

from paperdesk import Forecaster
from paperdesk.agent_listing import describe_agent, list_agents
from paperdesk.learning.gym_agent import GymAgent

MINE = '''
from typing import ClassVar, Literal
from pydantic import Field
from paperdesk import Agent

print("loading")

class Mine(Agent):
    """Holds [red]things[/red].

    More."""

    class Params(Agent.Params):
        # A heading.
        window: int = Field(20, ge=2, le=1000)  # bars of the average  # noqa: E501
        tag: str = "#1"
        side: Literal["long", "short"] | None = Field(None, description="which way")
        share: float = Field(gt=0, lt=1)
        """Of equity."""
        api_key: str = "made-up-key-12345"
        presets: ClassVar = {"fast": {"window": 5}}
'''


def test_a_files_parameters_have_their_defaults_values_and_meanings(cli):
    Path("mine.py").write_text(MINE)
    report = cli("agents mine.py:Mine --json").json
    assert [list(each.values())[:5] for each in report["parameters"][:5]] == [
        ["window", 20, False, "a whole number from 2 to 1,000", "bars of the average"],
        ["tag", "#1", False, "text", ""],
        ["side", None, False, "long or short, or none", "which way"],
        ["share", None, True, "a number above 0 and below 1", "Of equity."],
        ["api_key", "***", False, "text", ""],
    ]
    assert report["presets"] == {"fast": {"window": 5}}
    screen = cli("agents mine.py:Mine").out
    assert all(words in screen for words in ("Holds [red]things[/red].", "share is required", "window=5"))
    assert cli("agents momentun").refused("Did you mean 'momentum'")


def test_every_built_in_agent_has_a_summary_and_every_parameter_a_meaning():
    listed = list_agents()
    agents = [describe_agent(agent) for agent in (*(each["name"] for each in listed), Forecaster, GymAgent)]
    assert [each["summary"] for each in listed] == [agent["summary"] or None for agent in agents[:-2]]
    unexplained = {agent["name"]: [p["name"] for p in agent["parameters"] if not p["meaning"]] for agent in agents}
    assert {name: keys for name, keys in unexplained.items() if keys} == {}


def test_the_list_imports_no_heavy_library():
    code = "import sys, paperdesk.agent_listing as a; a.list_agents(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "pandas", "numba"} & set(loaded)
