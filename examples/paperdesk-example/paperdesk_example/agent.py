"""An example agent, installed under the name `dip`."""

from pydantic import PositiveInt

from paperdesk import AccountView, Agent, Decision, MarketView, Wait, Weights


class Dip(Agent):
    """An agent that holds, in equal parts, the symbols whose price is below its moving average."""

    class Params(Agent.Params):
        window: PositiveInt = 20

    @property
    def history(self) -> int:
        return self.params.window

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        close = market.last_close
        gap = close[-1] / close.mean(axis=0) - 1
        cheap = [symbol for symbol in market.universe if gap[market.column(symbol)] < 0]
        if cheap == self.state.get("cheap"):
            return Wait("the same symbols are cheap", because={"gap": gap})
        self.state["cheap"] = cheap
        return Weights.equal(cheap, "hold what is cheap", because={"gap": gap})
