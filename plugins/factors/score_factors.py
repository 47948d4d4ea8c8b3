"""Scoring formulas and a mined model on a dataset."""

from contextlib import nullcontext
from datetime import date
from pathlib import Path
from tempfile import TemporaryFile
from typing import cast

from paperdesk.files.column_spool import ColumnSpool
from paperdesk.files.field_names import UnknownFieldError
from paperdesk.formulas.evaluator import FactorEvaluator
from paperdesk.formulas.language import Formula
from paperdesk.formulas.parser import parse
from paperdesk.history import History
from paperdesk.learning.model import Model
from paperdesk.loading import make_agent
from paperdesk.market.build import load_panel

from .agent import Factors
from .scoring import FactorScoring


def score_factors(
    history: History,
    first: date | None,
    last: date | None,
    formulas: dict[str, Formula],
    *,
    model: Path | None = None,
    horizon: int = 20,
    lenient: bool = False,
    out: Path | None = None,
) -> FactorScoring:
    """Measure how well formulas, keyed by their text, and a mined model rank stocks by their forward returns.

    With `out`, every stock's daily values are also written to that Parquet file.
    """
    agent = cast(Factors, make_agent("factors", {}, Model.load(model))) if model else None
    fields = {name for formula in formulas.values() for name in formula.fields}
    fields.update(agent.reads_fields if agent else ())
    try:
        panel = load_panel(history.path, history.market, history.symbols, history.universe, fields=sorted(fields))
    except UnknownFieldError as error:
        for text in formulas:  # the parser's error is better, since it points at the name in the formula
            parse(text, error.available)
        raise
    evaluator = FactorEvaluator(panel, panel.rows(first, last), horizon)
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=out.parent) if out else nullcontext() as scratch:
        scoring = FactorScoring(evaluator, scratch and ColumnSpool(scratch))
        if agent:
            scoring.add_model(agent)
        scoring.add_formulas(formulas, lenient)
        if out:
            scoring.write_values(out)
    return scoring
