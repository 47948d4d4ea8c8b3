"""CICC (2024) after AlphaGen: a mined pool of formulas ranks the stocks, and the best are held for a month."""

from collections.abc import Sequence
from statistics import mean
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from paperdesk import AccountView, Decision, InputError, LearningAgent, MarketView, Panel, Wait
from paperdesk.agent import Finding
from paperdesk.broker.enums import Request, RequestKind
from paperdesk.formulas.ranks import MIN_STOCKS, CorrelationTarget
from paperdesk.formulas.universe import YEAR_OF_BARS, forward_returns, require_daily, require_stocks, tradable
from paperdesk.learning.model import Model
from paperdesk.learning.model_validation import WEIGHTS_MISMATCH, Facts, read_facts, require_tensors
from paperdesk.learning.training import Training
from paperdesk.market.times import day_date
from paperdesk.market.venues import Market

from .params import FactorsParams
from .portfolio import plan
from .ranker import Ranker
from .train import train_factors
from .tree_check import require_plain_trees

if TYPE_CHECKING:
    from paperdesk.replay import Replay

_BETWEEN_REBALANCES = Wait("it rebalances at the close of each month's first session")
_RECENT_MONTHS = 6


class _Facts(Facts):
    tried: int = Field(0, ge=0, lt=2**63)


class Factors(LearningAgent):
    """It scores only when it rebalances, and from its own window of bars, which the daemon and replay have alike."""

    Params = FactorsParams
    params: FactorsParams
    baselines = ("momentum",)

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
        return params.horizon

    @classmethod
    def training_fields(cls, params: FactorsParams) -> tuple[str, ...]:
        return params.fields

    @classmethod
    def train(cls, params: FactorsParams, training: Training) -> Model:
        return train_factors(params, training)

    @property
    def reads_fields(self) -> tuple[str, ...]:
        return self.params.fields

    @property
    def history(self) -> int:
        return max(self.params.reach, YEAR_OF_BARS) + self.params.horizon + 1

    def prepare(self, market: Market, interval: int, symbols: tuple[str, ...]) -> None:
        require_daily(interval)
        super().prepare(market, interval, symbols)
        require_stocks(len(symbols))
        manifest = self.model.manifest
        read_facts(self.model, _Facts)
        require_tensors(self.model, {"weights": (len(manifest.seeds), len(manifest.features))})
        if any(len(figures) != len(manifest.seeds) for figures in manifest.metrics.values()):
            raise InputError(WEIGHTS_MISMATCH)
        self.ranker, self._digest = Ranker(self.model, self.params), self.model.digest
        for seed in self.ranker.seeds if self.params.search == "trees" else ():
            require_plain_trees(self.model.tensors.get(f"trees.{seed}"), len(self.ranker.formulas))

    def describe(self) -> str:
        return self.model.manifest.facts.get("summary", "")

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        month = f"{market.time:%Y-%m}"
        if (self.state.get("month"), self.state.get("model")) == (month, self._digest):
            return _BETWEEN_REBALANCES
        window = market.panel
        today, held = np.array([len(window) - 1]), account.quantities
        ranked = tradable(window, today)[0]
        if ranked.sum() < MIN_STOCKS:
            return Wait(f"only {ranked.sum()} stocks can be traded, which is too few to rank")
        self.ranker.require_features(window)
        rows = np.append(today - self.params.horizon, today)[int(len(window) <= self.params.horizon) :]
        scores, shares = self.ranker.explained(window, rows)
        scored = np.isfinite(scores[-1])
        if scored.sum() < MIN_STOCKS:
            return Wait(f"its formulas need up to {self.params.reach} bars of history")
        self.state["month"] = month
        self._follow_up(window, rows, scores)

        # Missing data is no reason to sell.
        kept = (held != 0) & market.members & (np.isnan(window.bars["close"][-1]) | (ranked & ~scored))
        quantities = plan(window, scores[-1], held, kept, account.equity, self.params)
        named = [column for column in np.argsort(-scores[-1], kind="stable") if quantities[column] or held[column]]
        requests = {market.symbols[n]: Request(RequestKind.POSITION, quantities.item(n)) for n in named}
        note = f"hold {np.count_nonzero(quantities[~kept])} of the best among {scored.sum():,} ranked stocks"
        note += f", and keep {kept.sum()} that cannot be ranked" * bool(kept.any())
        because = {"score": scores[-1], **dict(zip(map(str, self.ranker.formulas), shares.round(5), strict=True))}
        # Every holding is named, so closing the others only withdraws last month's purchases that never filled.
        return Decision(requests, note, because, closes_others=True, unlevered=True)

    def _follow_up(self, window: Panel, rows: np.ndarray, scores: np.ndarray) -> None:
        """See how the ranking of one horizon ago has turned out, unless the model was trained on that day."""
        digest, day = self._digest, day_date(window.clock["day"].item(rows[0]))
        if self.state.get("model") != digest:
            self.state |= {"model": digest, "forward": {}}
        if len(rows) > 1 and day > self.model.manifest.last:
            (ic,) = CorrelationTarget(forward_returns(window, rows[:1], rows[1:])).spearman(scores[:1])
            self.state["forward"] |= {str(day): round(float(ic), 6)} if np.isfinite(ic) else {}
        self.state["status"] = self._decay()

    def _decay(self) -> dict[str, Any]:
        metrics, seeds, ics = self.model.manifest.metrics, self.model.manifest.seeds, self.state.get("forward", {})
        figures = {
            span: mean(metrics[name][seeds.index(seed)] for seed in self.ranker.seeds) / 100
            for span in ("train", "validation")
            if (name := f"{span} rank IC, %") in metrics
        }
        text = f"Rank IC when mined: {', '.join(f'{span} {ic:.1%}' for span, ic in figures.items())}. Forward: "
        if not ics:
            return {"text": f"{text}not known yet.", **figures, "months": 0}
        forward, recent = mean(ics.values()), mean(list(ics.values())[-_RECENT_MONTHS:])
        text += f"{forward:.1%} in {len(ics)} month{'s' * (len(ics) > 1)}"
        text += f", {recent:.1%} in the last {_RECENT_MONTHS}" * (len(ics) > _RECENT_MONTHS)
        return {"text": f"{text}.", **figures, "forward": forward, "recent": recent, "months": len(ics)}

    def findings(self, replay: "Replay") -> Sequence[Finding]:
        from paperdesk.reporting.factor_charts import forward_chart

        figures, ics = self._decay(), self.state.get("forward", {})
        mined = {span: figures[span] for span in ("train", "validation") if span in figures}
        chart = (lambda: forward_chart(ics, mined)) if ics else None
        return [Finding("Mined and forward IC", figures.pop("text"), figures, chart)]
