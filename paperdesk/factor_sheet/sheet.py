"""Scores formulas, and perhaps a trained model, on the same data, and keeps the results together as a sheet."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from math import nan
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from ..agent import DataNeeds
from ..broker.terms import Terms
from ..display import Displayed, TextTable
from ..errors import InputError, suggest
from ..formulas.language import Formula
from ..formulas.parser import check_dialect
from ..history import History
from ..market.panel import Panel
from ..reporting import factor_tables as tables
from .block import Block
from .evaluator import Factor, FactorEvaluator, Scores, checked_neutral
from .formula_file import Entry
from .inputs import Outcome, ParserOptions, load_and_parse
from .metrics import FactorMetrics, Headline
from .values_file import KEY_COLUMNS, values_file

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

Figures = dict[str, Any]

_MAX_CORRELATIONS = 300  # listed for one factor, the strongest first
_RANKING = ("rank_ic", "icir", "tradable_ic", "added_ic", "coverage", "turnover", "net_excess")
_POOL = Factor("pool", "score")


class ModelFigures(NamedTuple):
    """What a sheet says about a trained model, beside the figures that every factor has."""

    facts: Figures  # further keys of the model's own result
    members: list[Figures]  # a result for each of its formulas
    remarks: list[str]


class ScoredModel(Protocol):
    """A trained model that a sheet scores as its first factor."""

    @property
    def needs(self) -> DataNeeds: ...

    def is_in_sample(self, span: Panel) -> bool: ...

    def values(self, evaluator: FactorEvaluator, block: Block) -> tuple[np.ndarray, Iterator[np.ndarray]]:
        """Return the model's scores on a block, and the values of any parts of it whose ICs are wanted too."""
        ...

    def figures(self, evaluator: FactorEvaluator, parts: Sequence[Headline]) -> ModelFigures: ...


class Line(NamedTuple):
    """One formula or model of a sheet, under a name that no other has, with its metrics or else its error."""

    entry: Entry
    name: str
    outcome: FactorMetrics | InputError


@dataclass(frozen=True, repr=False)
class FactorSheet(Displayed):
    """The figures of some factors on the same data. `summary()` is what `paperdesk factor --json` prints."""

    evaluator: FactorEvaluator
    lines: list[Line]  # in the order given, after any model
    scores: Scores
    model: ModelFigures

    @cached_property
    def results(self) -> list[Figures]:
        """A dict for each line, with its `formula` and either its figures or an `error`."""
        panel = self.evaluator.panel
        hindsight = {"hindsight": bool(panel.hindsight_from(self.evaluator.rows[0]))}
        overlaps = self._overlaps()
        results = []
        for entry, name, outcome in self.lines:
            result: Figures = {"formula": entry.text, "name": name} | ({"line": entry.line} if entry.line else {})
            if isinstance(outcome, InputError):
                results.append(result | {"error": describe_error(entry, outcome)})
            else:
                results.append(result | outcome.figures() | next(overlaps) | hindsight)
        results[0] |= self.model.facts
        return results

    @property
    def scored(self) -> list[Figures]:
        """The results that have figures, in the order of `scores.factors`."""
        return [result for result in self.results if "error" not in result]

    @property
    def errors(self) -> dict[str, str]:
        """The error of each formula that could not be scored, by its name."""
        return {result["name"]: result["error"] for result in self.results if "error" in result}

    @property
    def table(self) -> pd.DataFrame:
        """A row for each scored factor, by its name, with those of its figures that are single values."""
        rows = [{key: each for key, each in row.items() if not isinstance(each, dict | list)} for row in self.scored]
        return pd.DataFrame(rows, self._names).drop(columns="name", errors="ignore")

    @cached_property
    def correlations(self) -> pd.DataFrame:
        """The rank correlation of each scored factor with each other."""
        return pd.DataFrame(self.scores.overlap.correlations(), self._names, self._names.rename(None))

    def breakdown(self, key: str) -> pd.DataFrame:
        """Return one breakdown, such as `by_industry` or `decay`, with a row for each scored factor."""
        keys = ("by_year", "tradable_by_year", "by_size", "by_industry", "decay", "deciles")
        if key not in keys:
            raise InputError(f"There is no breakdown {key!r}. Choose from {', '.join(keys)}.")
        table = pd.DataFrame([result[key] for result in self.scored], self._names)
        return table.rename(columns=lambda place: place + 1) if key == "deciles" else table

    def summary(self) -> list[Figures]:
        return self.results + self.model.members

    @property
    def title(self) -> str:
        return tables.title(self)

    def remarks(self) -> list[str]:
        return [*tables.remarks(self), *self.errors.values()]

    def plot(self, name: str | None = None) -> "Figure":
        """Return the charts of the factor with this name or label, or else of the strongest."""
        from ..reporting.charts import factor_chart, titled

        names = self._names.tolist()
        if not names or (name is not None and name not in names):
            raise InputError(f"The sheet has no scored factor {name or 'at all'}. {suggest(name or '', names)}")
        place = tables.by_strength(self)[0] if name is None else names.index(name)
        return titled(factor_chart(self.scores.factors[place], self.scored[place]), names[place])

    def report(self, out: Path | str) -> Path:
        """Write the page of `factor --report` to an .html file or into a folder, and return its path."""
        from ..reporting.factor_page import write_factor_page
        from ..reporting.html import page_path

        write_factor_page(self, page := page_path(Path(out)))
        return page

    def _headline(self) -> str:
        errors = f", {len(self.errors):,} not scored" if self.errors else ""
        if not self.scored:
            return f"no figures{errors}"
        best = self.scored[tables.by_strength(self)[0]]
        among = f", the strongest of {len(self.scored):,}" if len(self.scored) > 1 else ""
        return f"rank IC {best['rank_ic']:.1%} for {best['name'][:60]}{among}{errors}"

    def _tables(self) -> list[TextTable]:
        return [TextTable(*tables.ranking_table(self, _RANKING))] if self.scored else []

    @property
    def _names(self) -> pd.Index:
        return pd.Index([factor.name for factor in self.scores.factors], name="name")

    def _overlaps(self) -> Iterator[Figures]:
        """Yield each scored factor's figures that depend on the other factors."""
        names, correlations = self._names.tolist(), self.correlations.to_numpy()
        for number, (added_ic, unexplained) in enumerate(zip(*self.scores.overlap.residuals(), strict=True)):
            row = correlations[number]
            others = [other for other in np.argsort(-abs(row), kind="stable") if other != number][:_MAX_CORRELATIONS]
            has_nearest = bool(others) and not np.isnan(row[others[0]])
            yield {
                "added_ic": float(added_ic),
                "unexplained": float(unexplained),
                "nearest": names[others[0]] if has_nearest else None,
                "nearest_correlation": float(row[others[0]]) if has_nearest else nan,
                "correlations": {names[other]: float(row[other]) for other in others},
            }


