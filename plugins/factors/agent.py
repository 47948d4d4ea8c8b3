"""The factors agent, after CICC (2024) and AlphaGen, which trades the scores of mined formulas."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from pydantic import Field

from paperdesk import AccountView, Decision, Finding, InputError, LearningAgent, MarketView, Panel, Wait
from paperdesk.decisions import LazyReasons
from paperdesk.formulas.ranks import MIN_STOCKS
from paperdesk.formulas.requirements import require_daily, require_stocks
from paperdesk.learning.model import WEIGHTS_MISMATCH, ManifestFacts, Model, read_facts, require_tensors
from paperdesk.learning.training import Training
from paperdesk.market.sizes import SIZE_FIELDS
from paperdesk.market.times import day_date
from paperdesk.market.tradability import YEAR_OF_BARS, month_starts
from paperdesk.market.venues import Market
from paperdesk.portfolio import PortfolioBuilder
from paperdesk.portfolio.features import TRADABLE
from paperdesk.replay import Replay
from paperdesk.sharing import panel_key, shared_by_seed

from .forward_ic import describe_ics, rank_ics
from .params import FactorsParams
from .ranker import Ranker
from .train import train_factors

Result = TypeVar("Result")

_MAX_DAILY_REASONS = 20  # formulas whose contributions are stored, where that happens more often than monthly


class _Facts(ManifestFacts):
    tried: int = Field(0, ge=0, lt=2**63)


class Factors(LearningAgent):
    """Ranks stocks with mined formulas, and trades those ranks through the portfolio builder."""

    Params = FactorsParams
    params: FactorsParams
    baselines = ("momentum",)

    def __init__(self, params: FactorsParams, model: Model) -> None:
        super().__init__(params, model)
        self._builder = PortfolioBuilder(params)

    @classmethod
    def check_training(cls, params: FactorsParams, market: Market, symbols: tuple[str, ...]) -> None:
        if symbols:
            require_stocks(len(symbols))
        if (longest := max(params.windows)) > params.reach + 1:
            raise InputError(
                f"windows: a window of {longest} could never be used, since formulas look back reach = {params.reach} "
                "bars at most. Raise `reach`, or set shorter `windows`."
            )

    @classmethod
    def check_interval(cls, market: Market, interval: int) -> None:
        require_daily(interval)

    @classmethod
    def label_bars(cls, params: FactorsParams) -> int:
        return params.label_bars

    @classmethod
    def training_history(cls, params: FactorsParams) -> int:
        return max(params.reach, YEAR_OF_BARS) + params.label_bars + 1

    @classmethod
    def training_fields(cls, params: FactorsParams) -> tuple[str, ...]:
        return params.fields

    @classmethod
    def training_optional_fields(cls, params: FactorsParams) -> tuple[str, ...]:
        reads_sizes = params.library or params.language == "wide" or "size" in params.neutral
        return tuple(dict.fromkeys([*(SIZE_FIELDS if reads_sizes else ()), *PortfolioBuilder(params).optional_fields]))

    @classmethod
    def train(cls, params: FactorsParams, training: Training) -> Model:
        training.release_before(training.first_row - cls.training_history(params))
        return train_factors(params, training)

    @property
    def reads_fields(self) -> tuple[str, ...]:
        return self.params.fields

    @property
    def optional_fields(self) -> tuple[str, ...]:
        return self.training_optional_fields(self.params)

    @property
    def history(self) -> int:
        return max(self.training_history(self.params), self._builder.history)

    def prepare(self, market: Market, interval: int, symbols: tuple[str, ...]) -> None:
        require_daily(interval)
        super().prepare(market, interval, symbols)
        require_stocks(len(symbols))
        manifest = self.model.manifest
        read_facts(self.model, _Facts)
        require_tensors(self.model, {"weights": (len(manifest.seeds), len(manifest.features))})
        if any(len(figures) != len(manifest.seeds) for figures in manifest.metrics.values()):
            raise InputError(WEIGHTS_MISMATCH)
        self.ranker = Ranker(self.model, self.params)
        self._digest = self.model.digest
        self._builder.prepare(symbols)

    def check_data(self, panel: Panel) -> None:
        self.ranker.require_features(panel)
        self._builder.check_data(panel)

    def describe(self) -> str:
        return self.model.manifest.facts.get("summary", "")

    def features(self, panel: Panel) -> dict[str, np.ndarray]:
        """Return the scores of the days that are scheduled, and on each month's first session a recent rank IC."""
        key = self.sharing_key, panel_key(panel)
        own = shared_by_seed(key, self.params.seed, lambda: self._features_by_seed(panel))
        return own | self._builder.features(panel)

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        # The state of an account from before the portfolio builder has the month of its last rebalance.
        if month := self.state.pop("month", None):
            self.state["portfolio"] = {"period": month}
        is_new_model = self.state.get("model") != self._digest
        is_due = self._builder.is_due(market, self.state)
        if not is_new_model:
            self._record_forward_ic(market)
            if not is_due:
                return self._builder.wait
        if (count := market.feature(TRADABLE).sum()) < MIN_STOCKS:
            return Wait(f"only {count} stocks can be traded, which is too few to rank")
        scores = market.feature("_score")
        if self.params.rebalance == "monthly" and np.isnan(scores).all():  # a day that was not scheduled
            scores = shared_by_seed((self.sharing_key, "today"), self.params.seed, lambda: self._scores_today(market))
        if np.isfinite(scores).sum() < MIN_STOCKS:
            return Wait(f"its formulas need up to {self.params.lookback} bars of history")
        if is_new_model:
            self.state |= {"model": self._digest, "forward": {}}
            self.state["status"] = describe_ics(self.model, self.params.seed, {})
            self._record_forward_ic(market)

        decision = self._builder.decide(market, account, self.state, scores)
        if decision.because:
            decision.because = LazyReasons(partial(self._explain, market, list(decision.requests), decision.because))
        return decision

    def findings(self, replay: Replay) -> Sequence[Finding]:
        from paperdesk.reporting.charts import forward_chart

        ics = self.state.get("forward", {})
        figures = describe_ics(self.model, self.params.seed, ics)
        mined = {span: figures[span] for span in ("train", "validation") if span in figures}
        chart = (lambda: forward_chart(ics, mined)) if ics else None
        about_ics = Finding("Mined and forward IC", figures.pop("text"), figures, chart)
        return [about_ics, *self._builder.findings(self.state)]

    def _features_by_seed(self, panel: Panel) -> dict[int | None, dict[str, np.ndarray]]:
        rows, label_bars = np.arange(panel.warm_up, len(panel)), self.params.label_bars
        firsts = rows[month_starts(panel, rows)]
        scheduled = firsts if self.params.rebalance == "monthly" else rows
        labelled = firsts[firsts >= label_bars] - label_bars
        # The rows of the warm-up are left as zeros, which take no memory.
        scores = np.zeros((1 + len(self.ranker.seeds), *panel.bars.shape))
        scores[:, panel.warm_up :] = np.nan
        if len(scored := np.union1d(scheduled, labelled)):
            self.ranker.require_features(panel)
            for part, values in self.ranker.scores_in_parts(panel, scored):
                scores[:, part] = values

        ics, days = np.full((len(scores), len(panel)), np.nan), np.full(len(panel), np.nan)
        for row in labelled.tolist():
            ics[:, row + label_bars] = rank_ics(panel, row, scores[:, row], self.params)
            days[row + label_bars] = panel.clock["day"][row]
        scores[:, np.setdiff1d(labelled, scheduled)] = np.nan
        return self._by_seed([{"_score": own, "_ic": ic, "_ic_day": days} for own, ic in zip(scores, ics, strict=True)])

    def _scores_today(self, market: MarketView) -> dict[int | None, np.ndarray]:
        window = market.read_only_panel
        self.ranker.require_features(window)
        return self._by_seed(list(self.ranker.scores(window, np.array([len(window) - 1]))[:, 0]))

    def _by_seed(self, results: Sequence[Result]) -> dict[int | None, Result]:
        """Return a dict of results that are in the ranker's order: the agent's own, and then each seed's alone."""
        return dict(zip(self.ranker.seeds, results[1:], strict=True)) | {self.params.seed: results[0]}

    def _record_forward_ic(self, market: MarketView) -> None:
        """Save in the state the rank IC that this bar has completed, if its scores are from after training."""
        if np.isnan(ic := float(market.feature("_ic"))):
            return
        if (day := day_date(int(market.feature("_ic_day")))) > self.model.manifest.last:
            self.state["forward"][str(day)] = ic
            self.state["status"] = describe_ics(self.model, self.params.seed, self.state["forward"])

    def _explain(self, market: MarketView, named: list[str], reasons: Mapping[str, Any]) -> dict[str, Any]:
        """Return the reasons with each formula's contribution to the scores of the symbols that a decision names."""
        if not named:
            return dict(reasons)
        columns = list(map(market.column, named))
        names, parts = self.ranker.names, self.ranker.contributions(market.read_only_panel, columns)
        if self.params.rebalance != "monthly" or self.params.combination == "network":
            largest = np.argsort(-abs(parts).mean(axis=1).round(9), kind="stable")[:_MAX_DAILY_REASONS]
            rest = reasons["score"][columns] - parts[largest].sum(axis=0)
            names, parts = [*(names[index] for index in largest), "the rest"], np.vstack([parts[largest], rest])
        by_symbol = np.full((len(names), len(market.symbols)), np.nan)
        by_symbol[:, columns] = parts.round(5)
        return {**reasons, **dict(zip(names, by_symbol, strict=True))}
