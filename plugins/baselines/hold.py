"""The `hold` agent, which is the buy-and-hold benchmark."""

from paperdesk import AccountView, Agent, Decision, InputError, MarketView, Wait, Weights
from paperdesk.errors import suggest
from paperdesk.market.symbols import canonical_symbol
from paperdesk.market.venues import Market

_HOLDING = Wait("it bought once and holds")


class Hold(Agent):
    """An agent that buys the universe in equal parts on the first bar, and never trades again."""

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
