"""Which folder holds an account's fetched data. Accounts share one only if they also have the same news feeds."""

import json
from pathlib import Path
from urllib.parse import quote

from paperdesk.feed import Want
from paperdesk.fileio import write_atomically
from paperdesk.files.dataset import Dataset, read_dataset
from paperdesk.files.fetched import read_index

from ..settings import AccountSettings, Config
from .missing import with_named_symbols


def store_folder(config: Config, account: AccountSettings) -> Path:
    """One set of news feeds has the plain name. It keeps it, or hands it on when it leaves the config."""
    plain = _plain(config, account)
    rivals = [_news(other) for other in config.settings.accounts.values() if _plain(config, other) == plain]
    holder = json.loads(_claim(plain).read_bytes()) if _claim(plain).exists() else None
    if holder not in rivals:
        homeless = [news for news in rivals if not _marked(plain, news).exists()]
        holder = max(homeless, key=bool, default=None)
    return plain if _news(account) == holder else _marked(plain, _news(account))


def claim_store(config: Config, account: AccountSettings) -> Path:
    if (folder := store_folder(config, account)) == _plain(config, account):
        claim = json.dumps(_news(account)).encode()
        if not _claim(folder).exists() or _claim(folder).read_bytes() != claim:
            folder.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(_claim(folder), claim)
    return folder


def read_store(folder: Path, want: Want, start: int) -> Dataset:
    """Return what a store has from `start` on. A named symbol without bars is there as one that has yet to trade."""
    spans = (read_index(folder) or {}).get("bars", {})
    priced = [symbol for symbol in want.symbols if spans.get(symbol, {}).get("last")]
    # With no symbol at all, the named ones are asked for, so that the refusal names them.
    named = priced if priced or want.universe else want.symbols
    dataset = read_dataset(folder, want.market, named, want.universe, start, want.news)
    return with_named_symbols(dataset, want)


def _news(account: AccountSettings) -> list[str]:
    return sorted(set(account.news))


def _plain(config: Config, account: AccountSettings) -> Path:
    return config.state_dir / "data" / f"{quote(account.feed[0], safe='')}-{account.market}-{account.interval}"


def _marked(plain: Path, news: list[str]) -> Path:
    return plain.with_name(f"{plain.name}+{'+'.join(quote(name, safe='') for name in news)}")


def _claim(plain: Path) -> Path:
    return plain.with_name(f"{plain.name}.json")
