"""`study`, which runs again the experiments of the paper behind a built-in agent."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option, Typer

from .. import options as opt
from ..options import parse_assignments, parse_date, parse_span, parse_symbols, require_folder
from ..output import emit, print_note, resumable_progress
from . import RESEARCH_HEADING

app = Typer()

StudiedAgent = Literal["istg", "minute", "pairs", "factors", "sarl"]
Size = Literal["quick", "full"]


@app.command(rich_help_panel=RESEARCH_HEADING)
def study(
    source: Annotated[StudiedAgent, Argument(metavar="AGENT", help="istg, minute, pairs, factors or sarl.")],
    data: opt.Data,
    market: opt.InMarket,
    out: Annotated[Path, Option(metavar="DIR", help="For the tables and report.html. A study there is resumed.")],
    size: Annotated[Size, Option(case_sensitive=False, help="Minutes, or the source's own size.")] = "quick",
    symbols: opt.Symbols = None,
    universe: opt.Universe = None,
    first: opt.First = None,
    validate_from: Annotated[str | None, Option(metavar="DATE", help="By default, the agent's share.")] = None,
    train_to: Annotated[str | None, Option(metavar="DATE", help="By default, the day before the test.")] = None,
    test_from: Annotated[str | None, Option(metavar="DATE", help="By default, the source's share.")] = None,
    last: opt.Last = None,
    seeds: Annotated[int | None, Option(min=1, max=256, help="For each model, instead of the size's.")] = None,
    folds: Annotated[int | None, Option(min=1, max=100, help="For the verdict, instead of the size's.")] = None,
    params: opt.Params = None,
    benchmark: Annotated[str | None, Option(metavar="SYMBOL", help="Hold this to compare, instead of all.")] = None,
    only: Annotated[list[str] | None, Option(metavar="RUN", help="Such as verdict, or 'pairings/*/lstm'.")] = None,
    as_json: opt.AsJson = False,
) -> None:
    """Run the experiments of an agent's source again on your data, and write their tables and figures."""
    start, end = parse_span(first, last)
    overrides = {"seeds": seeds, "folds": folds, "params": parse_assignments(params, "--set"), "benchmark": benchmark}
    borders = {
        "validate_from": parse_date(validate_from, "--validate-from"),
        "train_to": parse_date(train_to, "--train-to"),
        "test_from": parse_date(test_from, "--test-from"),
    }
    require_folder(out)

    from paperdesk import api

    from ...plugins.studies.framework import Split
    from ...plugins.studies.runner import prepare_study, run_study
    from ..views.study import render_study

    history = api.load(data, market, parse_symbols(symbols), universe)
    split = Split(first=start, last=end, **borders)
    plan, context = prepare_study(source, history, split, size, out, **overrides)
    with resumable_progress("Runs") as progress:
        # Off a terminal, the line that each run ends with is enough.
        report = run_study(plan, context, only or (), progress if sys.stderr.isatty() else context.progress, print_note)
    emit(report, as_json, render_study)
    if report.failures:
        raise Exit(1)
