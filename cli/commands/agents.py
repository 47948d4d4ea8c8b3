"""For the authors of agents: a first file, and its check."""

import shlex
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from paperdesk.errors import InputError
from paperdesk.market.times import parse_interval
from paperdesk.market.venues import Market

from ..options import (
    AsJson,
    Last,
    Symbols,
    Universe,
    parse_assignments,
    parse_span,
    parse_symbols,
    require_folder,
)
from .backtest import AgentName, Params

AUTHOR = "Write an agent"
app = Typer()
new_app = Typer(help="Write a working file to start from.", no_args_is_help=True)
app.add_typer(new_app, name="new", rich_help_panel=AUTHOR)


@new_app.command()
def agent(
    name: Annotated[str, Argument(metavar="NAME", help="Such as dip-buyer, for the class DipBuyer in dip_buyer.py.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the file.")] = Path(),
    as_json: AsJson = False,
) -> None:
    """Write a small agent that passes `check`."""
    from ..agent_template import write_first_agent
    from ..output import console, plain, print_json

    require_folder(out)
    plugin = write_first_agent(name, out)
    file, typed = plugin.rpartition(":")[0], shlex.quote(plugin)
    if as_json:
        print_json({"file": file, "agent": plugin})
        return
    steps = f"  paperdesk check {typed}", f"  paperdesk replay {typed} --data PATH --market us"
    for line in (f"Wrote {file}. Edit it, and then:", *steps):
        console().print(plain(line), soft_wrap=True)


@app.command(rich_help_panel=AUTHOR)
def check(
    agent: AgentName,
    data: Annotated[Path | None, Option(help="A dataset or price files.  [default: simulated markets]")] = None,
    market: Annotated[Market | None, Option(case_sensitive=False, help="[default: one that it trades]")] = None,
    interval: Annotated[str | None, Option(metavar="1d", help="Of the simulated bars.")] = None,
    symbols: Symbols = None,
    universe: Universe = None,
    first: Annotated[str | None, Option("--from", metavar="DATE", help="[default: the last 120 bars]")] = None,
    last: Last = None,
    model: Annotated[Path | None, Option(metavar="DIR", help="[default: train briefly on earlier bars]")] = None,
    params: Params = None,
    as_json: AsJson = False,
) -> None:
    """Test an agent for look-ahead, chance and lost state. Exits with 1 if it fails."""
    span, given = parse_span(first, last, times=True), parse_assignments(params, "--set")
    if data and interval:
        raise InputError(f"--interval {interval} is for simulated bars, and --data has its own. Leave one out.")
    if universe and not data:
        raise InputError(f"--universe {universe}: the simulated markets have no index. Give --data too.")

    from paperdesk.learning.model import Model
    from paperdesk.market.build import load_panel
    from paperdesk.market.symbols import canonical_symbol

    from ...plugins.agent_check.markets import CheckMarket, simulated_markets
    from ...plugins.agent_check.replays import AgentUnderTest
    from ...plugins.agent_check.run import check_agent
    from ..output import console, print_json
    from ..progress import progress_bar
    from ..views.agent_check import render_agent_check

    trained = Model.load(model) if model else None
    venue = market or (trained.manifest.market if trained else None)
    if not data:
        interval = interval or (trained.manifest.interval if trained else None)
        names = dict.fromkeys(canonical_symbol(symbol, venue or "us") for symbol in parse_symbols(symbols))
        grounds = simulated_markets(venue, parse_interval(interval) if interval else None, list(names), *span)
    elif venue:
        grounds = [CheckMarket(str(data), partial(load_panel, data, venue, parse_symbols(symbols), universe), *span)]
    else:
        raise InputError(f"--data {data} needs its market. Add --market us, cn or crypto.")
    with redirect_stdout(sys.stderr), progress_bar("Checking") as progress:
        report = check_agent(AgentUnderTest(agent, given, trained, Path.cwd()), grounds, progress)
    print_json(report) if as_json else console().print(render_agent_check(report))
    if not report["ok"]:
        raise Exit(1)
