"""`factor`, which scores formulas or a mined pool of them."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from paperdesk.errors import InputError

from .. import options as opt
from ..options import parse_span, parse_symbols, require_folder
from ..output import emit, print_data_notes, print_note
from . import RESEARCH_HEADING

app = Typer()

_MAX_FORMULAS = 2_000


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
