"""The sarl agent: the state-augmented reinforcement learning of Ye et al. (2020)."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from pydantic import ConfigDict, Field

from paperdesk import AccountView, Decision, Finding, InputError, LearningAgent, MarketView, Panel, Terms, Wait
from paperdesk.broker.enums import Request, RequestKind
from paperdesk.learning.device import CPU
from paperdesk.learning.model import ManifestFacts, Model, Rate, Scale, read_facts
from paperdesk.learning.networks import for_inference, load_network
from paperdesk.learning.training import Training
from paperdesk.market.times import utc_datetime
from paperdesk.market.venues import VENUES, Market, currency_of
from paperdesk.metrics.returns import sharpe_of
from paperdesk.replay import Replay
from paperdesk.settings import StrictModel
from paperdesk.sharing import panel_key, shared

from .classifier import directional_accuracy
from .costs import NO_SLIPPAGE, Costs
from .features import PolicyInputs, as_tensors, future_returns, padded, policy_inputs
from .learner import OnlineLearner
from .network import Eiie
from .news import require_extra
from .params import SarlParams
from .signals import trained_signal
from .trading import band_ratios, min_trade_values, min_weight_change, rebalance
from .train import train_sarl

MAX_SYMBOLS = 1_000
_SYMBOLS_SHOWN, _HEADLINES_SHOWN = 20, 10
_RISK_FREE = 0.02
_MIN_VOLATILITY = 1e-5  # an account with less daily volatility is in cash, and has no Sharpe ratio
_HORIZONS = {"1 week": 7, "2 weeks": 14, "1 month": 30, "3 months": 91, "6 months": 182}  # calendar days


class _Costs(StrictModel):
    model_config = ConfigDict(strict=True)
    buying: float = Field(ge=0, lt=1)
    selling: float = Field(ge=0, lt=1)
    least_fee: Rate = 0.0
    terms: Terms = NO_SLIPPAGE  # a model without them has its mean slippage in the fees


class _Facts(ManifestFacts):
    signal: Literal["none", "prices", "news", "text", "simulated"]
    costs: _Costs
    usual_move: Scale
    bars: int = Field(ge=1, lt=2**63)
    taught_until: int = Field(0, gt=-(2**63), lt=2**63)
    encoder: str = ""
    signal_band: float = Field(0.0, ge=0, le=1e20)
    news_share: float = Field(0.0, ge=0, le=1)
    policy: str = ""


class Sarl(LearningAgent):
    """A policy network sets long portfolio weights on every bar, from prices and a prediction of each symbol's move."""

    Params = SarlParams
    params: SarlParams
    training_files = ("embeddings",)
    outside_names = ("encoder",)
    baselines = ("crp", "olmar", "wmamr")

    @classmethod
    def check_training(cls, params: SarlParams, market: Market, symbols: tuple[str, ...]) -> None:
        currency_of(market, symbols)
        if len(symbols) > MAX_SYMBOLS:
            fix = "Choose fewer with --symbols or --universe."
            raise InputError(f"sarl weighs up to {MAX_SYMBOLS:,} symbols, not {len(symbols):,}. {fix}")
        if params.signal == "text":
            require_extra()

    @classmethod
    def training_news(cls, params: SarlParams) -> bool:
        return params.signal in ("auto", "news", "text", "simulated")

    @classmethod
    def reads_future(cls, params: SarlParams) -> bool:
        return params.signal == "simulated"

    @classmethod
    def train(cls, params: SarlParams, training: Training) -> Model:
        return train_sarl(params, training)

    @property
    def history(self) -> int:
        params = self.params
        return max(params.window, params.news_bars) + (params.online_bars if params.online_steps else 0)

    @property
    def reads_news(self) -> bool:
        # Simulated labels need to know which bars have news.
        return self._has_news_signal or bool(self.model.manifest.facts.get("news_share"))

    @property
    def _has_news_signal(self) -> bool:
        return self.model.manifest.facts.get("signal") in ("news", "text")

    def prepare(self, market: Market, interval: int, symbols: tuple[str, ...]) -> None:
        super().prepare(market, interval, symbols)
        self.check_training(self.params, market, symbols)
        params, facts = self.params, self.model.manifest.facts
        checked = read_facts(self.model, _Facts)
        self._signal = trained_signal(params, self.model)
        self._costs = Costs(**dict(checked.costs)).with_commission(params.commission)
        self._signal_band = checked.signal_band
        network = load_network(self.model, partial(Eiie, params, self._signal.width, facts), params.seed)
        self._online = None
        if params.online_steps:
            seeds = self.model.manifest.seeds[self.model.select_seeds(params.seed)]
            self._online = OnlineLearner(network, params, self._costs, seeds, self.model.digest)
        # Online, each bar is scored alone. Offline a whole span is, and float32 sums would vary with its length.
        self._network = network if self._online else for_inference(network)

    def describe(self) -> str:
        if self.reads_future(self.params):
            return "AN EXPERIMENT: the simulated labels are made from future prices, so nobody could have earned this."
        facts = self.model.manifest.facts
        return f"Its signal is {facts['signal']}. {facts.get('policy', '')}".strip()

    def features(self, panel: Panel) -> dict[str, np.ndarray]:
        inputs, features = shared((self.sharing_key, panel_key(panel)), lambda: self._for_any_seed(panel))
        if self._online:
            return features | {"_unseen": panel.clock["time"] > self.model.manifest.facts.get("taught_until", -np.inf)}
        rows = range(self.params.window - 1, self.params.window - 1 + len(panel))
        scores = self._network.score_span(as_tensors(padded(inputs, rows.stop), CPU), rows)
        return features | {"_scores": scores.numpy().swapaxes(0, 1)}

    def _for_any_seed(self, panel: Panel) -> tuple[PolicyInputs[np.ndarray], dict[str, np.ndarray]]:
        """Return the policy's inputs, and the features that do not come from its network."""
        predictions = self._signal.predict(panel)
        inputs = policy_inputs(
            panel, self.params.window, self._signal.as_input(predictions), self._costs.slippage(panel)
        )
        return inputs, {f"_{name}": values for name, values in inputs._asdict().items()} | {
            "_signal_score": predictions[..., 0],
            "_price": np.nan_to_num(panel.bars["mark"]),
            "_band": band_ratios(inputs, self._costs, self.params.band, self._signal_band),
            "_min_trade": min_trade_values(panel, inputs.ready, self._costs.least_fee),
        }

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        if self._online:
            scores = self._online.scores(market, account.age, self.state)
        else:
            scores = torch.from_numpy(market.feature("_scores")[:, None])
        quantities, equity = account.quantities, max(account.equity, 1e-9)
        ready = market.feature("_ready")
        held = quantities * market.feature("_price") / equity
        with torch.no_grad():
            of_seeds = self._network.weights(scores, torch.from_numpy(held), torch.from_numpy(ready))
        weights = of_seeds.numpy().mean(axis=(0, 1))
        min_trades = market.feature("_min_trade") / equity
        min_change = min_weight_change(self.params.min_trade, ready)
        targets = rebalance(weights[None, 1:], held[None], market.feature("_band"), min_trades[None], min_change)[0]

        asked = {symbol: target for symbol, target in zip(market.symbols, targets.tolist(), strict=True) if target >= 0}
        requests = {symbol: Request(RequestKind.WEIGHT, target) for symbol, target in asked.items()}
        # Withdraw an earlier target that is still unfilled, or it could fill long after its reason had gone.
        for symbol, target in self.state.get("asked", {}).items():
            if symbol in market.symbols and symbol not in asked:
                column = market.column(symbol)
                if abs(held[column] - target) > min(min_trades[column], 0.01):
                    requests[symbol] = Request(RequestKind.POSITION, float(quantities[column]))
        self.state["asked"] = asked

        because = self._reasons(market, weights)
        if not requests:
            waiting = f"no symbol has this bar and {self.params.window - 1} before it"
            return Wait("no change is worth its cost" if ready.any() else waiting, because)
        return Decision(requests, "rebalance" if asked else "keep what is held", because, unlevered=True)

    def findings(self, replay: Replay) -> Sequence[Finding]:
        findings = [_signal_finding(replay, self.params.labels)] if self.params.signal != "none" else []
        if self._has_news_signal:
            findings.append(_news_finding(replay))
        return [*findings, horizons(replay)]

    def _reasons(self, market: MarketView, weights: np.ndarray) -> dict[str, Any]:
        cash, *shares = weights.round(4).tolist()
        scores = market.feature("_signal_score").tolist()
        shown = sorted(range(len(shares)), key=lambda column: -shares[column])[:_SYMBOLS_SHOWN]
        because: dict[str, Any] = {
            "weights": {market.symbols[column]: shares[column] for column in shown} | {"cash": cash},
            "signal": {market.symbols[column]: scores[column] for column in shown if abs(scores[column]) <= 1},
        }
        if self._has_news_signal and (stories := market.news(self.params.news_bars)):
            because["headlines"] = [
                f"{utc_datetime(story.published):%m-%d %H:%M} {story.symbol}: {story.headline[:200]}"
                for story in stories[: -_HEADLINES_SHOWN - 1 : -1]
            ]
        return because


