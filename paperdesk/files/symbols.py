"""One spelling for each symbol, however a file or a user wrote it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..market.venues import VENUES, Market
from .limits import LONGEST_SYMBOL
from .suffixes import stem_of

EXCHANGES = {
    **dict.fromkeys(("SH", "SS", "SSE", "SHSE", "XSHG"), "SH"),
    **dict.fromkeys(("SZ", "SZSE", "XSHE"), "SZ"),
    **dict.fromkeys(("BJ", "BSE", "BJSE", "XBEI", "XBSE"), "BJ"),
}
_EXCHANGE = "|".join(EXCHANGES)
CHINESE_CODE = re.compile(rf"(?:({_EXCHANGE})[.#:_ -]?)?([0-9]{{1,6}})(?:\.0|[.:_ -]?({_EXCHANGE}))?")
CRYPTO_PAIR = re.compile(r"(\w+?)\s*[-_/]\s*([A-Z0-9]+)")
_CODE_AMONG_WORDS = re.compile(rf"(?i)(?<![a-z\d])(?:(?:{_EXCHANGE})[.#]?)?\d{{6}}(?:\.(?:{_EXCHANGE}))?(?![a-z\d])")
# What downloads put around the symbol in a file's name. In capitals these would be symbols themselves.
_NOT_A_SYMBOL = re.compile(
    r"[Yy]ahoo|yfinance|[Ss]tooq|[Nn]asdaq|[Bb]inance|[Ii]nvesting|[Hh]istor(?:y|ical)(?:Quotes|Data)?|[Dd]a(?:ta|ily)|"
    r"[Pp]rices?|\d+(?:[mhd]|min)|[MH]\d+|(?:19|20)\d\d(?:-?\d\d){0,2}|\(\d+\)|"
)
LISTING_DATE = re.compile(r"~(\d{8})")  # in the name of a security that took over a ticker
_EXCHANGE_BEFORE_TICKER = re.compile(r"^(?:NASDAQ|NYSE|AMEX|BATS|ARCA)_(?=[A-Z])")
_USUAL_QUOTES = "USDT|USDC|FDUSD|BUSD|DAI|USD|EUR|BTC|ETH"
_OTHER_QUOTES = "XBT|GBP|JPY|CAD|AUD|CHF|KRW|BRL|TRY|BNB"
_QUOTES = f"{_USUAL_QUOTES}|{_OTHER_QUOTES}"
# Pairs without a separator whose quote currency would be missed, and Kraken's, such as XBTUSD and XETHZEUR.
_JOINED_PAIRS = (
    re.compile(r"X(XBT|ETH|LTC|XRP|XLM|XMR|ZEC|ETC|XDG)[XZ](XBT|ETH|USD|EUR|GBP|JPY|CAD)"),
    re.compile(rf"(XBT)({_QUOTES})"),
    re.compile(rf"([A-Z0-9]{{3,}})({_OTHER_QUOTES})"),
)
_PAIR_AMONG_WORDS = re.compile(rf"(?i)(?<![a-z\d])(\d*[a-z][a-z\d]*?)([-_ ]?)({_QUOTES})(?![a-z\d])")
_CRYPTO_EXCHANGES = re.compile(
    r"(?i)(?<![a-z\d])(?:binance(?:us)?|bitfinex|bitget|bitstamp|bybit|coinbase(?:pro)?|gateio|gemini|htx|huobi|kraken|"
    r"kucoin|mexc|okx|poloniex|upbit)[-_: ]"
)
_DERIVATIVE = re.compile(r"(?i)(?<![a-z\d])(?:perp(?:etual)?|swap|futures?)(?![a-z\d])|\.P\b")
_EXPIRY = re.compile(r"[-_](?:[23]\d[01]\d[0-3]\d|\d\d?[A-Z]{3}\d\d)(?![a-z\d])")


def canonical_symbol(text: str, market: Market) -> str:
    """The symbol as paperdesk writes it: AAPL, 600519.SH or BTC/USDT."""
    symbol = (text if text.isascii() else unicodedata.normalize("NFKC", text)).strip().upper()
    if len(symbol) > LONGEST_SYMBOL:
        return symbol
    style = VENUES[market].symbol_style
    if style == "code" and (match := CHINESE_CODE.fullmatch(symbol)):
        prefix, digits, suffix = match.groups()
        code = digits.zfill(6)  # Spreadsheets drop leading zeros.
        return f"{code}.{EXCHANGES.get(suffix or prefix) or _exchange_of(code)}"
    for pattern in (CRYPTO_PAIR, *_JOINED_PAIRS) if style == "pair" else ():
        if match := pattern.fullmatch(symbol):
            return "/".join(match.groups())
    return symbol


def ticker_of(symbol: str) -> str:
    """Return the ticker under which the data has a security's bars: RE for RE~20240312."""
    return LISTING_DATE.sub("", symbol)


