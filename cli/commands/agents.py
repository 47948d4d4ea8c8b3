"""`agents`, which lists the installed agents or one agent's parameters."""

from typing import Annotated

from typer import Argument, Typer

from .. import options as opt
from ..output import emit, prints_to_stderr
from ..views.agents import render_agent, render_agents
from . import AGENTS_HEADING

app = Typer()


@app.command(rich_help_panel=AGENTS_HEADING)
def agents(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="An installed agent, or file.py:Class.")] = None,
    as_json: opt.AsJson = False,
) -> None:
    """List the installed agents, or one agent's parameters with their defaults and meanings."""
    from paperdesk.agent_listing import describe_agent, list_agents

    with prints_to_stderr():
        report = describe_agent(name) if name else {"agents": list_agents()}
    emit(report, as_json, render_agent if name else render_agents)
