"""The starter files: the config that `init` writes, and the agent that `new agent` writes."""

import json
import re
from keyword import iskeyword
from pathlib import Path

from paperdesk.errors import InputError
from paperdesk.input_limits import locate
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
_CRYPTO_SOURCE = 'feed = ["binance", "okx"]  # in order of fallback\ninterval = "1h"'
# In these markets the account trades an index's members, unless the user names symbols.
_INDEX_ACCOUNTS: dict[Market, str] = {
    "cn": f"""\
# Mines formulas on six years of each day's members, delisted ones too, and rebalances daily against the index.
# `status` shows their forward rank IC, and the return beside that of the index.
# The first start fetches that history, which takes an hour or more.
[accounts.csi500]
agent = "factors"
params = {{ max_turnover = 30 }}  # purchases and sales in a year, as a multiple of equity
retrain = {{ every_days = 180 }}  # a new model takes over unless it is broken or clearly worse
universe = "CSI500"
benchmark = "CSI500"  # a price index, so dividends count as excess
{_A_SHARE_SOURCE}"""
}
_FEEDS = {
    "us": '[feeds.yahoo]\nplugin = "yahoo"',
    "cn": _A_SHARE_FEEDS,
    "crypto": "\n\n".join(f'[feeds.{name}]\nplugin = "ccxt"\nexchange = "{name}"' for name in ("binance", "okx")),
}
_ACCOUNTS = {
    "us": '[accounts.utilities]\nagent = "pairs"\nfeed = "yahoo"\ninterval = "1d"\nbenchmark = "SPY"',
    "cn": f'[accounts.leaders]\nagent = "momentum"\nparams = {{ top = 3 }}\n{_A_SHARE_SOURCE}',
    "crypto": f'[accounts.coins]\nagent = "sma-cross"\n{_CRYPTO_SOURCE}',
}
_DEFAULT_SYMBOLS = {"us": _UTILITIES, "crypto": "BTC/USDT ETH/USDT"}
_CONFIG = """\
# `paperdesk run` fetches the history that each account needs, trains its first model if it learns, and trades.
# Paths are relative to this file, and edits apply at the next start. docs/configuration.md lists every key.

state_dir = {state_dir}

{feeds}

{account}
market = "{market}"
# cash = {cash}
# risk = {{ drawdown_halt = 0.2 }}

# The daemon backs itself up every day, into the state folder. Another disk is safer:
# [backup]
# folder = "/mnt/backups"

# To hear when something breaks or recovers, and get a daily digest:
# [notify]
# urls = ["ntfy://your-topic"]
"""


def write_config(path: Path, market: Market, symbols: list[str], state_dir: str) -> None:
    if path.exists():
        raise InputError(f"{path} exists already. Name another with --config, or edit it.")
    locate(Path(state_dir), locate(path, Path(), "--config").parent, "--state-dir")
    chosen = [canonical_symbol(symbol, market) for symbol in symbols or _DEFAULT_SYMBOLS.get(market, "").split()]
    account = f"{_ACCOUNTS[market]}\nsymbols = {_as_toml(chosen)}" if chosen else _INDEX_ACCOUNTS[market]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)  # it may come to hold tokens
    cash = f"{currency_of(market, []).default_cash:_.0f}"
    feeds = _FEEDS[market]
    text = _CONFIG.format(feeds=feeds, account=account, market=market, cash=cash, state_dir=_as_toml(state_dir))
    path.write_text(text, "utf-8")


def _as_toml(value: str | list[str]) -> str:
    """Return the value as TOML, whose strings and lists are JSON's too."""
    return json.dumps(value, ensure_ascii=False)


_AGENT = '''\
from paperdesk import AccountView, Agent, Decision, MarketView, Wait, Weights
from pydantic import PositiveInt


class NAME(Agent):
    """Hold the symbols that have risen most."""

    class Params(Agent.Params):  # change them with --set, or in an account's `params`
        window: PositiveInt = 20
        top: PositiveInt = 3
        every: PositiveInt = 5  # bars between rebalances

    @property
    def history(self) -> int:
        return self.params.window + 1  # all the bars that it sees, the newest included

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        # Called at each close. What it must remember until the next one goes in self.state.
        if account.age % self.params.every:
            return Wait("it is not yet time to rebalance")
        close = market.last_close  # bars by symbols, oldest first
        gain = close[-1] / close[0] - 1
        best = market.largest(gain, self.params.top)
        return Weights.equal(best, "hold the strongest", because={"gain": gain})
'''


def write_agent(name: str, folder: Path) -> str:
    """Write a small working agent into a new file, and return the `file.py:Class` by which commands load it."""
    words = re.split("[-_]", name.removesuffix(".py"))
    class_name = "".join(word[:1].upper() + word[1:] for word in words)
    if not re.fullmatch(r"[^\W\d_]\w{0,63}", class_name) or not class_name.isidentifier():
        raise InputError(f"{name!r} cannot name a class. Begin with a letter, and go on with letters, digits, - or _.")
    if iskeyword(class_name) or class_name in re.findall(r"\w+", _AGENT.partition("class")[0]):
        class_name = f"My{class_name}"
    path = folder / f"{'_'.join(words).lower()}.py"
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(_AGENT.replace("NAME", class_name))
    except FileExistsError:
        raise InputError(f"{path} exists already. Choose another name, or move it away.") from None
    return f"{path}:{class_name}"
