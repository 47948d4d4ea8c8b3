"""What a desk's config file tells about the secrets that its ledger may hold."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal

from paperdesk.errors import InputError
from paperdesk.secrets import declared_secrets, find_secrets

Kind = Literal["agent", "feed"]
_LOAD_HOURS = 1 / 30


@dataclass
class ConfiguredSecrets:
    """The tables of a desk's accounts and feeds, and the folder in which their plugins' files are."""

    folder: Path = Path()
    accounts: Mapping[str, Any] = field(default_factory=dict)
    feeds: Mapping[str, Any] = field(default_factory=dict)
    _declared: dict[tuple[Kind, str], frozenset[str]] = field(default_factory=dict)

    def params_of(self, account: str) -> dict[str, Any]:
        """Return the configured parameters of an account, which may be a shadow or an archived one."""
        names = account, account.rpartition("@")[0], account.rpartition("~")[0]
        return next((self.accounts[name].params for name in names if name in self.accounts), {})

    def declared(self, kind: Kind, plugin: str) -> frozenset[str]:
        """Return the parameters that a plugin declares as secrets, or none if it does not load."""
        if (kind, plugin) not in self._declared:
            self._declared[kind, plugin] = _ask_plugin(kind, plugin, self.folder)
        return self._declared[kind, plugin]

    def all(self) -> Iterator[tuple[str, str | int | float]]:
        """Yield the secrets of all accounts and feeds, as `find_secrets` does."""
        for account in self.accounts.values():
            if account.params:
                yield from find_secrets(account.params, self.declared("agent", account.agent))
        for feed in self.feeds.values():
            if feed.model_extra:
                yield from find_secrets(feed.model_extra, self.declared("feed", feed.plugin))


# Any command may be the one that upgrades, and the ledger is opened by its folder alone.
configs_by_state_dir: dict[Path, ConfiguredSecrets] = {}


def _ask_plugin(kind: Kind, plugin: str, folder: Path) -> frozenset[str]:
    """Load a plugin in another process, so that one which crashes or hangs cannot stop the upgrade."""
    installed = entry_points(group=f"paperdesk.{kind}s", name=plugin.strip().lower())
    if any(point.module.startswith("paperdesk.") for point in installed):
        return frozenset()  # the names of the built-in plugins' secrets give them away

    from paperdesk.processes import BackgroundProcess

    try:
        return BackgroundProcess(partial(_load_declared, kind, plugin, folder), hours=_LOAD_HOURS).result()
    except InputError:
        return frozenset()


def _load_declared(kind: Kind, plugin: str, folder: Path) -> frozenset[str]:
    from paperdesk.agent import Agent
    from paperdesk.feed import Feed
    from paperdesk.loading import find_plugin

    return declared_secrets(find_plugin(kind, plugin, Agent if kind == "agent" else Feed, folder).Params)
