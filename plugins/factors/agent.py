"""The factors agent, after CICC (2024) and AlphaGen: how a trained model scores stocks, and which lots it holds."""

import math
from collections.abc import Sequence
from functools import cached_property
from statistics import mean
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from paperdesk import AccountView, Decision, Finding, InputError, LearningAgent, MarketView, Panel, Wait
from paperdesk.broker.enums import Request, RequestKind
from paperdesk.broker.instruments import instruments
from paperdesk.formulas.engine import features_of, require_features
from paperdesk.formulas.parser import parse
from paperdesk.formulas.ranks import MIN_STOCKS, CorrelationTarget
from paperdesk.formulas.requirements import require_daily, require_stocks
from paperdesk.learning.model import WEIGHTS_MISMATCH, ManifestFacts, Model, read_facts, require_tensors
from paperdesk.learning.training import Training
from paperdesk.market.times import day_date
from paperdesk.market.tradability import YEAR_OF_BARS, forward_returns, tradable
from paperdesk.market.venues import VENUES, Market, currency_of
from paperdesk.replay import Replay

from .features import Exposures
from .params import FactorsParams
from .train import train_factors
from .tree_check import require_plain_trees

if TYPE_CHECKING:
    from .trees import Forest

_BETWEEN_REBALANCES = Wait("it rebalances at the close of each month's first session")
_RECENT_MONTHS = 6
_MAX_CELLS = 64_000_000  # formulas × days × stocks at a time
_COST_RESERVE = 0.005  # of equity
_NO_TRADE_BAND = 0.25  # a holding within this share of its target value is not worth a trade
_MAX_COMMISSION = 0.001  # the most of a holding that a minimum commission may take, which makes it 5,000 yuan
_MAX_HOLDINGS = 500  # where there is no minimum, with the currency's default cash: 200 dollars each, or 0.02 BTC


class _Facts(ManifestFacts):
    tried: int = Field(0, ge=0, lt=2**63)


