"""Which folder holds an account's fetched data. Accounts share one only if they also have the same news feeds."""

import json
from pathlib import Path
from urllib.parse import quote

from paperdesk.atomic import write_atomically

from ..settings import AccountSettings, Config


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


def _news(account: AccountSettings) -> list[str]:
    return sorted(set(account.news))


def _plain(config: Config, account: AccountSettings) -> Path:
    return config.state_dir / "data" / f"{quote(account.feed[0], safe='')}-{account.market}-{account.interval}"


def _marked(plain: Path, news: list[str]) -> Path:
    return plain.with_name(f"{plain.name}+{'+'.join(quote(name, safe='') for name in news)}")


def _claim(plain: Path) -> Path:
    return plain.with_name(f"{plain.name}.json")
