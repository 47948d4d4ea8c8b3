"""`new agent` and `check`, for the authors of agents."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from paperdesk.errors import InputError
from paperdesk.market.times import parse_interval
from paperdesk.market.venues import Market

from .. import options as opt
from ..options import parse_assignments, parse_span, parse_symbols, require_folder
from ..output import emit, emit_checks, prints_to_stderr
from ..progress import progress_bar
from ..templates import write_agent
from ..views.agents import render_agent_check, render_new_agent
from . import AGENTS_HEADING

app = Typer()
new_app = Typer(help="Write a working file to start from.", no_args_is_help=True)
app.add_typer(new_app, name="new", rich_help_panel=AGENTS_HEADING)


@new_app.command()
def agent(
    name: Annotated[str, Argument(metavar="NAME", help="Such as dip-buyer, for the class DipBuyer in dip_buyer.py.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the file.")] = Path(),
    as_json: opt.AsJson = False,
) -> None:
    """Write a small agent that passes `check`."""
    require_folder(out)
    plugin = write_agent(name, out)
    emit({"file": plugin.rpartition(":")[0], "agent": plugin}, as_json, render_new_agent, soft_wrap=True)


@app.command(rich_help_panel=AGENTS_HEADING)
def check(
    agent: opt.AgentName,
    data: Annotated[Path | None, Option(help="A dataset or price files.  [default: simulated markets]")] = None,
    market: Annotated[Market | None, Option(case_sensitive=False, help="[default: one that it trades]")] = None,
    interval: Annotated[str | None, Option(metavar="1d", help="Of the simulated bars.")] = None,
    symbols: opt.Symbols = None,
    universe: opt.Universe = None,
    first: Annotated[str | None, Option("--from", metavar="DATE", help="[default: the last 120 bars]")] = None,
    last: opt.Last = None,
    model: Annotated[Path | None, Option(metavar="DIR", help="[default: train briefly on earlier bars]")] = None,
    params: opt.Params = None,
    as_json: opt.AsJson = False,
) -> None:
    """Test an agent for look-ahead, chance and lost state. Exits with 1 if it fails."""
    span = parse_span(first, last, times=True)
    agent_params = parse_assignments(params, "--set")
    if data and interval:
        raise InputError(f"--interval {interval} is for simulated bars, and --data has its own. Leave one out.")
    if universe and not data:
        raise InputError(f"--universe {universe}: the simulated markets have no index. Give --data too.")

    from paperdesk.learning.model import Model
    from paperdesk.market.build import load_panel
    from paperdesk.market.symbols import canonical_symbol

    from ...daemon.agent_check.markets import CheckMarket, simulated_markets
    from ...daemon.agent_check.replays import AgentUnderTest
    from ...daemon.agent_check.run import check_agent

    trained = Model.load(model) if model else None
    if trained:
        market = market or trained.manifest.market
        interval = interval or trained.manifest.interval
    if not data:
        names = dict.fromkeys(canonical_symbol(symbol, market or "us") for symbol in parse_symbols(symbols))
        markets = simulated_markets(market, parse_interval(interval) if interval else None, list(names), *span)
    elif market:
        markets = [CheckMarket(str(data), partial(load_panel, data, market, parse_symbols(symbols), universe), *span)]
    else:
        raise InputError(f"--data {data} needs its market. Add --market us, cn or crypto.")
    with prints_to_stderr(), progress_bar("Checking") as progress:
        report = check_agent(AgentUnderTest(agent, agent_params, trained, Path.cwd()), markets, progress)
    emit_checks(report, as_json, render_agent_check)
