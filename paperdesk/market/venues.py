"""The three markets, and the currency that an account's symbols share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..errors import InputError, listing

Market = Literal["us", "cn", "crypto"]


@dataclass(frozen=True)
class Venue:
    zone: str
    days_a_year: int
    allows_shorts: bool = False


VENUES: dict[Market, Venue] = {
    "us": Venue("America/New_York", 252, allows_shorts=True),
    "cn": Venue("Asia/Shanghai", 252),
    "crypto": Venue("UTC", 365),
}


@dataclass(frozen=True)
class Currency:
    name: str
    decimals: int
    default_cash: float
    min_notional: float = 0.0


_DOLLAR_COINS = ("USDT", "USDC", "FDUSD", "BUSD", "DAI", "USD", "EUR")
_CRYPTO_QUOTES = {
    **{name: Currency(name, 8, 100_000, 5) for name in _DOLLAR_COINS},
    "BTC": Currency("BTC", 8, 10, 0.0001),
    "ETH": Currency("ETH", 8, 100, 0.001),
}
_STOCK_CURRENCIES = {"us": Currency("USD", 2, 100_000), "cn": Currency("CNY", 2, 1_000_000)}


def currency_of(market: Market, symbols: Sequence[str]) -> Currency:
    """The symbols' common quote currency."""
    if market != "crypto":
        return _STOCK_CURRENCIES[market]
    by_quote: dict[str, list[str]] = {}
    for symbol in symbols:
        by_quote.setdefault(_quote(symbol), []).append(symbol)
    if len(by_quote) > 1:
        mix = "; ".join(f"{quote}: {listing(names, 4)}" for quote, names in by_quote.items())
        raise InputError(
            f"One account holds one currency, but the symbols are quoted in several ({mix}). "
            "Choose symbols with the same quote."
        )
    (quote,) = by_quote or ["USDT"]
    return _CRYPTO_QUOTES.get(quote, Currency(quote, 8, 100_000))


def _quote(symbol: str) -> str:
    if "/" in symbol:
        return symbol.rpartition("/")[2]
    return next((quote for quote in _CRYPTO_QUOTES if symbol.endswith(quote) and symbol != quote), "USD")


def require_shorts(market: Market, agent: str) -> None:
    if not VENUES[market].allows_shorts:
        raise InputError(f"{agent} sells short, which the {market} market does not allow. Use the us market.")