class Factors(LearningAgent):
    """Ranks stocks with a mined pool of formulas, and holds the best for a month.

    It scores only when it rebalances, from its trailing window of bars, which is the same in the daemon and in replay.
    """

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
    def training_history(cls, params: FactorsParams) -> int:
        return max(params.reach, YEAR_OF_BARS) + params.horizon + 1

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
        return self.training_history(self.params)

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
        if self.params.search == "trees":
            for seed in self.ranker.seeds:
                require_plain_trees(self.model.tensors.get(f"trees.{seed}"), len(self.ranker.formulas))

    def describe(self) -> str:
        return self.model.manifest.facts.get("summary", "")

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        month = f"{market.time:%Y-%m}"
        if (self.state.get("month"), self.state.get("model")) == (month, self._digest):
            return _BETWEEN_REBALANCES
        window, held = market.read_only_panel, account.quantities
        today = np.array([len(window) - 1])
        ranked = tradable(window, today)[0]
        if ranked.sum() < MIN_STOCKS:
            return Wait(f"only {ranked.sum()} stocks can be traded, which is too few to rank")
        self.ranker.require_features(window)
        rows = np.append(today - self.params.horizon, today) if len(window) > self.params.horizon else today
        scores, parts = self.ranker.explain(window, rows)
        scored = np.isfinite(scores[-1])
        if scored.sum() < MIN_STOCKS:
            return Wait(f"its formulas need up to {self.params.reach} bars of history")
        self.state["month"] = month
        self._record_forward_ic(window, rows, scores)

        # Missing data is no reason to sell.
        kept = (held != 0) & market.members & (np.isnan(window.bars["close"][-1]) | (ranked & ~scored))
        quantities = target_quantities(window, scores[-1], held, kept, account.equity, self.params)
        named = [column for column in np.argsort(-scores[-1], kind="stable") if quantities[column] or held[column]]
        requests = {market.symbols[n]: Request(RequestKind.POSITION, quantities.item(n)) for n in named}
        note = f"hold {np.count_nonzero(quantities[~kept])} of the best among {scored.sum():,} ranked stocks"
        if kept.any():
            note += f", and keep {kept.sum()} that cannot be ranked"
        because = {"score": scores[-1], **dict(zip(map(str, self.ranker.formulas), parts.round(5), strict=True))}
        # Every holding is named, so closing the others only withdraws last month's purchases that never filled.
        return Decision(requests, note, because, closes_others=True, unlevered=True)

    def _record_forward_ic(self, window: Panel, rows: np.ndarray, scores: np.ndarray) -> None:
        """Save in the state the rank IC of the scores of `rows[0]` with the returns since, if it is after training."""
        day = day_date(window.clock["day"].item(rows[0]))
        if self.state.get("model") != self._digest:
            self.state |= {"model": self._digest, "forward": {}}
        if len(rows) > 1 and day > self.model.manifest.last:
            (ic,) = CorrelationTarget(forward_returns(window, rows[:1], rows[1:])).spearman(scores[:1])
            if np.isfinite(ic):
                self.state["forward"][str(day)] = round(float(ic), 6)
        self.state["status"] = self._ic_status()

    def _ic_status(self) -> dict[str, Any]:
        metrics, members = self.model.manifest.metrics, self.model.select_seeds(self.params.seed)
        names = {span: f"{span} rank IC, %" for span in ("train", "validation")}
        figures = {span: mean(metrics[name][members]) / 100 for span, name in names.items() if name in metrics}
        ics = self.state.get("forward", {})
        text = f"Rank IC when mined: {', '.join(f'{span} {ic:.1%}' for span, ic in figures.items())}. Forward: "
        if not ics:
            return {"text": f"{text}not known yet.", **figures, "months": 0}
        forward, recent = mean(ics.values()), mean(list(ics.values())[-_RECENT_MONTHS:])
        text += f"{forward:.1%} in {len(ics)} {'months' if len(ics) > 1 else 'month'}"
        if len(ics) > _RECENT_MONTHS:
            text += f", {recent:.1%} in the last {_RECENT_MONTHS}"
        return {"text": f"{text}.", **figures, "forward": forward, "recent": recent, "months": len(ics)}

    def findings(self, replay: Replay) -> Sequence[Finding]:
        from paperdesk.reporting.charts import forward_chart

        figures, ics = self._ic_status(), self.state.get("forward", {})
        mined = {span: figures[span] for span in ("train", "validation") if span in figures}
        chart = (lambda: forward_chart(ics, mined)) if ics else None
        return [Finding("Mined and forward IC", figures.pop("text"), figures, chart)]


