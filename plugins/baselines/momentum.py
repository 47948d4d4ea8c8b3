"""The `momentum` agent, a cross-sectional momentum baseline."""

from typing import Any, ClassVar

import numpy as np
from pydantic import Field, PositiveInt

from paperdesk import AccountView, Agent, Decision, MarketView, Range, Wait, Weights

_BETWEEN_REBALANCES = Wait("it is not a rebalancing bar")


class Momentum(Agent):
    """An agent that holds the symbols with the highest recent return in equal parts, and rebalances periodically."""

    class Params(Agent.Params):
        window: int = Field(20, ge=1, le=10_000)
        top: PositiveInt = 10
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
