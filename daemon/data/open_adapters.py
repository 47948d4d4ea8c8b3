"""Opening feeds by name."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from paperdesk.fetching.adapter import FeedAdapter, open_feed

from ..settings import Config
from .market_data import adapter_of


def open_adapters(names: Sequence[str], params: dict[str, Any], config: Config | None) -> list[FeedAdapter]:
    """Open each named feed as the config defines it, or else as the plugin of that name with `params`."""
    return [
        adapter_of(config, name)
        if config and name in config.settings.feeds
        else FeedAdapter(name, open_feed(name, params, Path(), "The feed"))
        for name in names
    ]
