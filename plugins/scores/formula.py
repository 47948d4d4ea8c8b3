"""Scores from a formula, whose names may stand for columns and series that only the data can confirm."""

from collections.abc import Sequence

import numpy as np

from paperdesk import InputError, Panel
from paperdesk.formulas.engine import Engine
from paperdesk.formulas.features import features_of, require_features
from paperdesk.formulas.language import Formula
from paperdesk.formulas.parser import parse, possible_fields
from paperdesk.market.sizes import SIZE_FIELDS
from paperdesk.portfolio.params import WEIGHTINGS

from .params import ScoresParams


class FormulaScores:
    """The formula of a scores agent, with what must be loaded for it."""

    def __init__(self, text: str, params: ScoresParams) -> None:
        self._text, self._params = text, params
        formula, names = self._parse(None, ()), possible_fields(text)
        self.history = formula.lookback + 1
        self.series = tuple(sorted(formula.fields - names))  # those of the benchmark
        self.optional_fields = (*sorted(names), *(SIZE_FIELDS if "cap" in formula.features else ()))

    def for_data(self, panel: Panel) -> Formula:
        """Return the formula as it reads with a panel's columns and series. Raise InputError if they lack a name."""
        return self._parse(list(panel.fields), list(panel.series))

    def require_data(self, panel: Panel, offered: Sequence[str] = ()) -> None:
        """Raise InputError if a panel lacks what the formula reads. The message may suggest one of the `offered`."""
        try:
            formula = self.for_data(panel)
        except InputError:
            self._parse(list(dict.fromkeys([*panel.fields, *offered])), list(panel.series))
            raise
        require_features([formula], features_of(panel), "Change the formula, or add that to the data.")

    def values(self, formula: Formula, panel: Panel, rows: np.ndarray) -> np.ndarray:
        """Return rows × symbols of the formula's values for the universe's members that traded, and NaN elsewhere."""
        traded = panel.bars["member"][rows] & (panel.bars["close"][rows] > 0)
        return Engine(panel, rows, traded, formula.lookback).values([formula], self._params.lenient)[0]

    def _parse(self, fields: Sequence[str] | None, series: Sequence[str]) -> Formula:
        benchmark = None if self._params.benchmark in WEIGHTINGS else self._params.benchmark
        try:
            return parse(self._text, fields, self._params.dialect, series, benchmark)
        except InputError as error:
            raise InputError(str(error).replace("--dialect ", "dialect=")) from None
