"""The `ev_hold` agent, which is the baseline of the ISTG paper."""

import numpy as np
from pydantic import PositiveInt

from paperdesk import AccountView, Agent, Decision, MarketView, Wait
from paperdesk.broker.enums import Request, RequestKind

_SPENT = Wait("the cash has run out, and it holds")


class Accumulate(Agent):
    """An agent that buys one lot of each symbol on every bar, until its cash runs out."""

    class Params(Agent.Params):
        lot: PositiveInt = 100

    @property
    def history(self) -> int:
        return 1

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        affordable = np.flatnonzero(market.members & (market.close[-1] * self.params.lot <= account.cash))
        requests = {market.symbols[column]: Request(RequestKind.ORDER, self.params.lot) for column in affordable}
        return Decision(requests, "buy one more lot", unlevered=True) if requests else _SPENT
