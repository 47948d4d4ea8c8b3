"""`factor`, which scores formulas, and `study`, which runs again the experiments of a built-in agent's paper."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option, Typer

from paperdesk.errors import InputError

from .. import options as opt
from ..options import parse_assignments, parse_date, parse_span, parse_symbols, require_folder
from ..output import emit, print_data_notes, print_note, resumable_progress
from . import RESEARCH_HEADING

app = Typer()

_MAX_FORMULAS = 2_000
StudiedAgent = Literal["istg", "minute", "pairs", "factors", "sarl"]
Size = Literal["quick", "full"]


# Unknown options are passed on as arguments, so that a formula may begin with a minus sign.
@app.command(rich_help_panel=RESEARCH_HEADING, context_settings={"ignore_unknown_options": True})
def factor(
    data: opt.Data,
    market: opt.InMarket,
    formulas: Annotated[
        list[str] | None, Argument(metavar="[FORMULA]...", help="Such as 'Corr(close, Log(volume), 20)'.")
    ] = None,
    symbols: opt.Symbols = None,
    universe: opt.Universe = None,
    first: opt.First = None,
    last: opt.Last = None,
    model: Annotated[Path | None, Option(metavar="DIR", help="What `train factors` wrote.")] = None,
    horizon: Annotated[int, Option(min=1, max=1_000, help="Bars of forward return.")] = 20,
    lenient: Annotated[bool, Option("--lenient", help="A formula's window need only be over half full.")] = False,
    out: Annotated[Path | None, Option(metavar="F.parquet", help="Write each stock's values for each day.")] = None,
    report: Annotated[Path | None, Option(metavar="F.html", help="Write the figures with their charts.")] = None,
    as_json: opt.AsJson = False,
) -> None:
    """Score formulas, or a mined pool: how well they rank stocks by their later returns."""
    from paperdesk.formulas.parser import parse

    span = parse_span(first, last)
    _check_formulas(formulas or [], model)
    parsed = {text.strip(): parse(text, fields=None) for text in formulas or ()}
    _check_file(out, "--out", ".parquet")
    _check_file(report, "--report", ".html")

    from paperdesk.history import History

    from ...plugins.factors.scoring import score_factors, write_scoring_page
    from ..views.factor import render_scoring

    history = History(data, market, parse_symbols(symbols), universe)
    scoring = score_factors(history, *span, parsed, model=model, horizon=horizon, lenient=lenient, out=out)
    print_data_notes(scoring.evaluator.panel)
    if report:
        report.parent.mkdir(parents=True, exist_ok=True)
        write_scoring_page(scoring, report)
    if as_json:
        for notice in scoring.notices():
            print_note(notice)
    written = [path for path in (out, report) if path]
    emit(scoring.figures + scoring.members, as_json, lambda _: render_scoring(scoring, written))


def _check_formulas(formulas: list[str], model: Path | None) -> None:
    if not (formulas or model):
        raise InputError("There is nothing to score. Give a formula such as 'Std(close, 20)', or --model.")
    if len(formulas) > _MAX_FORMULAS:
        raise InputError(f"{len(formulas):,} formulas are past the limit of {_MAX_FORMULAS:,}. Score them in parts.")
    if option := next((text for text in formulas if text.startswith("--")), None):
        raise InputError(f"There is no option {option[:40]}. `paperdesk factor --help` lists them.")


def _check_file(path: Path | None, option: str, suffix: str) -> None:
    if path:
        if path.suffix.lower() != suffix or path.is_dir():
            raise InputError(f"{option} {path} is not a {suffix} file. Name one, such as factor{suffix}.")
        require_folder(path.parent)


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
    benchmark: Annotated[
        str | None, Option(metavar="NAME", help="A symbol, a series such as CSI500, or equal.")
    ] = None,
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

    from ...plugins.studies.framework import DateSplit
    from ...plugins.studies.runner import prepare_study, run_study
    from ..views.study import render_study

    history = api.load(data, market, parse_symbols(symbols), universe)
    split = DateSplit(first=start, last=end, **borders)
    plan, context = prepare_study(source, history, split, size, out, **overrides)
    with resumable_progress("Runs") as progress:
        # Off a terminal, the line that each run ends with is enough.
        report = run_study(plan, context, only or (), progress if sys.stderr.isatty() else context.progress, print_note)
    emit(report, as_json, render_study)
    if report.failures:
        raise Exit(1)
