"""Running the sources' experiments again."""

import sys
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from ..options import (
    AsJson,
    First,
    InMarket,
    Last,
    Symbols,
    Universe,
    parse_assignments,
    parse_date,
    parse_span,
    parse_symbols,
    require_folder,
)
from ..progress import watched
from .backtest import STUDY, Data, Params

app = Typer()


class Source(StrEnum):
    istg = "istg"
    minute = "minute"
    pairs = "pairs"
    factors = "factors"
    sarl = "sarl"


class Size(StrEnum):
    quick = "quick"
    full = "full"


@app.command(rich_help_panel=STUDY)
def study(
    source: Annotated[Source, Argument(metavar="AGENT", help="istg, minute, pairs, factors or sarl.")],
    data: Data,
    market: InMarket,
    out: Annotated[Path, Option(metavar="DIR", help="For the tables and report.html. A study there is resumed.")],
    size: Annotated[Size, Option(case_sensitive=False, help="Minutes, or the source's own size.")] = Size.quick,
    symbols: Symbols = None,
    universe: Universe = None,
    first: First = None,
    validate_from: Annotated[str | None, Option(metavar="DATE", help="By default, the agent's share.")] = None,
    train_to: Annotated[str | None, Option(metavar="DATE", help="By default, the day before the test.")] = None,
    test_from: Annotated[str | None, Option(metavar="DATE", help="By default, the source's share.")] = None,
    last: Last = None,
    seeds: Annotated[int | None, Option(min=1, max=256, help="For each model, instead of the size's.")] = None,
    folds: Annotated[int | None, Option(min=1, max=100, help="For the verdict, instead of the size's.")] = None,
    params: Params = None,
    benchmark: Annotated[str | None, Option(metavar="SYMBOL", help="Hold this to compare, instead of all.")] = None,
    only: Annotated[list[str] | None, Option(metavar="RUN", help="Such as verdict, or 'pairings/*/lstm'.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run the experiments of an agent's source again on your data, and write their tables and figures."""
    (start, end), given = parse_span(first, last), parse_assignments(params, "--set")
    borders = {"--validate-from": validate_from, "--train-to": train_to, "--test-from": test_from}
    validated, trained, tested = (parse_date(text, option) for option, text in borders.items())
    require_folder(out)

    from paperdesk import api

    from ...plugins import studies
    from ...plugins.studies.context import StudyContext
    from ...plugins.studies.result_store import ResultStore
    from ...plugins.studies.runner import run_study
    from ...plugins.studies.split import Split
    from ..output import console, print_json
    from ..progress import say
    from ..views.study import render_report

    plan = import_module(f".{source}", studies.__name__).STUDY
    history = api.load(data, market, parse_symbols(symbols), universe)
    split = Split(start, validated, trained, tested, end).settled(history.panel(), plan.test_share)
    lab = StudyContext(source.value, history, split, size.value, ResultStore(out), seeds, folds, given, benchmark)
    with watched("Runs") as progress:
        # Off a terminal, the line that each run ends with is enough.
        report = run_study(plan, lab, only or (), progress if sys.stderr.isatty() else lab.progress, say)
    print_json(report.summary()) if as_json else console().print(render_report(report))
    raise Exit(1 if report.failures else 0)
