"""The contract that every feed keeps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .settings import StrictModel

if TYPE_CHECKING:
    from .files.dataset import Dataset
    from .market.venues import Market


@dataclass(frozen=True)
class Want:
    """What an account needs. With neither symbols nor a universe, it takes all that the feed has."""

    market: Market
    interval: int
    symbols: tuple[str, ...] = ()
    universe: str | None = None
    series: tuple[str, ...] = ()
    news: bool = False
    fields: tuple[str, ...] = ()  # the user's own columns


class Feed:
    """A source of market data."""

    class Params(StrictModel):
        """The keys of its table in the config, beside `plugin`."""

    def __init__(self, params: Any = None) -> None:
        self.params: Any = params or self.Params()

    def fetch(self, want: Want, start: int, end: int) -> Dataset:
        """Raw, finished bars from `start` to `end`, in seconds since 1970, with the tables that go with them.

        More may be returned: the daemon uses no bar before its clock has passed that bar's close.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method fetch(self, want, start, end).")

    def version(self) -> object | None:
        """A value that stays equal while `fetch` would return the same for any span, or None if there is none."""
        return None

    def is_unfinished(self) -> bool:
        """Return whether the newest bar may be only partly written. The daemon then waits for it as for a late one."""
        return False
