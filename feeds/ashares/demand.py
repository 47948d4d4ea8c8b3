"""The choice between a request for each symbol and one for the whole market."""

FEW_SYMBOLS = 10


class Demand:
    """Counts the symbols whose recent bars were asked for, since a feed is asked about one at a time."""

    def __init__(self) -> None:
        self._symbols: set[str] = set()

    def is_broad(self, symbol: str) -> bool:
        """Count this symbol, and return whether a whole-market call now costs less than a request for each."""
        self._symbols.add(symbol)
        return len(self._symbols) > FEW_SYMBOLS
