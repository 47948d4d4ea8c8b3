"""Finding and reading the folder of an account's fetched data. Only accounts with the same news feeds share one."""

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
    """Return the folder of an account's fetched data, which is named after its feed, market and interval.

    One set of news feeds owns that name until it leaves the config. Any other set adds its feeds' names as a suffix.
    """
    base = _base_folder(config, account)
    accounts = config.settings.accounts.values()
    news_sets = [_news_feeds(other) for other in accounts if _base_folder(config, other) == base]
    owner = json.loads(_claim_path(base).read_bytes()) if _claim_path(base).exists() else None
    if owner not in news_sets:
        without_folder = [news for news in news_sets if not _suffixed_folder(base, news).exists()]
        owner = max(without_folder, key=bool, default=None)
    return base if _news_feeds(account) == owner else _suffixed_folder(base, _news_feeds(account))


def claim_store(config: Config, account: AccountSettings) -> Path:
    """Return an account's store folder, and record which news feeds own it if it has the name without a suffix."""
    folder = store_folder(config, account)
    if folder == _base_folder(config, account):
        claim = json.dumps(_news_feeds(account)).encode()
        if not _claim_path(folder).exists() or _claim_path(folder).read_bytes() != claim:
            folder.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(_claim_path(folder), claim)
    return folder


def read_store(folder: Path, want: Want, start: int) -> Dataset:
    """Return a store's data from `start` on. A named symbol without bars appears as one that has yet to trade."""
    spans = (read_index(folder) or {}).get("bars", {})
    priced = [symbol for symbol in want.symbols if spans.get(symbol, {}).get("last")]
    # With no symbol at all, the named ones are asked for, so that the refusal names them.
    named = priced if priced or want.universe else want.symbols
    dataset = read_dataset(folder, want.market, named, want.universe, start, want.news)
    return with_named_symbols(dataset, want)


def _news_feeds(account: AccountSettings) -> list[str]:
    return sorted(set(account.news))


def _base_folder(config: Config, account: AccountSettings) -> Path:
    return config.state_dir / "data" / f"{quote(account.feed[0], safe='')}-{account.market}-{account.interval}"


def _suffixed_folder(base: Path, news: list[str]) -> Path:
    return base.with_name(f"{base.name}+{'+'.join(quote(name, safe='') for name in news)}")


def _claim_path(base: Path) -> Path:
    return base.with_name(f"{base.name}.json")
