"""Normalises symbols to one spelling, however a user typed them or a file's name holds them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from ..files.limits import MAX_SYMBOL_CHARS
from ..files.suffixes import stem_of
from .venues import VENUES, Market

EXCHANGES = {
    **dict.fromkeys(("SH", "SS", "SSE", "SHSE", "XSHG"), "SH"),
    **dict.fromkeys(("SZ", "SZSE", "XSHE"), "SZ"),
    **dict.fromkeys(("BJ", "BSE", "BJSE", "XBEI", "XBSE"), "BJ"),
}
_EXCHANGE = "|".join(EXCHANGES)
CHINESE_CODE = re.compile(rf"(?:({_EXCHANGE})[.#:_ -]?)?([0-9]{{1,6}})(?:\.0|[.:_ -]?({_EXCHANGE}))?")
CRYPTO_PAIR = re.compile(r"(\w+?)\s*[-_/]\s*([A-Z0-9]+)")
_CODE_AMONG_WORDS = re.compile(rf"(?i)(?<![a-z\d])(?:(?:{_EXCHANGE})[.#]?)?\d{{6}}(?:\.?(?:{_EXCHANGE}))?(?![a-z\d])")
_MONTH = re.compile(r"20\d\d(?:0[1-9]|1[0-2])")
SHARE_CLASS = re.compile(r"[A-Z]{2,}[prw][A-Z]?")  # US tapes mark preferred shares, rights and when-issued ones so
# What downloads put around the symbol in a file's name. In capitals these would be symbols themselves.
_NOT_A_SYMBOL = re.compile(
    r"[Yy]ahoo|yfinance|[Ss]tooq|[Nn]asdaq|[Bb]inance|[Ii]nvesting|[Hh]istor(?:y|ical)(?:Quotes|Data)?|[Dd]a(?:ta|ily)|"
    r"[Pp]rices?|[Cc]opy|(?i:ohlcv?|klines?|candles?)|-|\d+(?:[mhd]|min)|[MH]\d+|(?:19|20)\d\d(?:-?\d\d){0,2}|\(\d+\)|"
)
# After the symbol, an interval may be in capitals or in minutes too.
_INTERVAL_AT_END = re.compile(r"(?:, \d*[DWM]?(?:_[0-9a-f]{5})?|_(?:\d+[HDW]|[DW]1|1440))(?: \(\d+\))?$")
_MINUTES_AT_END = re.compile(r"[-_](?:1|5|15|30|60|240|720)$")
LISTING_DATE = re.compile(r"~(\d{8})")  # in the name of a security that took over a ticker
_EXCHANGE_BEFORE_TICKER = re.compile(r"^(?:NASDAQ|NYSE|AMEX|BATS|ARCA)[-_](?:DLY_)?(?=[A-Z])")
_USUAL_QUOTES = "USDT|USDC|FDUSD|BUSD|DAI|USD|EUR|BTC|ETH"
_OTHER_QUOTES = "XBT|GBP|JPY|CAD|AUD|CHF|KRW|BRL|TRY|BNB|INR|PLN|ZAR|MXN|IDR|UAH|NGN|SGD|NZD|CZK"
_QUOTES = f"{_USUAL_QUOTES}|{_OTHER_QUOTES}"
# Pairs without a separator whose quote currency would be missed, and Kraken's, such as XBTUSD and XETHZEUR.
_JOINED_PAIRS = (
    re.compile(r"X(XBT|ETH|LTC|XRP|XLM|XMR|ZEC|ETC|XDG)[XZ](XBT|ETH|USD|EUR|GBP|JPY|CAD)"),
    re.compile(rf"(XBT)({_QUOTES})"),
    re.compile(rf"([A-Z0-9]{{3,}})({_OTHER_QUOTES})"),
)
# An interval may follow without a separator. In ohlcv_BTC_USDT, the pair is the one that no other quote follows.
_PAIR_AMONG_WORDS = re.compile(
    rf"(?i)(?<![a-z\d])(\d*[a-z][a-z\d]*?)([-_ ]?)({_QUOTES})(?=(?:\d{{1,4}}(?:[mhd]|min)?)?(?![a-z\d]))"
    rf"(?![-_ ](?!\3)(?:{_QUOTES})(?![a-z\d]))"
)
_CRYPTO_EXCHANGES = re.compile(
    r"(?i)(?<![a-z\d])(?:binance(?:us)?|bitfinex|bitget|bitstamp|bybit|coinbase(?:pro)?|gateio|gemini|htx|huobi|kraken|"
    r"kucoin|mexc|okx|poloniex|upbit)[-_: ]"
)
_DERIVATIVE = re.compile(r"(?i)(?<![a-z\d])(?:perp(?:etual)?|swap|futures?)(?![a-z\d])|\.P\b")
_EXPIRY = re.compile(r"[-_](?:[23]\d[01]\d[0-3]\d|\d\d?[A-Z]{3}\d\d)(?![a-z\d])")


def canonical_symbol(text: str, market: Market) -> str:
    """Return a symbol in paperdesk's own spelling for the market, such as AAPL, 600519.SH or BTC/USDT."""
    symbol = (text if text.isascii() else unicodedata.normalize("NFKC", text)).strip().upper()
    if len(symbol) > MAX_SYMBOL_CHARS:
        return symbol
    style = VENUES[market].symbol_style
    if style == "code" and (match := CHINESE_CODE.fullmatch(symbol)):
        prefix, digits, suffix = match.groups()
        code = digits.zfill(6)  # Spreadsheets drop leading zeros.
        return f"{code}.{EXCHANGES.get(suffix or prefix) or _exchange_of(code)}"
    for pattern in (CRYPTO_PAIR, *_JOINED_PAIRS) if style == "pair" else ():
        if match := pattern.fullmatch(symbol):
            base, quote = match.groups()
            return f"{quote}/{base}" if base == "KRW" else f"{base}/{quote}"  # Upbit writes the quote first
    return symbol


