"""The formulas that a training starts from and the grammar that it searches, given its settings and its data."""

from collections.abc import Collection

from paperdesk import InputError
from paperdesk.formulas.grammar import Grammar
from paperdesk.formulas.language import PAPER_FEATURES, PAPER_OPERATORS, Formula
from paperdesk.formulas.parser import parse

from .library import library, terms
from .params import FactorsParams

# Med and Mad are left out: they take several times as long as Mean and Std, and tell little more.
_WIDE_OPERATORS = (
    *(name for name in PAPER_OPERATORS if name not in ("Med", "Mad")),
    *("Sign", "Lt", "TsRank", "ArgMax", "Skew", "Slope", "Rsquare", "Resi", "Beta", "Residual", "Rank"),
)
_LAGS = 60  # of the bars that the source's trees read


def grammar_for(params: FactorsParams, features: Collection[str]) -> Grammar:
    """Return the grammar of the search, with those of its leaves that the data's features allow."""
    leaves = [Formula(name) for name in (*PAPER_FEATURES, *params.fields) if name in features]
    if params.language == "paper":
        return Grammar(leaves, params.windows, params.guided, params.operators or tuple(PAPER_OPERATORS))
    leaves += [Formula("returns"), *terms(features).values()]
    return Grammar(list(dict.fromkeys(leaves)), params.windows, params.guided, params.operators or _WIDE_OPERATORS)


def fixed_formulas(params: FactorsParams, features: Collection[str]) -> list[Formula]:
    """Return the formulas that every seed combines whatever it mines: the library, or else the source's 60 lags."""
    if params.library:
        return list(dict.fromkeys([*library(features), *map(Formula, params.fields)]))
    if params.search != "trees":
        return []
    bases = {name: "volume" if name == "volume" else "close" for name in PAPER_FEATURES if name in features}
    if params.reach < _LAGS:
        raise InputError(f"search = trees reads {_LAGS} bars, and reach = {params.reach}. Set it to {_LAGS} or more.")
    lagged = [parse(f"Ref({name}, {lag}) / {base}") for name, base in bases.items() for lag in range(1, _LAGS + 1)]
    return [*lagged, *map(Formula, params.fields)]