def symbols_in_names(paths: Sequence[Path], market: Market) -> list[str]:
    """The symbol that each file's name holds.

    Names that differ only in their numbers are parts of one history. Others that hold the same symbol, such as
    KO_raw and KO_adjusted, may be on different scales, so each stands for itself.
    """
    stems = [unicodedata.normalize("NFKC", stem_of(path).encode(errors="replace").decode()) for path in paths]
    symbols = [canonical_symbol(_symbol_in(stem, market), market) for stem in stems]
    patterns = [re.sub(r"[\W\d_]", "", stem.lower()) for stem in stems]
    sources, members = defaultdict(list), defaultdict(set)
    for pattern, symbol in zip(patterns, symbols, strict=True):
        sources[symbol].append(pattern)
        members[pattern].add(symbol)

    def is_one_history(symbol: str) -> bool:
        first, *others = sources[symbol]
        # Beside STOCK_0001, STOCK_2020 is another stock and not a year.
        numbered = len(members[first]) > 1 and not re.search(r"\d", symbol)
        return not others or (set(others) == {first} and not numbered)

    shared = {symbol for symbol in sources if not is_one_history(symbol)}
    return [stem if symbol in shared else symbol for stem, symbol in zip(stems, symbols, strict=True)]


def _symbol_in(stem: str, market: Market) -> str:
    style = VENUES[market].symbol_style
    if style == "code" and (code := _CODE_AMONG_WORDS.search(stem)):
        return code[0]
    if style == "pair" and (pair := _pair_in(stem)):
        return pair
    stem = _EXCHANGE_BEFORE_TICKER.sub("", stem)
    words = re.split(r",? |_|-(?=\d+(?:[mhd]|min)\b|\d{4}\b)", re.sub(r"[._]us(?:_[dwm])?$", "", stem))
    words = [word for word in words if not _NOT_A_SYMBOL.fullmatch(word)]
    uncased = [word for word in words if word == word.upper()]
    return "_".join(uncased if any(map(str.isupper, uncased)) else words) or stem


def _pair_in(stem: str) -> str | None:
    """Return the pair in a file's name, whatever stands around it. A derivative keeps a mark, so that it is refused."""
    stem = _CRYPTO_EXCHANGES.sub("", stem)
    # In daily_ETH_BTC, the first word and ETH would make a pair too.
    starts = (word.start() for word in re.finditer(r"[A-Za-z\d]+", stem) if not _NOT_A_SYMBOL.fullmatch(word[0]))
    if not (match := next(filter(None, (_PAIR_AMONG_WORDS.match(stem, start) for start in starts)), None)):
        return None
    base, separator, quote = match.groups()
    pair = f"{base}/{quote}" if separator else base + quote
    if expiry := _EXPIRY.match(stem, match.end()):
        return pair + expiry[0]
    return f"{pair}-PERP" if _DERIVATIVE.search(stem) else pair


def _exchange_of(code: str) -> str:
    if code.startswith(("4", "8", "92")):
        return "BJ"
    return "SH" if code.startswith(("5", "6", "7", "9", "11")) else "SZ"