def _signal_finding(replay: Replay, labels: str) -> Finding:
    hits = directional_accuracy(replay.features["_signal_score"], future_returns(replay.panel, labels))
    if not hits:
        return Finding("Signal", "The signal had no opinion on any move in this span.")
    baseline = f"Always guessing the commoner direction scores {hits['majority']:.1%}."
    text = f"The signal was right on {hits['accuracy']:.1%} of {hits['moves']:,} moves. {baseline}"
    return Finding("Signal", text, hits)


def _news_finding(replay: Replay) -> Finding:
    news, scores = replay.panel.news, replay.features["_signal_score"]
    assert news
    cells = news.about(replay.panel.symbols)
    count = sum(map(len, cells.values()))
    text = "The model reads news, and this span has none."
    if cells:
        strongest = max(cells, key=lambda cell: abs(scores[cell]))
        story = cells[strongest][-1]
        leaning = f"leaned most ({scores[strongest]:+.2f}) on {story.symbol}'s “{story.headline[:200]}”"
        text = f"It read {count:,} stories, and {leaning}."
    return Finding("News", f"{text} {news.describe_skipped()}".strip(), {"stories": count, "skipped": news.skipped})


def horizons(replay: Replay) -> Finding:
    """Return a Finding of the account's growth and Sharpe ratio over its first week, month and so on, and in all."""
    days, per_year = replay.panel.clock["day"], VENUES[replay.panel.market].days_a_year
    ends = np.flatnonzero(np.diff(days, append=days[-1] + 1))
    ends = ends[ends > 0]
    values = np.concatenate([[1.0], replay.curve[ends] / replay.initial_cash])
    excess = values[1:] / values[:-1] - 1 - _RISK_FREE / per_year
    counts = {name: int((days[ends] < days[0] + n).sum()) for name, n in _HORIZONS.items() if n <= days[-1] - days[0]}
    figures = {}
    for name, count in (counts | {"all": len(excess)}).items():
        volatility = excess[:count].std(ddof=1) if count > 1 else 0.0
        sharpe = sharpe_of(excess[:count], per_year) if volatility > _MIN_VOLATILITY else 0.0
        figures[name] = {"value": float(values[count]), "sharpe": sharpe}
    listed = "; ".join(f"{name} {row['value']:.3f}, {row['sharpe']:.2f}" for name, row in figures.items())
    return Finding("Horizons", f"Final value, and Sharpe ratio over a risk-free 2%: {listed}.", figures)
