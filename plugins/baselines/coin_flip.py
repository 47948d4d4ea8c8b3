import numpy as np
from pydantic import Field, NonNegativeInt

from paperdesk import AccountView, Agent, Decision, MarketView, Wait, Weights


class CoinFlip(Agent):
    """On each bar, buy, sell or hold each symbol at random. It never shorts."""

    class Params(Agent.Params):
        seed: NonNegativeInt = 0
        activity: float = Field(2 / 3, gt=0, le=1)  # the chance that a symbol is bought or sold

    @property
    def history(self) -> int:
        return 1

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        # Seeded by the bar, so that a restart draws the same.
        universe, activity = market.universe, self.params.activity
        draws = np.random.default_rng([self.params.seed, account.age]).random(len(universe))
        weights = {
            symbol: 1 / len(universe) if draw < activity / 2 else 0.0
            for symbol, draw in zip(universe, draws, strict=True)
            if draw < activity
        }
        return Weights(weights, "a random draw", keep_others=True) if weights else Wait("it drew hold")
