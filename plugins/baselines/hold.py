from paperdesk import AccountView, Agent, Decision, MarketView, Wait, Weights

_HOLDING = Wait("it bought once and holds")


class Hold(Agent):
    """Buy the universe in equal parts on the first bar, and keep it."""

    class Params(Agent.Params):
        symbol: str | None = None  # hold this one alone

    @property
    def history(self) -> int:
        return 1

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        if self.state:
            return _HOLDING
        symbols = [self.params.symbol] if self.params.symbol else market.universe
        if symbols:
            self.state["bought"] = True
        return Weights.equal(symbols, "buy in equal parts")
