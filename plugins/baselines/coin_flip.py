"""The `random` agent, which shows what trading without skill earns after costs."""

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from paperdesk import AccountView, Agent, Decision, InputError, MarketView, Orders, Wait, Weights
from paperdesk.market.venues import Market, require_shorts


class CoinFlip(Agent):
    """An agent that buys, sells or holds each symbol at random on each bar. It shorts only as one leg of a pair."""

    class Params(Agent.Params):
        seed: NonNegativeInt = 0
        activity: float = Field(2 / 3, gt=0, le=1)  # the chance that a symbol is bought or sold
        pair_shares: PositiveInt | None = None  # instead, trade two symbols against each other in these steps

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
        weights = {
            symbol: 1 / len(universe) if draw < activity / 2 else 0.0
            for symbol, draw in zip(universe, draws, strict=True)
            if draw < activity
        }
        return Weights(weights, "a random draw", keep_others=True) if weights else Wait("it drew hold")
