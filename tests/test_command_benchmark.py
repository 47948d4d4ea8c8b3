"""`benchmarks.commands` leaves out no command, built-in agent or function of the API."""

import inspect
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

from paperdesk.cli.main import app
from typer.main import get_command

from benchmarks.commands import api_calls
from benchmarks.commands.parts import PARTS
from paperdesk import api

TIMED = [f"{command} " for part in PARTS.values() for command in (*part.commands, *part.small_only, *part.large_only)]


def commands_of(group, prefix: str = "") -> Iterator[str]:
    for name, command in group.commands.items():
        yield from commands_of(command, f"{prefix}{name} ") if hasattr(command, "commands") else [f"{prefix}{name} "]


def untimed(beginnings) -> list[str]:
    return [words for words in beginnings if not any(command.startswith(words) for command in TIMED)]


def test_every_command_is_timed():
    assert untimed(commands_of(get_command(app))) == []


def test_every_agent_is_replayed():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert untimed(f"replay {agent} " for agent in project["entry-points"]["paperdesk.agents"]) == []


def test_every_function_of_the_api_is_called():
    methods = {f"desk.{name}" for name in dir(api.Desk) if not name.startswith("_")}
    for_display = {"desk.accounts", "desk.summary", "desk.title", "desk.remarks"}
    called = set(re.findall(r"\b(?:api|desk)\.\w+", inspect.getsource(api_calls)))
    assert ({f"api.{name}" for name in api.__all__} | methods) - for_display - called == set()
