from paperdesk import AccountView, Agent, Decision, InputError, MarketView, Wait, Weights
from paperdesk.errors import suggest
from paperdesk.market.symbols import canonical_symbol
from paperdesk.market.venues import Market

_HOLDING = Wait("it bought once and holds")


class Hold(Agent):
    """Buy the universe in equal parts on the first bar, and keep it."""

    class Params(Agent.Params):
        symbol: str | None = None  # hold this one alone

    @property
    def history(self) -> int:
        return 1

    def prepare(self, market: Market, interval: int, symbols: tuple[str, ...]) -> None:
        if (symbol := self.params.symbol) and canonical_symbol(symbol, market) not in symbols:
            raise InputError(f"symbol = {symbol!r} is not among the symbols. {suggest(symbol, symbols)}")

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        if self.state:
            return _HOLDING
        symbols = [self.params.symbol] if self.params.symbol else market.universe
        if symbols:
            self.state["bought"] = True
        return Weights.equal(symbols, "buy in equal parts")