def ticker_of(symbol: str) -> str:
    """Return a symbol without the listing date that marks a reused ticker: RE for RE~20240312."""
    return LISTING_DATE.sub("", symbol)


def symbols_in_names(paths: Sequence[Path], market: Market) -> list[str]:
    """Return the symbol that each price file's name holds.

    Names that differ only in their numbers are parts of one history. Others that hold the same symbol, such as KO_raw
    and KO_adjusted, may be on different scales, so each keeps its whole name as its symbol.
    """
    stems = [unicodedata.normalize("NFKC", stem_of(path).encode(errors="replace").decode()) for path in paths]
    symbols = [canonical_symbol(_symbol_in(stem, market), market) for stem in stems]
    patterns = [re.sub(r"[\W\d_]", "", stem.lower()) for stem in stems]
    names = set(stems)
    for path, stem in zip(paths, stems, strict=True):
        if SHARE_CLASS.fullmatch(stem) and stem.upper() in names:  # ABpC and ABPC would be read as one symbol
            raise InputError(f"{path} and the file of {stem.upper()} are different securities. Rename one of them.")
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


def _code_in(stem: str) -> str | None:
    """Return the A-share code in a file's name, with the exchange if the name gives it, or None without a code."""
    if not (codes := _CODE_AMONG_WORDS.findall(stem)):
        return None
    code = next((code for code in codes if not _MONTH.fullmatch(code)), codes[0])
    exchanges = [word for word in re.findall(r"[A-Z\d]+", stem.upper()) if word in EXCHANGES]
    return f"{code}.{exchanges[0]}" if code.isdigit() and len(exchanges) == 1 else code


def _symbol_in(stem: str, market: Market) -> str:
    style = VENUES[market].symbol_style
    if style == "code" and (code := _code_in(stem)):
        return code
    if style == "pair" and (pair := _pair_in(stem)):
        return pair
    stem = _INTERVAL_AT_END.sub("", _EXCHANGE_BEFORE_TICKER.sub("", stem)) or stem
    if style == "pair":  # the minutes would become the quote currency
        stem = _MINUTES_AT_END.sub("", stem)
    words = re.split(r",? |_|-(?=\d+(?:[mhd]|min)\b|\d{4}\b)", re.sub(r"(?:[._]us(?:_[dwm])?|\.US)$", "", stem))
    words = [word for word in words if not _NOT_A_SYMBOL.fullmatch(word)]
    uncased = [word for word in words if word == word.upper()]
    return "_".join(uncased if any(map(str.isupper, uncased)) else words) or stem


def _pair_in(stem: str) -> str | None:
    """Return the crypto pair in a file's name, or None. A future gets its expiry or -PERP, to be refused later."""
    stem = _CRYPTO_EXCHANGES.sub("", stem)
    # In daily_ETH_BTC, the first word and ETH would make a pair too.
    starts = (word.start() for word in re.finditer(r"[A-Za-z\d]+", stem) if not _NOT_A_SYMBOL.fullmatch(word[0]))
    match = next(filter(None, (_PAIR_AMONG_WORDS.match(stem, start) for start in starts)), None)
    if not match:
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
