"""The ISTG agent, which trades with the model that `train.py` makes."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from paperdesk import AccountView, Decision, InputError, LearningAgent, MarketView, Panel, Risk, Terms, Wait
from paperdesk.agent import Finding
from paperdesk.broker.broker import Broker
from paperdesk.broker.enums import Request, RequestKind
from paperdesk.decisions import LazyReasons
from paperdesk.errors import join_names
from paperdesk.files.limits import MAX_SYMBOL_CHARS
from paperdesk.learning.model import ManifestFacts, Model, Rate, Scale, read_facts, require_features
from paperdesk.learning.networks import for_inference, load_network
from paperdesk.learning.training import Training
from paperdesk.market.indicator_chunks import CHUNK_HISTORY, require_volume
from paperdesk.market.times import DAY, interval_name
from paperdesk.market.venues import Market
from paperdesk.portfolio import PortfolioBuilder
from paperdesk.replay import Replay
from paperdesk.sharing import panel_key, shared, shared_by_seed

from .env import EvalEnv, RewardScale, TrainingData
from .feature_table import FeatureTable
from .features import SERIES, input_names, is_complete, load_scale, market_features, market_names, rescale
from .inputs import network_inputs
from .network import IstgNetwork
from .params import IstgParams
from .portfolio import Portfolio, Scores
from .scoring import apply_timing, score_stocks
from .states import NO_TRADE, STEPS, AccountArrays, SingleStockPolicyState
from .tradability import Tradability, TradabilityTable
from .train import WARM_UP_DAYS, train_istg

_MAX_HEDGED = 0.4  # if less of the market than this was taken out of the rewards, a score's sign has meaning


class _Facts(ManifestFacts):
    cost: Rate
    reward_unit: Scale
    hedged: float
    timing: Annotated[list[float], Field(min_length=3, max_length=3)] | None
    stocks: list[Annotated[str, Field(max_length=MAX_SYMBOL_CHARS)]]


class Istg(LearningAgent):
    """A daily DQN that trades a single stock, or given several symbols holds those with the best Q-values."""

    Params = IstgParams
    params: IstgParams
    training_files = ("demonstrations",)
    baselines = ("ev_hold", "momentum")
    _is_portfolio = True

    @classmethod
    def training_series(cls, params: IstgParams) -> tuple[str, ...]:
        return SERIES if params.macro else ()

    @classmethod
    def training_optional_fields(cls, params: IstgParams) -> tuple[str, ...]:
        return PortfolioBuilder(params).optional_fields

    @classmethod
    def training_params(cls, params: IstgParams, symbols: tuple[str, ...]) -> IstgParams:
        return params.for_training(len(symbols))

    @classmethod
    def label_bars(cls, params: IstgParams) -> int:
        return params.horizon

    @classmethod
    def training_history(cls, params: IstgParams) -> int:
        return CHUNK_HISTORY + params.span

    @classmethod
    def check_interval(cls, market: Market, interval: int) -> None:
        if interval != DAY:
            raise InputError(f"istg trades daily bars, not {interval_name(interval)} ones. Use daily bars, or minute.")

    @classmethod
    def train(cls, params: IstgParams, training: Training) -> Model:
        cls.check_interval(training.panel.market, training.panel.interval)
        return train_istg(params, training)

    @property
    def history(self) -> int:
        own = self.training_history(self.params)
        return max(own, PortfolioBuilder(self.params).history) if self.params.is_optimized else own

    @property
    def series(self) -> tuple[str, ...]:
        return self.training_series(self.params)

    @property
    def optional_fields(self) -> tuple[str, ...]:
        return self.training_optional_fields(self.params)

    @property
    def risk(self) -> Risk:
        limits = {"stop_loss": self.params.stop_loss, "take_profit": self.params.take_profit}
        return Risk(**limits) if self._is_portfolio else Risk()

    def prepare(self, market: Market, interval: int, symbols: tuple[str, ...]) -> None:
        super().prepare(market, interval, symbols)
        manifest, params = self.model.manifest, self.params
        self._names = market_names(params, volume="volume" in manifest.features)
        require_features(self.model, input_names(params, self._names))
        self._facts = facts = read_facts(self.model, _Facts)
        self._scale = load_scale(self.model, len(self._names))
        build = partial(IstgNetwork, params, len(manifest.features), facts.cost / facts.reward_unit)
        self._network = for_inference(load_network(self.model, build, params.seed))
        # A score from which the market was taken out says which stock to hold, and not whether to hold any.
        self._allows_cash = params.picky and bool(facts.hedged < _MAX_HEDGED or facts.timing)
        self._symbols = symbols
        self._is_portfolio = len(symbols) > 1
        self._portfolio = Portfolio(params)
        if self._is_portfolio:
            self._portfolio.builder.prepare(symbols, self._allows_cash)
        self._identity = f"{self.model.digest} {symbols[:1]}"
        for limit in ("stop_loss", "take_profit"):
            value = getattr(params, limit)
            if not self._is_portfolio and value not in (None, manifest.params.get(limit, value)):
                raise InputError(f"{limit} = {value} binds only a portfolio. For one stock, set the term risk.{limit}.")

    def describe(self) -> str:
        use = "the day's best stocks" if self._is_portfolio else "one stock alone"
        return f"It trades {use}. {self.model.manifest.facts.get('warning', '')}".strip()

    def check_data(self, panel: Panel) -> None:
        if self._uses_builder:
            self._portfolio.builder.check_data(panel)

    def features(self, panel: Panel) -> dict[str, np.ndarray]:
        own = shared((self.sharing_key, panel_key(panel)), lambda: self._stock_features(panel))
        return own | (self._portfolio.builder.features(panel) if self._uses_builder else {})

    def _stock_features(self, panel: Panel) -> dict[str, np.ndarray]:
        self._require_volume(panel)
        span = self.params.span
        first = max(panel.warm_up + 1 - span, 0)
        padded = market_features(panel, self._names, self._facts.stocks, first, padding=span - 1)
        complete = np.zeros(panel.bars.shape, bool)
        complete[first:] = is_complete(rescale(padded[span - 1 + first :], self._scale))
        stocks = TradabilityTable(panel, complete, self.params, panel.warm_up).at(slice(panel.warm_up, None))
        recent = np.moveaxis(sliding_window_view(padded, span, axis=0), -1, 1)
        tradability = {f"_{name}": _after_warm_up(values, panel) for name, values in stocks._asdict().items()}
        return {"_recent": recent} | tradability

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        recent = shared((self.sharing_key, "inputs"), lambda: market.feature("_recent"))
        stocks = Tradability(*(market.feature(f"_{name}") for name in Tradability._fields))
        if self._is_portfolio:
            return self._trade_portfolio(market, account, recent, stocks)
        balances = AccountArrays.of(account)
        traded = [market.column(self._symbols[0])]
        if uncovered := [market.symbols[n] for n in np.flatnonzero(balances.quantity) if n not in traded]:
            requests = dict.fromkeys(uncovered, Request(RequestKind.WEIGHT, 0))
            return Decision(requests, "sell what is no longer among the symbols")
        balances = balances._replace(quantity=balances.quantity[traded], entry=balances.entry[traded])
        return self._trade_one_stock(recent[:, traded].copy(), balances, stocks.at(traded))

    def findings(self, replay: Replay) -> Sequence[Finding]:
        return self._portfolio.builder.findings(self.state) if self._uses_builder else ()

    def each_alone(self, panel: Panel, rows: range, terms: Terms) -> Iterator[Broker]:
        self._require_volume(panel)
        table = FeatureTable(panel, self._names, self._facts.stocks, max(rows.start + 1 - self.params.span, 0))
        rescale(table.values, self._scale)
        params = self.params.model_copy(update={"horizon": 1})
        reward_scale = RewardScale(self._facts.reward_unit, 0, np.zeros(panel.bars.shape))
        stocks = TradabilityTable(panel, table.complete, params, rows.start)
        data = TrainingData(panel, terms, table, stocks, reward_scale)
        env = EvalEnv(data, params, rows, np.arange(len(panel.symbols)), seeds=1)
        states = env.reset([])
        yield env.broker
        for _ in range(env.length):
            inputs = tuple(part.numpy() for part in env.inputs(torch.from_numpy(states[0])))
            states, _, _ = env.step(self._network.mean_q_values(inputs).argmax(-1))
            yield env.broker

    @property
    def _uses_builder(self) -> bool:
        return self._is_portfolio and self.params.is_optimized

    def _require_volume(self, panel: Panel) -> None:
        if "volume" in self._names:
            require_volume(panel)

    def _trade_one_stock(self, recent: np.ndarray, balances: AccountArrays, stocks: Tradability) -> Decision:
        params = self.params
        is_first_bar = not self.state
        if self.state.get("of") != self._identity:  # another model's account history has another shape
            self.state.update(of=self._identity, alone={})
        policy_state = SingleStockPolicyState(params, self.state["alone"])
        if is_first_bar and params.start_held != "random":
            policy_state.begin(slice(None), params.start_held)
        states = policy_state.observe(balances, stocks, params.span - 1, np.zeros(1))
        inputs = network_inputs(params, recent, policy_state.account_history, states)
        (q_values,) = self._network.mean_q_values(inputs)
        (request,), (amount,) = policy_state.order(q_values.argmax()[None], balances, stocks)
        if not (request or stocks.known_days):
            return self._wait_for_data(recent)

        gains = (q_values - q_values[NO_TRADE]) * self._facts.reward_unit
        because = {
            "Q over no trade": {f"{STEPS[n]:+.0f}": gains[n] for n in np.flatnonzero(np.isfinite(gains))},
            "scaled inputs": dict(zip(self.model.manifest.features, inputs[0][0, -1, :, -1].tolist(), strict=True)),
        }
        if not request:
            return Wait("no trade is worth most" if np.isfinite(gains).sum() > 1 else "it cannot trade now", because)
        steps = int(q_values.argmax()) - NO_TRADE
        unit = "lots" if params.sizing == "lots" else "tenths of the position"
        note = f"{'buy' if steps > 0 else 'sell'} {abs(steps)} {unit}" if steps else "buy the starting holding"
        return Decision({self._symbols[0]: Request(RequestKind(request), float(amount))}, note, because, unlevered=True)

    def _trade_portfolio(
        self, market: MarketView, account: AccountView, recent: np.ndarray, stocks: Tradability
    ) -> Decision:
        if not self._portfolio.is_due(market, self.state):
            return self._portfolio.wait(market, account, self.state)
        cash = account.initial_cash
        key = self.sharing_key, "scores", cash
        gains = shared_by_seed(key, self.params.seed, lambda: self._scores_by_seed(recent, stocks, cash))
        gains = apply_timing(gains * self._facts.reward_unit, self._facts.timing)
        scores = Scores(gains, self._facts.cost, self._allows_cash)
        decision = self._portfolio.decide(market, account, self.state, scores, stocks)
        if not decision.requests and np.isnan(gains).all():
            return self._wait_for_data(recent)
        for symbol in [symbol for symbol, request in decision.requests.items() if request.amount > 0][:1]:
            inputs = dict(zip(self._names, recent[-1, market.column(symbol)].tolist(), strict=True))
            decision.because = LazyReasons(partial(dict, decision.because, **{f"scaled inputs of {symbol}": inputs}))
        return decision

    def _scores_by_seed(self, recent: np.ndarray, stocks: Tradability, cash: float) -> dict[int | None, np.ndarray]:
        own, *alone = score_stocks(self._network, recent, stocks, cash)
        seeds = self.model.manifest.seeds[self.model.select_seeds(self.params.seed)]
        return dict(zip(seeds, alone, strict=True)) | {self.params.seed: own}

    def _wait_for_data(self, recent: np.ndarray) -> Decision:
        missing = np.array(self._names)[np.isnan(recent).any(axis=0).all(axis=0)]
        days = WARM_UP_DAYS + self.params.span - 1
        lacks = join_names(missing, 4) or "stocks"
        return Wait(f"it lacks {lacks}: it needs {days} days of prices and volume, and current series")


def _after_warm_up(values: np.ndarray, panel: Panel) -> np.ndarray:
    """Return an array with a row for each of the panel's, given the `values` of those after its warm-up."""
    if len(values) == 1:  # as on each of the daemon's days, where this saves allocating the whole window
        return np.broadcast_to(values, panel.bars.shape)
    padded = np.zeros(panel.bars.shape, values.dtype)  # the rows that stay zero take no memory
    padded[panel.warm_up :] = values
    return padded
