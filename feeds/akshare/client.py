"""What the parts of the A-share feed share."""

import json
import re
from functools import cache
from typing import Any


@cache
def library() -> Any:
    import akshare
    from akshare.utils.tqdm import get_tqdm

    get_tqdm.__defaults__ = (False,)  # its only switch for progress bars, which no caller passes on
    return akshare


def prefixed(symbol: str) -> str:
    """600519.SH as Sina and Tencent write it."""
    return symbol[-2:].lower() + symbol[:6]


def json_in_script(script: str) -> Any:
    """The value that a line of JavaScript assigns or passes. It is parsed, never run."""
    opening = re.search(r"[=(]\s*(?=[\[{]|null)", script)
    return json.JSONDecoder().raw_decode(script, opening.end() if opening else 0)[0]
