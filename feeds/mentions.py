"""Whether a piece of news is about a symbol."""

import re
from collections.abc import Sequence

from paperdesk.market.venues import VENUES, Market

# Tickers that news also prints in capitals as words or abbreviations. So are all of one or two letters.
_WORDS = (
    "ADP AIR ALL AND ANY API APP ARE ARM ATH BIG BILL BOX BUY CAN CAR CASH CAT CEO CFO COO COST CPI CTO DAY DEI DOJ "
    "DOW EAT ECB EDIT EPS ESG EST ETF EUR FAST FBI FCC FDA FED FIVE FOR FOUR FTC FUN GAS GDP GMT GOLD GOOD HAS HOPE "
    "HOT ICE IMF IPO IRS JOB KEY LIFE LIVE LNG LOVE LOW MAN MAX NET NEW NEWS NEXT NFT NOT NOW NYC NYSE OIL ONE OPEC "
    "OPEN OUT PAY PLAY PMI POST PPI REAL RUN SAFE SAVE SEC SEE SELL TEAM TECH THE TOP TRUE TWO USA USD WELL WIN YOU"
)
_COMMON = frozenset(_WORDS.split())
_EXCHANGE = r"(?i:NYSE|NASDAQ|AMEX|ARCA|CBOE|BATS|OTC)[\w ]{0,10}: ?"
# Not \b, since Chinese sets a Latin word between its own without spaces.
_BEGINS, _ENDS = r"(?<![A-Za-z0-9])", r"(?![A-Za-z0-9])"
_NOT_A_QUANTITY = r"(?![.,]\d|\s?[元股万亿手人户吨台辆%])"


class Mention:
    def __init__(self, symbol: str, market: Market, names: Sequence[str]) -> None:
        sure = [_whole(name, *map(re.escape, {name, name.upper()})) for name in names]
        bare = None
        if VENUES[market].symbol_style == "code":
            code, _, exchange = symbol.partition(".")
            others = "|".join({"SH", "SZ", "BJ", "HK"} - {exchange})  # 000001.SH is an index, 000001.SZ a bank
            sure.append(
                rf"(?i:(?<![\d¥￥$])(?<!\d[.,])(?<!{others}){re.escape(code)}(?!\d|\.(?:{others})){_NOT_A_QUANTITY})"
            )
        else:
            base, _, quote = symbol.partition("/")
            ticker = "[-.]".join(map(re.escape, re.split(r"[-.]", base))) + r"(?![A-Za-z0-9]|\.[A-Z]\b)"
            sure += [rf"\$(?i:{ticker})", _EXCHANGE + ticker]
            if quote:
                sure.append(_whole(base, rf"{re.escape(base)}[-/]?(?:{re.escape(quote)}|USD)"))
            if len(base) > 2 and base not in _COMMON:
                sure.append(rf"\({ticker}\)")
                bare = re.compile(_BEGINS + ticker)
        self._sure, self._bare = re.compile("|".join(sure)), bare

    def is_in(self, text: str) -> bool:
        """In a text that is all capitals, any word would look like a ticker."""
        if self._sure.search(text):
            return True
        return bool(self._bare and self._bare.search(text) and not (text.isascii() and text.isupper()))


def _whole(word: str, *spellings: str) -> str:
    begins, ends = (guard if letter.isascii() else "" for guard, letter in ((_BEGINS, word[0]), (_ENDS, word[-1])))
    return f"{begins}(?:{'|'.join(spellings)}){ends}"
