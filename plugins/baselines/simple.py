"""The simple baseline agents: `hold`, `ev_hold`, `random`, `momentum` and `sma-cross`."""

from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from paperdesk import AccountView, Agent, Decision, InputError, MarketView, Orders, Panel, Range, Wait, Weights
from paperdesk.broker.enums import Request, RequestKind
from paperdesk.decisions import WaitForGood
from paperdesk.errors import suggest
from paperdesk.market.rolling import rolling_mean
from paperdesk.market.symbols import canonical_symbol
from paperdesk.market.venues import Market, require_shorts

_HOLDING = WaitForGood("it bought once and holds")

_SPENT = Wait("the cash has run out, and it holds")

_BETWEEN_REBALANCES = Wait("it is not a rebalancing bar")

_NO_CROSS = Wait("the averages have not crossed")


class Hold(Agent):
    """The buy-and-hold benchmark, which buys the universe in equal parts on the first bar, and never trades again."""

    class Params(Agent.Params):
        symbol: str | None = None  # hold this symbol instead of the universe

    @property
    def history(self) -> int:
        return 1

    def prepare(self, market: Market, interval: int, symbols: tuple[str, ...]) -> None:
        symbol = self.params.symbol
        if symbol and canonical_symbol(symbol, market) not in symbols:
            raise InputError(f"symbol = {symbol!r} is not among the symbols. {suggest(symbol, symbols)}")

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        if self.state:
            return _HOLDING
        symbols = [self.params.symbol] if self.params.symbol else market.universe
        if symbols:
            self.state["bought"] = True
        return Weights.equal(symbols, "buy in equal parts")


class Accumulate(Agent):
    """An agent that buys one lot of each symbol on every bar until its cash runs out: the ISTG paper's baseline."""

    class Params(Agent.Params):
        lot: PositiveInt = 100  # shares in each purchase

    @property
    def history(self) -> int:
        return 1

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        affordable = np.flatnonzero(market.members & (market.close[-1] * self.params.lot <= account.cash)).tolist()
        requests = {market.symbols[column]: Request(RequestKind.ORDER, self.params.lot) for column in affordable}
        return Decision(requests, "buy one more lot", unlevered=True) if requests else _SPENT


class CoinFlip(Agent):
    """An agent that buys, sells or holds each symbol at random on each bar. It shorts only as one leg of a pair."""

    class Params(Agent.Params):
        seed: NonNegativeInt = 0  # of the random draws
        activity: float = Field(2 / 3, gt=0, le=1)  # the chance that a symbol is bought or sold
        pair_shares: PositiveInt | None = None  # if set, it trades two symbols against each other in these steps

    @property
    def history(self) -> int:
        return 1

    def prepare(self, market: Market, interval: int, symbols: tuple[str, ...]) -> None:
        if self.params.pair_shares:
            require_shorts(market, "random with pair_shares")
            if len(symbols) != 2:
                raise InputError(f"pair_shares needs two symbols, and there are {len(symbols)}. Name two.")

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        universe = market.universe
        activity = self.params.activity
        # The seed includes the bar, so that a restart draws the same.
        draws = np.random.default_rng([self.params.seed, account.age]).random(len(universe))
        if self.params.pair_shares:
            if len(universe) != 2 or draws[0] >= activity:
                return Wait("it drew hold")
            shares = self.params.pair_shares * (1 if draws[0] < activity / 2 else -1)
            return Orders({universe[0]: shares, universe[1]: -shares}, "a random draw", together=True)
        drawn = {symbol: draw for symbol, draw in zip(universe, draws.tolist(), strict=True) if draw < activity}
        weights = {symbol: 1 / len(universe) if draw < activity / 2 else 0.0 for symbol, draw in drawn.items()}
        return Weights(weights, "a random draw", keep_others=True) if weights else Wait("it drew hold")


class Momentum(Agent):
    """An agent that holds the symbols with the highest recent return in equal parts, and rebalances periodically."""

    class Params(Agent.Params):
        window: int = Field(20, ge=1, le=10_000)  # bars over which the return is measured
        top: PositiveInt = 10  # how many symbols it holds
        every: PositiveInt = 20  # bars between rebalances

        ranges: ClassVar[Any] = {
            "window": Range(5, 250, log=True),
            "top": Range(1, 50, log=True),
            "every": Range(1, 60, log=True),
        }

    @property
    def history(self) -> int:
        return self.params.window + 1

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        if account.age < self.state.get("due", 0):
            return _BETWEEN_REBALANCES
        close = market.last_close
        gain = np.round(close[-1] / close[0] - 1, 12)
        if not (strongest := market.largest(gain, self.params.top)):
            return Wait(f"it needs {self.history} bars of history")
        self.state["due"] = account.age + self.params.every
        return Weights.equal(strongest, "hold the strongest", because={"gain": gain})


class SmaCross(Agent):
    """An agent that holds an equal part of each symbol while its fast moving average is above its slow one."""

    class Params(Agent.Params):
        fast: int = Field(10, ge=1)  # bars in the fast moving average
        slow: int = Field(30, le=10_000)  # bars in the slow moving average

        ranges: ClassVar[Any] = {"fast": Range(2, 20, log=True), "slow": Range(21, 200, log=True)}

        @model_validator(mode="after")
        def _fast_is_shorter(self) -> Self:
            if self.fast >= self.slow:
                raise ValueError(f"fast = {self.fast} must be less than slow = {self.slow}.")
            return self

    @property
    def history(self) -> int:
        return self.params.slow + 1

    def features(self, panel: Panel) -> dict[str, np.ndarray]:
        close, members = panel.adjusted(), panel.bars["member"]
        lead = np.round(rolling_mean(close, self.params.fast) / rolling_mean(close, self.params.slow) - 1, 12)
        long = (lead > 0) & members
        part = long / np.maximum(members.sum(axis=1, keepdims=True), 1)
        crossed = long.copy()
        crossed[1:] ^= long[:-1]
        return {"fast over slow": lead, "_part": part, "_crossed": crossed, "_any": crossed.max(axis=1)}

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        if self.state and not market.feature("_any"):
            return _NO_CROSS
        parts = market.feature("_part")
        changed = market.feature("_crossed") if self.state else parts
        self.state["started"] = True
        weights = {market.symbols[column]: float(parts[column]) for column in changed.nonzero()[0].tolist()}
        return Weights(weights, "follow the averages", keep_others=True) if weights else _NO_CROSS
