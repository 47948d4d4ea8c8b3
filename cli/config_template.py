"""The config that `init` writes."""

import json
from pathlib import Path

from paperdesk.errors import InputError
from paperdesk.market.symbols import canonical_symbol
from paperdesk.market.venues import Market, currency_of

_UTILITIES = "AEE AEP AWK CMS CNP D DTE DUK ED EIX ES ETR EXC FE LNT NEE NI PCG PEG PNW PPL SO XEL"
_A_SHARE_FEEDS = """\
[feeds.baostock]
plugin = "baostock"
settle = 10_800  # seconds after the close: it publishes the day's bars at about 17:30 in Beijing
patience = 21_600  # after which the next feed is asked

[feeds.akshare]
plugin = "akshare\""""
_A_SHARE_SOURCE = 'feed = ["baostock", "akshare"]  # in order of fallback\ninterval = "1d"'
# The accounts that trade an index unless symbols are named.
_INDEX_ACCOUNTS: dict[Market, str] = {
    "cn": f"""\
# Mines formulas on six years of each day's members, delisted ones too, and holds the best tenth for a month.
# `status` shows their forward rank IC, and the return beside that of all members in equal parts.
# The first start fetches that history, which takes an hour or more.
[accounts.csi500]
agent = "factors"
params = {{ buffer = 0.5 }}  # a holding stays while it ranks within the best 15%, which saves costs
retrain = {{ every_days = 180 }}  # a new model takes over only if it tests better
universe = "CSI500"
{_A_SHARE_SOURCE}"""
}
_STARTERS: dict[Market, tuple[str, str, str]] = {
    "us": (
        '[feeds.yahoo]\nplugin = "yahoo"',
        '[accounts.utilities]\nagent = "pairs"\nfeed = "yahoo"\ninterval = "1d"\nbenchmark = "SPY"',
        _UTILITIES,
    ),
    "cn": (
        _A_SHARE_FEEDS,
        f'[accounts.leaders]\nagent = "momentum"\nparams = {{ top = 3 }}\n{_A_SHARE_SOURCE}',
        "",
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
# cash = {cash}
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
    account = f"{account}\nsymbols = {_quoted(chosen)}" if chosen else _INDEX_ACCOUNTS[market]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)  # it may come to hold tokens
    cash = f"{currency_of(market, []).default_cash:_.0f}"
    text = _TEMPLATE.format(feeds=feeds, account=account, market=market, cash=cash, state_dir=_quoted(state_dir))
    path.write_text(text, "utf-8")


def _quoted(value: str | list[str]) -> str:
    """Return the value as TOML, whose strings and lists are JSON's too."""
    return json.dumps(value, ensure_ascii=False)
