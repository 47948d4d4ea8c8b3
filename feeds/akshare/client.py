"""What the parts of the A-share feed share."""

import json
import re
import time
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, TypeVar

from paperdesk.market.times import DAY, HOUR, MINUTE

Answer = TypeVar("Answer")

BEIJING = 8 * HOUR  # ahead of UTC all year
_AUCTION = 9 * HOUR + 15 * MINUTE


@cache
def library() -> Any:
    import akshare
    from akshare.utils.tqdm import get_tqdm

    get_tqdm.__defaults__ = (False,)  # its only switch for progress bars, which no caller passes on
    return akshare


def beijing_day() -> int:
    """Today's label."""
    return (int(time.time()) + BEIJING) // DAY * DAY


def prefixed(symbol: str) -> str:
    """600519.SH as Sina and Tencent write it."""
    return symbol[-2:].lower() + symbol[:6]


def json_in_script(script: str) -> Any:
    """The value that a line of JavaScript assigns or passes. It is parsed, never run."""
    opening = re.search(r"[=(]\s*(?=[\[{]|null)", script)
    return json.JSONDecoder().raw_decode(script, opening.end() if opening else 0)[0]


class DailyAnswers:
    """Keeps each answer until the next opening auction, by when the day's lists and factors are out."""

    def __init__(self) -> None:
        self._day, self._answers = 0, {}

    def get(self, key: Hashable, ask: Callable[[], Answer]) -> Answer:
        day = (int(time.time()) + BEIJING - _AUCTION) // DAY
        if day != self._day:
            self._day, self._answers = day, {}
        if key not in self._answers:
            self._answers[key] = ask()
        return self._answers[key]