def make_sheet(
    history: History,
    entries: Sequence[Entry],
    first: date | None = None,
    last: date | None = None,
    *,
    model: ScoredModel | None = None,
    horizon: int = 20,
    rebalance: int | None = None,
    neutral: Collection[str] | None = None,
    lenient: bool = False,
    dialect: str | None = None,
    benchmark: str | None = None,
    terms: Terms | None = None,
    out: Path | None = None,
    progress: Callable[[int, int, str], None] = lambda *_: None,
) -> FactorSheet:
    """Measure how well formulas and a model rank stocks by their later returns. With `out`, write their values there.

    A formula from a file that cannot be scored has its error in the sheet. Any other raises it.
    """
    neutral, options = checked_neutral(neutral), ParserOptions(check_dialect(dialect), benchmark)
    panel, outcomes = load_and_parse(history, entries, options, model.needs if model else DataNeeds())
    for entry, outcome in zip(entries, outcomes, strict=True):
        if isinstance(outcome, InputError) and not entry.line:
            raise outcome
    rows = panel.rows(first, last)
    evaluator = FactorEvaluator(panel, rows, horizon, neutral=neutral, rebalance=rebalance, terms=terms)
    names = _distinct_names(entries, taken=[*KEY_COLUMNS, *(_POOL if model else ())])
    formulas = {name: outcome for name, outcome in zip(names, outcomes, strict=True) if isinstance(outcome, Formula)}
    factors = [_POOL] * bool(model) + [Factor(name, name) for name in formulas]

    def compute(block: Block) -> Iterator[np.ndarray]:
        scores, parts = model.values(evaluator, block) if model else (None, ())
        if scores is not None:
            yield scores
        yield from evaluator.values(block, list(formulas.values()), lenient)
        yield from parts

    in_sample = model is not None and model.is_in_sample(panel[rows.start : rows.stop])
    with values_file(out, panel, {"in_sample": str(in_sample).lower()}) if out and factors else nullcontext() as file:
        scores = evaluator.score(factors, compute, file, progress)
    about_model = model.figures(evaluator, scores.extras) if model else ModelFigures({}, [], [])
    return FactorSheet(evaluator, _lines(entries, names, outcomes, scores, bool(model)), scores, about_model)


def describe_error(entry: Entry, error: InputError) -> str:
    """Return a line's error with its line number. Any further lines show the place in the formula."""
    message = str(error)
    if message.startswith("The formula, "):
        message = f"Line {entry.line}, {message.removeprefix('The formula, ')}"
    else:
        message = f"Line {entry.line}: {message}"
    return "\n".join([message, *getattr(error, "__notes__", ())])


def _lines(
    entries: Sequence[Entry], names: Sequence[str], outcomes: Sequence[Outcome], scores: Scores, has_model: bool
) -> list[Line]:
    metrics = iter(scores.factors)
    lines = [Line(Entry(_POOL.name), _POOL.name, next(metrics))] if has_model else []
    for entry, name, outcome in zip(entries, names, outcomes, strict=True):
        lines.append(Line(entry, name, outcome if isinstance(outcome, InputError) else next(metrics)))
    return lines


def _distinct_names(entries: Sequence[Entry], taken: Collection[str]) -> list[str]:
    """Return each entry's label, or else its text, with a number after any that is in use already."""
    names = dict.fromkeys(taken)
    for entry in entries:
        name = wanted = entry.label or entry.text
        copies = 1
        while name in names:
            copies += 1
            name = f"{wanted} ({copies})"
        names[name] = None
    return list(names)[len(taken) :]
