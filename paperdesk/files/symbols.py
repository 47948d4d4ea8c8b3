"""One spelling for each symbol, however a file or a user wrote it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..market.venues import VENUES, Market
from .limits import LONGEST_SYMBOL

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


def canonical_symbol(text: str, market: Market) -> str:
    """The symbol as paperdesk writes it: AAPL, 600519.SH or BTC/USDT."""
    symbol = text.strip().upper()
    if len(symbol) > LONGEST_SYMBOL:
        return symbol
    style = VENUES[market].symbol_style
    if style == "code" and (match := CHINESE_CODE.fullmatch(symbol)):
        prefix, digits, suffix = match.groups()
        code = digits.zfill(6)  # Spreadsheets drop leading zeros.
        return f"{code}.{EXCHANGES.get(suffix or prefix) or _exchange_of(code)}"
    if style == "pair" and (match := CRYPTO_PAIR.fullmatch(symbol)):
        return "/".join(match.groups())
    return symbol


def symbols_in_names(paths: Sequence[Path], market: Market) -> list[str]:
    """The symbol that each file's name holds.

    Names that differ only in their numbers are parts of one history. Others that hold the same symbol, such as
    KO_raw and KO_adjusted, may be on different scales, so each stands for itself.
    """
    stems = [path.stem.encode(errors="replace").decode() for path in paths]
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
    words = re.split(r"[_ ]|-(?=\d+(?:[mhd]|min)\b|\d{4}\b)", re.sub(r"[._]us(?:_[dwm])?$", "", stem))
    words = [word for word in words if not _NOT_A_SYMBOL.fullmatch(word)]
    uncased = [word for word in words if word == word.upper()]
    is_pair = style == "pair" and len(words) == 2 and words[1].upper() in ("USDT", "USDC", "USD", "BTC", "ETH")
    return "_".join(uncased if any(map(str.isupper, uncased)) and not is_pair else words) or stem


def _exchange_of(code: str) -> str:
    if code.startswith(("4", "8", "92")):
        return "BJ"
    return "SH" if code.startswith(("5", "6", "7", "9", "11")) else "SZ"