class Ranker:
    """Scores stocks with a trained model, as the mean of its seeds' scores, so that no seed has to be picked.

    A missing formula counts as average. A stock has no score unless formulas with over half of the weight have values.
    """

    def __init__(self, model: Model, params: FactorsParams) -> None:
        self._model, self._params = model, params
        members = model.select_seeds(params.seed)
        self.seeds = model.manifest.seeds[members]
        texts, weights = model.manifest.features, model.tensors.get("weights", np.empty(0))
        if weights.shape != (len(model.manifest.seeds), len(texts)) or not np.isfinite(weights).all():
            raise InputError(WEIGHTS_MISMATCH)
        weights = weights[members]
        used = np.flatnonzero(weights.any(axis=0))
        self.formulas = [parse(texts[index], params.fields) for index in used]
        self.weights = weights[:, used]  # seeds × formulas; trees have a 1 for each of their inputs
        if not self.formulas or any(formula.lookback > params.reach for formula in self.formulas):
            raise InputError(WEIGHTS_MISMATCH)

    def require_features(self, panel: Panel) -> None:
        require_features(self.formulas, features_of(panel), "Train a model on this data, which will do without it.")

    def scores(self, panel: Panel, rows: np.ndarray) -> np.ndarray:
        """Return a stack of days × symbols arrays of scores: first the seeds' mean, and then each seed's own."""
        count = math.ceil(len(self.formulas) * len(rows) * len(panel.symbols) / _MAX_CELLS)
        chunks = (Exposures(panel, chunk, self._params) for chunk in np.array_split(rows, min(count, len(rows))))
        return np.concatenate([self._combine(chunk.of(self.formulas)) for chunk in chunks], axis=1)

    def explain(self, panel: Panel, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean scores as days × symbols, and the last day's contributions to them as formulas × symbols."""
        inputs = Exposures(panel, rows, self._params).of(self.formulas)
        today, weights = inputs[:, -1], self.weights.mean(axis=0)
        parts = self._forest.contributions(today) if self._forest else weights[:, None] * np.nan_to_num(today)
        return self._combine(inputs)[0], parts

    def _combine(self, inputs: np.ndarray) -> np.ndarray:
        """Return the mean and each seed's scores, summed in float64 in a fixed order so that no batch changes them."""
        scores, coverage = np.zeros((2, len(self.seeds), *inputs.shape[1:]))
        for seed, formula in np.argwhere(self.weights):
            values, weight = inputs[formula], self.weights[seed, formula]
            present = ~np.isnan(values)
            scores[seed] += weight * np.where(present, values, 0)
            coverage[seed] += abs(weight) / abs(self.weights[seed]).sum() * present
        if self._forest:
            scores = self._forest.predict(inputs)
        scores, coverage = (np.concatenate([a.mean(axis=0, keepdims=True), a]) for a in (scores, coverage))
        return np.where(coverage > 0.5, scores.round(9), np.nan)

    @cached_property
    def _forest(self) -> "Forest | None":
        if self._params.search != "trees":
            return None
        from .trees import Forest  # needs the optional xgboost

        try:
            return Forest([self._model.tensors[f"trees.{seed}"] for seed in self.seeds], len(self.formulas))
        except (KeyError, ValueError):
            raise InputError(WEIGHTS_MISMATCH) from None


def target_quantities(
    today: Panel, scores: np.ndarray, held: np.ndarray, kept: np.ndarray, equity: float, params: FactorsParams
) -> np.ndarray:
    """Return the shares to hold of each stock: equal values of the best-scored, and as `held` where `kept` is true.

    A small account holds fewer stocks, and skips those of which one lot costs more than an equal share.
    """
    prices, rules = np.nan_to_num(today.bars["mark"][-1]), instruments(today)
    min_buy, step = rules["min_buy"], rules["step"]
    budget = equity * (1 - _COST_RESERVE) - (held * prices)[kept].sum()
    ranking = np.argsort(-scores, kind="stable")[: np.isfinite(scores).sum()]
    min_commission = max(VENUES[today.market].costs.get("min_commission", {}).values(), default=0)
    smallest = params.smallest or min_commission / _MAX_COMMISSION
    smallest = smallest or currency_of(today.market, today.symbols).default_cash / _MAX_HOLDINGS
    count = max(min(params.top or round(len(ranking) / 10), len(ranking), int(budget // smallest)), 1)
    ranking = ranking[(min_buy * prices)[ranking] <= budget / count]
    buffered = ranking[: int(count * (1 + params.buffer))]
    chosen = buffered[np.argsort(held[buffered] <= 0, kind="stable")][:count]

    quantities = np.where(kept, held, 0.0)
    share = budget / max(len(chosen), 1)
    in_band = abs(held[chosen] * prices[chosen] - share) <= _NO_TRADE_BAND * share
    unchanged, traded = chosen[in_band], chosen[~in_band]
    quantities[unchanged] = held[unchanged]
    cash = max(budget - held[unchanged] @ prices[unchanged], 0)
    share = min(cash / max(len(traded), 1), (1 + _NO_TRADE_BAND) * share)
    rounded = share / prices[traded] // step[traded] * step[traded]
    quantities[traded] = np.where(rounded >= min_buy[traded], rounded, 0)
    cash -= quantities[traded] @ prices[traded]
    # What rounding left over buys one more lot of the smallest holdings.
    for column in sorted(traded, key=lambda column: quantities[column] * prices[column]):
        more = step[column] if quantities[column] else min_buy[column]
        if more * prices[column] <= cash:
            quantities[column] += more
            cash -= more * prices[column]
    return quantities
