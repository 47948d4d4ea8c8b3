"""The interface through which the daemon reads spans of a want's bars."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from paperdesk.errors import InputError
from paperdesk.files.dataset import Dataset


class FeedUnavailable(InputError):
    """Raised when a feed fails in a way that may pass, so that accounts which have bars need not be troubled yet."""


class Span(NamedTuple):
    """The bars that a reader found in a span of time."""

    dataset: Dataset
    next_label: float  # no later bar lies before this; inf if there is none
    fineness: int = 1  # how many of the feed's own bars were merged into each


class BarReader(Protocol):
    """The interface through which a want's bars are read. No method waits for a network, except in a rehearsal."""

    name: str  # of its feed or store, for messages
    patience: float  # after this many seconds, a missing bar is late

    def fetch(self, start: int, end: int, now: float) -> Span:
        """Return the bars labelled from `start` to `end`. There may be earlier ones, but no later ones."""
        ...

    def require(self, start: int) -> None:
        """See that the bars from `start` on can be read, or raise Pending while they are being fetched."""

    def version(self, now: float) -> object | None:
        """Return a value that changes whenever `fetch` would give other bars, or None if that cannot be told."""
        return None

    def trouble(self) -> str | None:
        """Return a description of what keeps new bars from coming, or None if nothing is known to."""
        return None

    def absences(self) -> Mapping[str, str] | None:
        """Return the cause for each symbol that the feeds fail to give, or None if they have yet to be asked."""
        return {}
