"""What `paperdesk factor` finds out about typed formulas and a mined model."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from paperdesk.evaluation.backtest import IN_SAMPLE, describe_defects, describe_hindsight, is_in_sample
from paperdesk.files.column_spool import ColumnSpool
from paperdesk.formulas.engine import describe_lacking, features_of, require_features
from paperdesk.formulas.evaluator import FactorEvaluator
from paperdesk.formulas.language import Formula
from paperdesk.formulas.metrics import FactorMetrics

from .agent import Factors


@dataclass
class FactorScoring:
    judge: FactorEvaluator
    values: ColumnSpool | None = None  # takes each formula's, for `write_values`
    subjects: list[FactorMetrics] = field(default_factory=list)  # the model first, if there is one
    members: list[dict[str, Any]] = field(default_factory=list)  # the model's formulas
    _about_model: dict[str, Any] = field(default_factory=dict)

    def add_model(self, agent: Factors) -> None:
        judge, panel = self.judge, self.judge.panel
        agent.prepare(panel.market, panel.interval, panel.symbols)
        ranker = agent.ranker
        ranker.require_features(panel)
        scores, *alone = ranker.scores(panel, judge.rows)
        self._add("pool", scores, column="score")
        self._about_model = {
            "in_sample": is_in_sample(agent, panel[judge.rows[0] : judge.rows[-1] + 1]),
            "tried": agent.model.manifest.facts.get("tried", 0),
            "seeds": {seed: judge.evaluate("", own).headline for seed, own in zip(ranker.seeds, alone, strict=True)},
        }
        each = zip(
            ranker.formulas,
            ranker.weights.mean(axis=0),
            judge.values(ranker.formulas, agent.params.lenient),
            strict=True,
        )
        for formula, weight, values in each:
            self.members.append({"formula": str(formula), **judge.evaluate("", values).headline, "weight": weight})

    def add_formulas(self, typed: dict[str, Formula], lenient: bool) -> None:
        formulas = list(typed.values())
        require_features(formulas, features_of(self.judge.panel), "Write it with the features that there are.")
        for text, values in zip(typed, self.judge.values(formulas, lenient), strict=True):
            self._add(text, values, column=text)

    def _add(self, name: str, values: np.ndarray, column: str) -> None:
        self.subjects.append(self.judge.evaluate(name, values))
        if self.values:
            self.values.add(column, values[self.judge.traded])

    @cached_property
    def figures(self) -> list[dict[str, Any]]:
        hindsight = {"hindsight": bool(self.judge.panel.hindsight_from(self.judge.rows[0]))}
        first, *others = (subject.figures() | hindsight for subject in self.subjects)
        return [first | self._about_model, *others]

    @property
    def title(self) -> str:
        judge = self.judge
        stocks = judge.tradable.any(axis=0).sum()
        return f"{stocks:,} stocks, {judge.dates[0]} to {judge.dates[-1]}, against {judge.horizon}-bar forward returns"

    def remarks(self) -> list[str]:
        about, panel = self._about_model, self.judge.panel
        remarks = [IN_SAMPLE] * about.get("in_sample", False) + describe_hindsight(panel, self.judge.rows[0])
        if about.get("tried"):
            remarks.append(f"The pool has {len(self.members)} formulas, of {about['tried']:,} that were tried.")
        if len(seeds := about.get("seeds", {}).values()) > 1:
            ics, ratios = (sorted(seed[key] for seed in seeds) for key in ("rank_ic", "icir"))
            remarks.append(
                f"Its {len(seeds)} seeds score together. Alone, their rank ICs run from {ics[0]:.2%} to {ics[-1]:.2%}, "
                f"and their ICIRs from {ratios[0]:.2f} to {ratios[-1]:.2f}."
            )
        if np.isnan(self.judge.target.values).all():
            remarks.append(f"No day has {self.judge.horizon} bars after it, so there is no IC. Choose earlier dates.")
        return remarks + self.notices() + describe_defects(panel.defects)

    def notices(self) -> list[str]:
        return describe_lacking(features_of(self.judge.panel))

    def write_values(self, path: Path) -> None:
        """A row for each member's bar."""
        days, columns = np.nonzero(self.judge.traded)
        keys = {"date": self.judge.dates[days], "symbol": np.array(self.judge.panel.symbols, object)[columns]}
        if self.values:
            self.values.write(path, keys, {"in_sample": str(self.figures[0].get("in_sample", False)).lower()})
