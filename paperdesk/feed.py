"""The base class of all market data feeds, and the request that a feed answers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .settings import StrictModel

if TYPE_CHECKING:
    from .files.dataset import Dataset
    from .market.venues import Market


@dataclass(frozen=True)
class Want:
    """The market data that an account asks a feed for. With neither symbols nor a universe, it asks for all symbols."""

    market: Market
    interval: int  # the length of a bar in seconds
    symbols: tuple[str, ...] = ()
    universe: str | None = None
    series: tuple[str, ...] = ()
    news: bool = False
    fields: tuple[str, ...] = ()  # the user's own columns
    optional_fields: tuple[str, ...] = ()  # further columns, which the feed need not have
    benchmark_series: str | None = None  # the index that the account is compared with, which holds up no bar

    @property
    def all_series(self) -> tuple[str, ...]:
        """The names of the agent's series and of the benchmark's."""
        return tuple(dict.fromkeys([*self.series, *filter(None, [self.benchmark_series])]))

    @property
    def all_fields(self) -> tuple[str, ...]:
        """The names of the required fields and of the optional ones."""
        return tuple(dict.fromkeys([*self.fields, *self.optional_fields]))


class Feed:
    """A source of market data for the daemon. Only `fetch` must be overridden."""

    class Params(StrictModel):
        """The feed's settings, which are the keys other than `plugin` in its table of the config file."""

    def __init__(self, params: Any = None) -> None:
        self.params: Any = params or self.Params()

    def fetch(self, want: Want, start: int, end: int) -> Dataset:
        """Return unadjusted, finished bars from `start` to `end` (seconds since 1970), with their related tables.

        The daemon reads a long history as many short spans. More may be returned, at a cost in time and memory: it uses
        no bar before its clock has passed that bar's close.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method fetch(self, want, start, end).")

    def version(self) -> object | None:
        """Return a value that changes whenever the feed's data does, or None if the feed cannot tell."""
        return None

    def is_unfinished(self) -> bool:
        """Return True if the newest bar may be only partly written. The daemon then waits as it does for a late bar."""
        return False
