"""Working on history: replay and training."""

import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from paperdesk.errors import InputError

from ..options import (
    AsJson,
    First,
    InMarket,
    Last,
    Symbols,
    Universe,
    parse_assignments,
    parse_date,
    parse_duration,
    parse_span,
    parse_symbols,
    require_folder,
)

if TYPE_CHECKING:
    from paperdesk.broker.terms import Terms
    from paperdesk.history import History
    from paperdesk.market.panel import Panel

app = Typer()
STUDY = "Study history"
_MAX_INCONSISTENCIES = 3  # of the data, that are named on stderr


class Costs(StrEnum):
    market = "market"
    none = "none"


_AGENTS = "istg, minute, pairs, sarl, factors, a baseline such as sma-cross, any other installed, or file.py:Class."
AgentName = Annotated[str, Argument(metavar="AGENT", help=_AGENTS)]
Data = Annotated[Path, Option(help="A dataset, one price file or a folder of them.")]
Cash = Annotated[float | None, Option(help="The opening cash.  [default: by currency]")]
WithCosts = Annotated[Costs, Option(case_sensitive=False, help="`none` drops every cost, and keeps the rules.")]
Slippage = Annotated[
    float | None,
    Option(metavar="BPS", help="A fixed cost in basis points, in place of the estimated spread and impact."),
]
Params = Annotated[list[str] | None, Option("--set", metavar="K=V", help="A parameter of the agent.")]
MoreTerms = Annotated[list[str] | None, Option("--term", metavar="K=V", help="A term, such as risk.stop_loss=0.1.")]
Seed = Annotated[int, Option(min=0, max=2**31, help="The first seed.")]
Seeds = Annotated[int, Option(min=1, max=256, help="How many seeds train together.")]
Budget = Annotated[str | None, Option(metavar="90s", help="End within about this long.")]
Device = Annotated[str, Option(help="cpu or cuda; auto takes CUDA where there is one.")]


def countdown(budget: str | None) -> Callable[[], float]:
    """The seconds that are left of a budget, which the imports count against too."""
    deadline = time.monotonic() + parse_duration(budget)
    return lambda: deadline - time.monotonic()


def parse_terms(cash: float | None, costs: Costs, slippage: float | None, more: list[str] | None) -> "Terms":
    from paperdesk.broker.terms import Terms
    from paperdesk.settings import validated

    given = {"cash": cash, "costs": costs.value, "slippage": slippage} | parse_assignments(more, "--term")
    return validated(Terms, given, "The command line")


def say_guesses(history: "History | Panel") -> None:
    from paperdesk.reporting.text import describe_inconsistencies

    from ..progress import say

    if history.guesses:
        say(f"Assumed: {'; '.join(history.guesses)}. `paperdesk data show` says why.")
    for line in describe_inconsistencies(history.inconsistencies, _MAX_INCONSISTENCIES):
        say(line)


@app.command(rich_help_panel=STUDY)
def replay(
    agent: AgentName,
    data: Data,
    market: InMarket,
    symbols: Symbols = None,
    universe: Universe = None,
    first: First = None,
    last: Last = None,
    model: Annotated[Path | None, Option(metavar="DIR", help="What `train` wrote.")] = None,
    cash: Cash = None,
    costs: WithCosts = Costs.market,
    slippage: Slippage = None,
    params: Params = None,
    more_terms: MoreTerms = None,
    benchmark: Annotated[str | None, Option(metavar="SYMBOL", help="Hold this to compare.  [default: all]")] = None,
    each: Annotated[bool, Option("--each", help="Trade each symbol alone, and give the mean and spread.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write equity.csv, fills.csv and report.html.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run an agent over history, beside buy-and-hold. Bars before --from, which may be a time, are its warm-up."""
    span, given = parse_span(first, last, times=True), parse_assignments(params, "--set")
    terms = parse_terms(cash, costs, slippage, more_terms)
    if out:
        require_folder(out)
    if each and benchmark:
        raise InputError("--each compares each symbol with holding that symbol. Leave out --benchmark.")

    from paperdesk import api
    from paperdesk.evaluation.per_symbol import PerSymbolResult

    from ..output import console, print_json
    from ..progress import progress_bar
    from ..views.backtest import render_backtest, render_per_symbol

    history = api.load(data, market, parse_symbols(symbols), universe)
    options: dict[str, Any] = {"model": model, "params": given, "terms": terms}
    # An agent's prints are not part of the report.
    with redirect_stdout(sys.stderr), progress_bar("Replaying", estimates=True) as progress:
        if each:
            result = api.replay_each(agent, history, *span, **options)
        else:
            result = api.replay(agent, history, *span, benchmark=benchmark, progress=progress, **options)
    say_guesses(history)
    if out:
        from paperdesk.reporting.replay import write_each_report, write_report

        write_each_report(result, out) if isinstance(result, PerSymbolResult) else write_report(result, out)
    if as_json:
        print_json(result.summary())
    else:
        console().print(
            render_per_symbol(result, out) if isinstance(result, PerSymbolResult) else render_backtest(result, out)
        )


@app.command(rich_help_panel=STUDY)
def train(
    agent: AgentName,
    data: Data,
    market: InMarket,
    out: Annotated[Path, Option(metavar="DIR", help="The model's folder. A checkpoint there is resumed.")],
    symbols: Symbols = None,
    universe: Universe = None,
    first: First = None,
    last: Last = None,
    validate_from: Annotated[str | None, Option(metavar="DATE", help="[default: the span's last part]")] = None,
    seed: Seed = 0,
    seeds: Seeds = 5,
    budget: Budget = None,
    device: Device = "auto",
    cash: Cash = None,
    costs: WithCosts = Costs.market,
    slippage: Slippage = None,
    params: Params = None,
    more_terms: MoreTerms = None,
    adjust: Annotated[bool, Option("--adjust", help="Go on from the checkpoint with new settings.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Start again, replacing the folder's model.")] = False,
    as_json: AsJson = False,
) -> None:
    """Train a learning agent on the span, validating on its last part."""
    left, span = countdown(budget), parse_span(first, last, times=True)
    options: dict[str, Any] = {"seed": seed, "seeds": seeds, "device": device, "adjust": adjust, "overwrite": overwrite}
    options |= {"params": parse_assignments(params, "--set"), "terms": parse_terms(cash, costs, slippage, more_terms)}
    options["validate_from"] = parse_date(validate_from, "--validate-from")
    require_folder(out)

    from paperdesk import api

    from ..output import console, print_json
    from ..progress import progress_bar
    from ..views.backtest import render_model

    history = api.load(data, market, parse_symbols(symbols), universe)
    with redirect_stdout(sys.stderr), progress_bar("Training") as progress:
        model = api.train(agent, history, *span, out=out, budget=left(), progress=progress, **options)
    say_guesses(history)
    hindsight = history.hindsight_from(span[0])
    summary: dict[str, Any] = {"out": str(out), "model": model.digest, **model.manifest.model_dump(mode="json")}
    summary["hindsight"] = bool(hindsight)
    warnings = [hindsight.warning] if hindsight else []
    print_json(summary) if as_json else console().print(render_model(model, out, history.defects, warnings))
