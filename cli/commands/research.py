"""`factor`, which scores formulas, and `study`, which runs again the experiments of a built-in agent's paper."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option, Typer

from paperdesk.errors import InputError

from .. import options as opt
from ..options import parse_assignments, parse_date, parse_span, parse_symbols, parse_terms, require_folder
from ..output import console, emit, print_data_notes, print_json, print_note, progress_bar, resumable_progress
from . import RESEARCH_HEADING

app = Typer()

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
    file: Annotated[Path | None, Option(metavar="F", help="A text file with one formula a line.")] = None,
    symbols: opt.Symbols = None,
    universe: opt.Universe = None,
    first: opt.First = None,
    last: opt.Last = None,
    model: Annotated[Path | None, Option(metavar="DIR", help="What `train factors` wrote.")] = None,
    dialect: Annotated[str | None, Option(metavar="NAME", help="paperdesk, worldquant, gtja or qlib.")] = None,
    benchmark: Annotated[str | None, Option(metavar="SERIES", help="The index that `benchmark_close` reads.")] = None,
    lenient: Annotated[bool, Option("--lenient", help="A formula's window need only be over half full.")] = False,
    neutral: Annotated[
        list[str] | None, Option(metavar="industry,size", help="Score what is left after either or both.")
    ] = None,
    horizon: Annotated[int, Option(min=1, max=1_000, help="Bars of forward return.")] = 20,
    rebalance: Annotated[
        int | None, Option(min=1, metavar="BARS", help="Form deciles this often.  [default: monthly on daily bars]")
    ] = None,
    cash: Annotated[float | None, Option(help="Of the account that trades the top decile.")] = None,
    costs: opt.WithCosts = "market",
    slippage: opt.Slippage = None,
    term: opt.MoreTerms = None,
    out: Annotated[Path | None, Option(metavar="F.parquet", help="Write each stock's values for each bar.")] = None,
    report: Annotated[Path | None, Option(metavar="F.html", help="Write the figures with their charts.")] = None,
    as_json: opt.AsJson = False,
) -> None:
    """Score formulas, or a mined pool: how well they rank stocks by their later returns."""
    from paperdesk.factor_sheet.formula_file import gather_entries

    span, terms = parse_span(first, last), parse_terms(cash, costs, slippage, term)
    _check_formulas(formulas or [], file or model)
    entries = gather_entries(formulas or [], file)
    for text in formulas or ():
        _refuse_before_loading(text, dialect)
    _check_file(out, "--out", ".parquet")
    _check_file(report, "--report", ".html")

    from paperdesk.factor_sheet.sheet import make_sheet
    from paperdesk.history import History
    from paperdesk.reporting.factor_tables import notices

    from ...api.experiments import scored_pool
    from ..views.factor import render_errors, render_sheet

    history = History(data, market, parse_symbols(symbols), universe)
    with progress_bar("Scoring", estimates=True) as progress:
        sheet = make_sheet(
            history, entries, *span, model=scored_pool(model), horizon=horizon, rebalance=rebalance,
            neutral=",".join(neutral or ()), lenient=lenient, dialect=dialect, benchmark=benchmark, terms=terms,
            out=out, progress=progress,
        )  # fmt: skip
    print_data_notes(sheet.evaluator.panel)
    if not sheet.scored:
        if as_json:
            print_json(sheet.summary())
        console(stderr=True).print(*render_errors(sheet), sep="\n", soft_wrap=True)
        raise InputError(f"No line of {file} could be scored. Correct them as their errors say.")
    if report:
        from paperdesk.reporting.factor_page import write_factor_page

        write_factor_page(sheet, report)
    if as_json:
        for notice in notices(sheet):
            print_note(notice)
    written = [path for path in (out, report) if path]
    emit(sheet, as_json, lambda _: render_sheet(sheet, written))


def _refuse_before_loading(text: str, dialect: str | None) -> None:
    """Raise a formula's error before the data is loaded, if no columns that the data may have could mend it."""
    from paperdesk.formulas.parser import parse, possible_fields

    with suppress(InputError):
        parse(text, sorted(possible_fields(text)), dialect)
        return
    parse(text, None, dialect, benchmark="any")


def _check_formulas(formulas: list[str], other_source: Path | None) -> None:
    if not (formulas or other_source):
        raise InputError("There is nothing to score. Give a formula such as 'Std(close, 20)', --file or --model.")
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
    trials: Annotated[int | None, Option(min=1, max=1_000, help="For each of minute's searches, likewise.")] = None,
    params: opt.Params = None,
    benchmark: Annotated[
        str | None, Option(metavar="NAME", help="A symbol, a series such as CSI500, or equal.")
    ] = None,
    only: Annotated[list[str] | None, Option(metavar="RUN", help="Such as verdict, or 'pairings/*/lstm'.")] = None,
    as_json: opt.AsJson = False,
) -> None:
    """Run the experiments of an agent's source again on your data, and write their tables and figures."""
    start, end = parse_span(first, last)
    overrides = {"seeds": seeds, "folds": folds, "trials": trials, "benchmark": benchmark}
    assignments = parse_assignments(params, "--set")
    borders = {
        "validate_from": parse_date(validate_from, "--validate-from"),
        "train_to": parse_date(train_to, "--train-to"),
        "test_from": parse_date(test_from, "--test-from"),
    }
    require_folder(out)

    from ... import api
    from ..views.study import render_study

    history = api.load(data, market, parse_symbols(symbols), universe)
    options: dict[str, Any] = {"size": size, "only": only, "say": print_note, **overrides, **borders}
    options["params"] = assignments
    with resumable_progress("Runs") as progress:
        if sys.stderr.isatty():  # off a terminal, the line that each run ends with is enough
            options["progress"] = progress
        report = api.study(source, history, out, start, end, **options)
    emit(report, as_json, render_study)
    if report.failures:
        raise Exit(1)
