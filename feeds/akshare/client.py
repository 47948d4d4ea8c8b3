"""Calls of the akshare library, and helpers for the formats of the sites that it reads."""

import json
import re
from typing import Any

from paperdesk.market.symbols import canonical_symbol

from ..patching import patched


def call_akshare(function: str, *args: Any, **options: Any) -> Any:
    """Call the akshare function of this name without its progress bar."""
    import akshare
    from akshare.utils.tqdm import get_tqdm

    # This default is akshare's only switch for progress bars, and none of its functions passes the argument on.
    with patched(get_tqdm, "__defaults__", lambda _: (False,)):
        return getattr(akshare, function)(*args, **options)


def prefixed(symbol: str) -> str:
    """Return a symbol as Sina and Tencent write it, such as sh600519 for 600519.SH."""
    return symbol[-2:].lower() + symbol[:6]


def symbols_of(codes: Any) -> frozenset[str]:
    return frozenset(canonical_symbol(code, "cn") for code in codes)


def json_in_script(script: str) -> Any:
    """Return the JSON value that a line of JavaScript assigns or passes. The script is parsed, never run."""
    opening = re.search(r"[=(]\s*(?=[\[{]|null)", script)
    return json.JSONDecoder().raw_decode(script, opening.end() if opening else 0)[0]
