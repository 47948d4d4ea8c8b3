"""`replay` and `train`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

from paperdesk.errors import InputError

from .. import options as opt
from ..options import countdown, parse_assignments, parse_date, parse_span, parse_symbols, parse_terms, require_folder
from ..output import emit, print_data_notes, prints_to_stderr
from ..progress import progress_bar
from . import RESEARCH_HEADING

app = Typer()


@app.command(rich_help_panel=RESEARCH_HEADING)
def replay(
    agent: opt.AgentName,
    data: opt.Data,
    market: opt.InMarket,
    symbols: opt.Symbols = None,
    universe: opt.Universe = None,
    first: opt.First = None,
    last: opt.Last = None,
    model: Annotated[Path | None, Option(metavar="DIR", help="What `train` wrote.")] = None,
    cash: opt.Cash = None,
    costs: opt.WithCosts = opt.Costs.market,
    slippage: opt.Slippage = None,
    params: opt.Params = None,
    more_terms: opt.MoreTerms = None,
    benchmark: Annotated[str | None, Option(metavar="SYMBOL", help="Hold this to compare.  [default: all]")] = None,
    each: Annotated[bool, Option("--each", help="Trade each symbol alone, and give the mean and spread.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write equity.csv, fills.csv and report.html.")] = None,
    as_json: opt.AsJson = False,
) -> None:
    """Run an agent over history, beside buy-and-hold. Bars before --from, which may be a time, are its warm-up."""
    span = parse_span(first, last, times=True)
    options: dict[str, Any] = {"model": model, "params": parse_assignments(params, "--set")}
    options["terms"] = parse_terms(cash, costs, slippage, more_terms)
    require_folder(out)
    if each and benchmark:
        raise InputError("--each compares each symbol with holding that symbol. Leave out --benchmark.")

    from paperdesk import api
    from paperdesk.evaluation.per_symbol import PerSymbolResult

    from ..views.replay_train import render_replay

    history = api.load(data, market, parse_symbols(symbols), universe)
    with prints_to_stderr(), progress_bar("Replaying", estimates=True) as progress:
        if each:
            result = api.replay_each(agent, history, *span, **options)
        else:
            result = api.replay(agent, history, *span, benchmark=benchmark, progress=progress, **options)
    print_data_notes(history)
    if out:
        from paperdesk.reporting.replay import write_backtest_report, write_per_symbol_report

        if isinstance(result, PerSymbolResult):
            write_per_symbol_report(result, out)
        else:
            write_backtest_report(result, out)
    emit(result, as_json, partial(render_replay, out=out))


@app.command(rich_help_panel=RESEARCH_HEADING)
def train(
    agent: opt.AgentName,
    data: opt.Data,
    market: opt.InMarket,
    out: Annotated[Path, Option(metavar="DIR", help="The model's folder. A checkpoint there is resumed.")],
    symbols: opt.Symbols = None,
    universe: opt.Universe = None,
    first: opt.First = None,
    last: opt.Last = None,
    validate_from: Annotated[str | None, Option(metavar="DATE", help="[default: the span's last part]")] = None,
    seed: opt.Seed = 0,
    seeds: opt.Seeds = 5,
    budget: opt.Budget = None,
    device: opt.Device = "auto",
    cash: opt.Cash = None,
    costs: opt.WithCosts = opt.Costs.market,
    slippage: opt.Slippage = None,
    params: opt.Params = None,
    more_terms: opt.MoreTerms = None,
    adjust: Annotated[bool, Option("--adjust", help="Go on from the checkpoint with new settings.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Start again, replacing the folder's model.")] = False,
    as_json: opt.AsJson = False,
) -> None:
    """Train a learning agent on the span, validating on its last part."""
    seconds_left = countdown(budget)
    start, end = parse_span(first, last, times=True)
    options: dict[str, Any] = {"seed": seed, "seeds": seeds, "device": device, "adjust": adjust, "overwrite": overwrite}
    options |= {"params": parse_assignments(params, "--set"), "terms": parse_terms(cash, costs, slippage, more_terms)}
    options["validate_from"] = parse_date(validate_from, "--validate-from")
    require_folder(out)

    from paperdesk import api

    from ..views.replay_train import render_model

    history = api.load(data, market, parse_symbols(symbols), universe)
    with prints_to_stderr(), progress_bar("Training") as progress:
        model = api.train(agent, history, start, end, out=out, budget=seconds_left(), progress=progress, **options)
    print_data_notes(history)
    hindsight = history.hindsight_from(start)
    manifest = model.manifest.model_dump(mode="json")
    summary = {"out": str(out), "model": model.digest, **manifest, "hindsight": bool(hindsight)}
    emit(summary, as_json, lambda _: render_model(model, out, history.defects, hindsight))
