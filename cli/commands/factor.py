"""Scoring formulas, or a mined pool."""

from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, cast

from typer import Argument, Option, Typer

from paperdesk.errors import InputError

from ..options import AsJson, First, InMarket, Last, Symbols, Universe, parse_span, parse_symbols, require_folder
from .backtest import STUDY, Data, say_guesses

app = Typer()

_MAX_FORMULAS = 2_000


# So that a formula may begin with a minus sign.
@app.command(rich_help_panel=STUDY, context_settings={"ignore_unknown_options": True})
def factor(
    data: Data,
    market: InMarket,
    formulas: Annotated[
        list[str] | None, Argument(metavar="[FORMULA]...", help="Such as 'Corr(close, Log(volume), 20)'.")
    ] = None,
    symbols: Symbols = None,
    universe: Universe = None,
    first: First = None,
    last: Last = None,
    model: Annotated[Path | None, Option(metavar="DIR", help="What `train factors` wrote.")] = None,
    horizon: Annotated[int, Option(min=1, max=1_000, help="Bars of forward return.")] = 20,
    lenient: Annotated[bool, Option("--lenient", help="A formula's window need only be over half full.")] = False,
    out: Annotated[Path | None, Option(metavar="F.parquet", help="Write each stock's values for each day.")] = None,
    report: Annotated[Path | None, Option(metavar="F.html", help="Write the figures with their charts.")] = None,
    as_json: AsJson = False,
) -> None:
    """Score formulas, or a mined pool: how well they rank stocks by their later returns."""
    from paperdesk.formulas.parser import parse

    span = parse_span(first, last)
    _check_formulas(formulas or [], model)
    typed = {text.strip(): parse(text, fields=None) for text in formulas or ()}
    _check_file(out, "--out", ".parquet")
    _check_file(report, "--report", ".html")

    from paperdesk.files.column_spool import ColumnSpool
    from paperdesk.files.field_names import UnknownFieldError
    from paperdesk.formulas.evaluator import FactorEvaluator
    from paperdesk.learning.model import Model
    from paperdesk.loading import make_agent
    from paperdesk.market.build import load_panel

    from ...plugins.factors.agent import Factors
    from ...plugins.factors.scoring import FactorScoring
    from ...plugins.factors.scoring_report import write_scoring_page
    from ..output import console, plain, print_json
    from ..views.factor import render_scoring

    agent = cast(Factors, make_agent("factors", {}, Model.load(model))) if model else None
    fields = {name for formula in typed.values() for name in formula.fields} | set(agent.reads_fields if agent else ())
    try:
        panel = load_panel(data, market.value, parse_symbols(symbols), universe, fields=sorted(fields))
    except UnknownFieldError as error:
        for text in typed:  # the parser shows where a formula has the name
            parse(text, error.available)
        raise
    judge = FactorEvaluator(panel, panel.rows(*span), horizon)
    for path in filter(None, (out, report)):
        path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=out.parent) if out else nullcontext() as scratch:
        values = scratch and ColumnSpool(scratch)
        study = FactorScoring(judge, values)
        if agent:
            study.add_model(agent)
        study.add_formulas(typed, lenient)
        if out:
            study.write_values(out)
    say_guesses(panel)
    if report:
        write_scoring_page(study, report)
    if as_json:
        for notice in study.notices():
            console(stderr=True).print(plain(notice))
        print_json(study.figures + study.members)
    else:
        console().print(render_scoring(study, [path for path in (out, report) if path]))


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
