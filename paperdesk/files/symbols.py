"""One spelling for each symbol, however a file or a user wrote it."""

import re

EXCHANGES = {"SH": "SH", "SS": "SH", "XSHG": "SH", "SZ": "SZ", "XSHE": "SZ", "BJ": "BJ"}
CHINESE_CODE = re.compile(rf"(?:(SH|SZ|BJ)\.?)?([0-9]{{1,6}})(?:\.({'|'.join(EXCHANGES)}))?")
CRYPTO_PAIR = re.compile(r"(\w+?)\s*[-_/]\s*([A-Z0-9]+)")


def canonical_symbol(text: str, market: str) -> str:
    """The symbol as paperdesk writes it: AAPL, 600519.SH or BTC/USDT."""
    symbol = text.strip().upper()
    if market == "cn" and (match := CHINESE_CODE.fullmatch(symbol)):
        prefix, digits, suffix = match.groups()
        code = digits.zfill(6)  # Spreadsheets drop leading zeros.
        return f"{code}.{EXCHANGES.get(suffix or prefix) or _exchange_of(code)}"
    if market == "crypto" and (match := CRYPTO_PAIR.fullmatch(symbol)):
        return "/".join(match.groups())
    return symbol


def _exchange_of(code: str) -> str:
    if code.startswith(("4", "8", "92")):
        return "BJ"
    return "SH" if code.startswith(("5", "6", "7", "9", "11")) else "SZ"
