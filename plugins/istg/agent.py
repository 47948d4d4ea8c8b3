"""Trading with the ISTG network: one stock alone, or a portfolio of the day's best."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from paperdesk import (
    AccountView,
    Decision,
    InputError,
    LearningAgent,
    MarketView,
    Panel,
    Risk,
    Terms,
    Wait,
)
from paperdesk.broker.broker import Broker
from paperdesk.broker.enums import Request, RequestKind
from paperdesk.errors import join_names
from paperdesk.files.limits import LONGEST_SYMBOL
from paperdesk.learning.model import Model
from paperdesk.learning.model_validation import (
    WEIGHTS_MISMATCH,
    Facts,
    Rate,
    Scale,
    read_facts,
    require_features,
    require_tensors,
)
from paperdesk.learning.networks import for_inference, load_network
from paperdesk.learning.training import Training
from paperdesk.market.indicator_chunks import CHUNK_HISTORY, require_volume
from paperdesk.market.times import DAY, interval_name
from paperdesk.market.venues import Market

from .env import EvalEnv, TrainingData
from .features import ACCOUNT, SERIES, market_features, market_names, rescale
from .network import IstgNetwork
from .params import IstgParams
from .portfolio import rebalance
from .rewards import RewardScale
from .scores import scores_of, timed
from .single_stock import AccountArrays, SingleStockPolicyState
from .states import NO_TRADE, STEPS, network_inputs
from .tradability import Tradability
from .train import WARM_UP_DAYS, train_istg

_LITTLE_HEDGED = 0.4


class _Facts(Facts):
    cost: Rate
    reward_unit: Scale
    hedged: float
    timing: Annotated[list[float], Field(min_length=3, max_length=3)] | None
    stocks: list[Annotated[str, Field(max_length=LONGEST_SYMBOL)]]


class Istg(LearningAgent):
    Params = IstgParams
    params: IstgParams
    training_files = ("demonstrations",)
    baselines = ("ev_hold", "momentum")
    _is_portfolio = True

    @classmethod
    def training_series(cls, params: IstgParams) -> tuple[str, ...]:
        return SERIES * params.macro

    @classmethod
    def label_bars(cls, params: IstgParams) -> int:
        return params.horizon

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
        return CHUNK_HISTORY + self.params.span

    @property
    def series(self) -> tuple[str, ...]:
        return self.training_series(self.params)

    @property
    def risk(self) -> Risk:
        limits = {"stop_loss": self.params.stop_loss, "take_profit": self.params.take_profit}
        return Risk(**limits) if self._is_portfolio else Risk()

    def prepare(self, market: Market, interval: int, symbols: tuple[str, ...]) -> None:
        super().prepare(market, interval, symbols)
        manifest, params = self.model.manifest, self.params
        self._names = market_names(params, volume="volume" in manifest.features)
        require_features(self.model, [*ACCOUNT * params.account, *self._names])
        self._facts = facts = read_facts(self.model, _Facts)
        require_tensors(self.model, {"scale": (4, len(self._names))}, limit=np.inf)
        centre, width, *bounds = self.model.tensors["scale"]
        if not ((np.abs([centre, *bounds]) < 1e20).all() and (width > 1e-15).all()):
            raise InputError(WEIGHTS_MISMATCH)
        build = partial(IstgNetwork, params, len(manifest.features), facts.cost / facts.reward_unit)
        self._network = for_inference(load_network(self.model, build, params.seed))
        # A score from which the market was taken out says which stock to hold, and not whether to hold any.
        absolute = facts.hedged < _LITTLE_HEDGED or facts.timing
        self._floor = 0.0 if params.picky and absolute else -np.inf
        self._symbols, self._is_portfolio = symbols, len(symbols) > 1
        self._identity = f"{self.model.digest} {symbols[:1]}"
        for limit in ("stop_loss", "take_profit") if not self._is_portfolio else ():
            if (value := getattr(params, limit)) not in (None, manifest.params.get(limit, value)):
                raise InputError(f"{limit} = {value} binds only a portfolio. For one stock, set the term risk.{limit}.")

    def describe(self) -> str:
        use = "the day's best stocks" if self._is_portfolio else "one stock alone"
        return f"It trades {use}. {self.model.manifest.facts.get('warning', '')}".strip()

    def features(self, panel: Panel) -> dict[str, np.ndarray]:
        table, span = self._table(panel), self.params.span
        quotes = Tradability.of(panel, table, self.params)
        padded = np.concatenate([np.full((span - 1, *table.shape[1:]), np.nan, np.float32), table])
        recent = np.moveaxis(sliding_window_view(padded, span, axis=0), -1, 1)
        return {"_recent": recent} | {f"_{name}": values for name, values in quotes._asdict().items()}

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        recent, quotes = (
            market.feature("_recent"),
            Tradability(*(market.feature(f"_{name}") for name in Tradability._fields)),
        )
        money = np.array([account.cash]), np.array([account.equity])
        books = AccountArrays(account.initial_cash, *money, account.quantities, account.entry_prices)
        if self._is_portfolio:
            return self._rebalance(market, recent, books, quotes)
        own = [market.column(self._symbols[0])]
        if strays := [market.symbols[column] for column in np.flatnonzero(books.quantity) if column not in own]:
            return Decision(
                dict.fromkeys(strays, Request(RequestKind.WEIGHT, 0)), "sell what is no longer among the symbols"
            )
        books = books._replace(quantity=books.quantity[own], entry=books.entry[own])
        return self._trade_alone(recent[:, own].copy(), books, Tradability(*(values[own] for values in quotes)))

    def each_alone(self, panel: Panel, rows: range, terms: Terms) -> Iterator[Broker]:
        """What `decide` does with one stock, for all of them at once. Gives their broker after each bar."""
        table, params = self._table(panel), self.params.model_copy(update={"horizon": 1})
        gauge = RewardScale(self._facts.reward_unit, 0, np.zeros(table.shape[:2]))
        stocks = TrainingData(panel, terms, table, Tradability.of(panel, table, params), gauge)
        walk = EvalEnv(stocks, params, rows, np.arange(len(panel.symbols)), seeds=1)
        states = walk.reset([])
        yield walk.broker
        for _ in range(walk.length):
            states, _, _ = walk.step(self._network.vote(walk.inputs(states[0])).argmax(-1))
            yield walk.broker

    def _table(self, panel: Panel) -> np.ndarray:
        if "volume" in self._names:
            require_volume(panel)
        features = market_features(panel, self._names, self._facts.stocks, panel.warm_up + 1 - self.params.span)
        return rescale(features, self.model.tensors["scale"])

    def _trade_alone(self, recent: np.ndarray, books: AccountArrays, quotes: Tradability) -> Decision:
        params, begins = self.params, not self.state
        if self.state.get("of") != self._identity:  # another model's diary has another shape
            self.state.update(of=self._identity, alone={})
        alone = SingleStockPolicyState(params, self.state["alone"])
        if begins and params.start_held != "random":
            alone.begin(slice(None), params.start_held)
        states = alone.observe(books, quotes, params.span - 1, np.zeros(1))
        inputs = network_inputs(params, recent, alone.diary, states)
        (values,) = self._network.vote(inputs)
        (request,), (amount,) = alone.order(values.argmax()[None], books, quotes)
        if not (request or quotes.known_days):
            return self._lacking(recent)

        gains = (values - values[NO_TRADE]) * self._facts.reward_unit
        because = {
            "Q over no trade": {f"{STEPS[n]:+.0f}": gains[n] for n in np.flatnonzero(np.isfinite(gains))},
            "scaled inputs": dict(zip(self.model.manifest.features, inputs[0][0, -1, :, -1].tolist(), strict=True)),
        }
        if not request:
            return Wait("no trade is worth most" if np.isfinite(gains).sum() > 1 else "it cannot trade now", because)
        steps = int(values.argmax()) - NO_TRADE
        unit = "lots" if params.sizing == "lots" else "tenths of the position"
        note = f"{'buy' if steps > 0 else 'sell'} {abs(steps)} {unit}" if steps else "buy the starting holding"
        return Decision({self._symbols[0]: Request(RequestKind(request), float(amount))}, note, because, unlevered=True)

    def _rebalance(self, market: MarketView, recent: np.ndarray, books: AccountArrays, quotes: Tradability) -> Decision:
        scores, symbols = self._scores(recent, books, quotes, market.members), market.symbols
        held = {symbols[column] for column in np.flatnonzero(books.quantity)}
        quotes.buyable[[market.column(symbol) for symbol in self._cooling(held) if symbol in symbols]] = False
        changes = rebalance(self.params, scores, market.members, books, quotes, self._facts.cost, self._floor)
        weights = {symbols[column]: weight for column, weight in changes.items()}
        # A purchase that did not fill would stand, and fill on some later day.
        withdrawn = [symbol for symbol in self.state.get("asked", ()) if symbol in symbols and symbol not in held]
        self.state["asked"] = [symbol for symbol, weight in weights.items() if weight]
        self.state["kept"] = sorted(symbol for symbol in held if weights.get(symbol, 1))
        weights = dict.fromkeys(withdrawn, 0.0) | weights
        if not weights and np.isnan(scores).all():
            return self._lacking(recent)

        best = market.largest(scores, self.params.top)
        because: dict[str, dict[str, float]] = {
            "best scores": {symbol: scores[market.column(symbol)] for symbol in best},
            "others held": {symbol: scores[market.column(symbol)] for symbol in sorted(held.difference(best))},
        }
        if not weights:
            return Wait("nothing is worth a trade", because)
        for symbol in self.state["asked"][:1]:
            inputs = recent[-1, market.column(symbol)].tolist()
            because[f"scaled inputs of {symbol}"] = dict(zip(self._names, inputs, strict=True))
        requests = {symbol: Request(RequestKind.WEIGHT, weight) for symbol, weight in weights.items()}
        return Decision(requests, "hold the stocks with the best scores", because, unlevered=True)

    def _cooling(self, held: set[str]) -> dict[str, int]:
        """The days for which stocks that the broker has closed stay out. Buying back at once would undo the limit."""
        closed = {symbol: self.params.cool_off + 1 for symbol in self.state.get("kept", ()) if symbol not in held}
        left = self.state.get("cooling", {}) | closed
        self.state["cooling"] = {symbol: days - 1 for symbol, days in left.items() if days > 1}
        return self.state["cooling"]

    def _scores(self, recent: np.ndarray, books: AccountArrays, quotes: Tradability, members: np.ndarray) -> np.ndarray:
        scores = scores_of(self._network, self.params, recent, quotes, members, books.capital)
        return timed(scores * self._facts.reward_unit, self._facts.timing)

    def _lacking(self, recent: np.ndarray) -> Decision:
        missing = np.array(self._names)[np.isnan(recent).any(axis=0).all(axis=0)]
        days = WARM_UP_DAYS + self.params.span - 1
        lacks = join_names(missing, 4) or "stocks"
        return Wait(f"it lacks {lacks}: it needs {days} days of prices and volume, and current series")
