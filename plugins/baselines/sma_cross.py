"""The `sma-cross` agent, a moving-average crossover baseline."""

from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from paperdesk import AccountView, Agent, Decision, MarketView, Panel, Range, Wait, Weights
from paperdesk.market.rolling import rolling_mean

_NO_CROSS = Wait("the averages have not crossed")


class SmaCross(Agent):
    """An agent that holds an equal part of each symbol while its fast moving average is above its slow one."""

    class Params(Agent.Params):
        fast: int = Field(10, ge=1)
        slow: int = Field(30, le=10_000)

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
