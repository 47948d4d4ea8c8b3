"""The config that `init` writes."""

import json
from pathlib import Path

from paperdesk.errors import InputError
from paperdesk.files.symbols import canonical_symbol
from paperdesk.market.venues import Market

_UTILITIES = "AEE AEP AES AWK CMS CNP D DTE DUK ED EIX ES ETR EXC FE LNT NEE NI PCG PEG PNW PPL SO XEL"
_A_SHARES = "600519 600036 601318 600900 601088 600276 000333 000858 000651 002415"
_STARTERS: dict[Market, tuple[str, str, str]] = {
    "us": (
        '[feeds.yahoo]\nplugin = "yahoo"',
        '[accounts.utilities]\nagent = "pairs"\nfeed = "yahoo"\ninterval = "1d"\nbenchmark = "SPY"',
        _UTILITIES,
    ),
    "cn": (
        '[feeds.akshare]\nplugin = "akshare"',
        '[accounts.leaders]\nagent = "momentum"\nparams = { top = 3 }\nfeed = "akshare"\ninterval = "1d"',
        _A_SHARES,
    ),
    "crypto": (
        '[feeds.binance]\nplugin = "ccxt"\nexchange = "binance"\n\n[feeds.okx]\nplugin = "ccxt"\nexchange = "okx"',
        '[accounts.coins]\nagent = "sma-cross"\nfeed = ["binance", "okx"]  # in order of fallback\ninterval = "1h"',
        "BTC/USDT ETH/USDT",
    ),
}
_TEMPLATE = """\
# `paperdesk run` fetches the history that each account needs, trains its first model if it learns, and trades.
# Paths are relative to this file, and edits apply at the next start. docs/configuration.md lists every key.

state_dir = {state_dir}

{feeds}

{account}
market = "{market}"
symbols = {symbols}
# cash = 100_000
# risk = {{ drawdown_halt = 0.2 }}

# To hear when something breaks or recovers, and get a daily digest:
# [notify]
# urls = ["ntfy://your-topic"]
"""


def write_starter(path: Path, market: Market, symbols: list[str], state_dir: str) -> None:
    if path.exists():
        raise InputError(f"{path} exists already. Name another with --config, or edit it.")
    feeds, account, usual = _STARTERS[market]
    chosen = [canonical_symbol(symbol, market) for symbol in symbols or usual.split()]
    # JSON's strings and lists are TOML's too.
    quoted = {
        name: json.dumps(value, ensure_ascii=False) for name, value in (("state_dir", state_dir), ("symbols", chosen))
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)  # it may come to hold tokens
    path.write_text(_TEMPLATE.format(feeds=feeds, account=account, market=market, **quoted), "utf-8")
