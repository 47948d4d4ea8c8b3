"""What the feeds last said about one want, shared by the accounts that have it."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from paperdesk.catalog import find_plugin
from paperdesk.errors import InputError, blame
from paperdesk.feed import Feed, Want
from paperdesk.market.build import build_panel
from paperdesk.market.calendar import Calendar, calendar_of
from paperdesk.market.panel import Panel
from paperdesk.market.times import DAY, interval_name
from paperdesk.strict import validated

from .settings import Config

_OVERLAP = 14 * DAY  # an adjustment shows only beside the bar before it


class Source:
    def __init__(self, feeds: Mapping[str, Feed], want: Want, calendar: Calendar) -> None:
        self.feeds, self.want, self.calendar = feeds, want, calendar
        self.panel: Panel
        self.closes = np.empty(0, np.int64)
        self._start, self._asked_at = math.inf, -math.inf
        self._version: object | None = None

    def cover(self, start: float, now: float) -> None:
        """Have the bars from `start` on, asking the feeds only if they may have something to add."""
        exhausted = not len(self.closes) or self.closes[-1] <= start
        if start < self._start or (exhausted and now > self._asked_at):
            self._fetch(start, now)

    def closing_after(self, time: float) -> int:
        """The first row that closes after `time`."""
        return int(self.closes.searchsorted(math.floor(time), "right"))

    def next_close(self, time: float, expect_more: bool) -> float:
        """When the first bar after `time` closes: by the data if it is there, or else by the calendar."""
        if (row := self.closing_after(time)) < len(self.closes):
            return self.closes.item(row)
        return self.calendar.next_close(max(time, self._asked_at), self.want.interval) if expect_more else math.inf

    def _fetch(self, start: float, now: float) -> None:
        self._asked_at = now
        failures = []
        for name, feed in self.feeds.items():
            try:
                version = feed.version()
                if version is None or (name, version) != self._version:
                    self._take(feed, int(start - _OVERLAP), int(now))
                    self._version = (name, version)
                self._start = start if version is None else -math.inf
                return
            except Exception as error:
                failures.append(f"feeds.{name}: {blame(error)}")
        raise InputError(" ".join(failures))

    def _take(self, feed: Feed, start: int, end: int) -> None:
        want = self.want
        panel = build_panel(feed.fetch(want, start, end), want.market, want.series)
        if panel.interval != want.interval and len(panel) > 1:
            raise InputError(
                f"Its bars are {interval_name(panel.interval)}, not {interval_name(want.interval)}. "
                "Set the account's interval to match."
            )
        self.panel, self.closes = panel, self.calendar.closes(panel.clock["time"], want.interval)


class Sources:
    """The config's feeds, and a source for each want."""

    def __init__(self, config: Config) -> None:
        self._holidays = config.settings.holidays
        self._feeds: dict[str, Feed] = {}
        self._sources: dict[tuple[Sequence[str], Want], Source] = {}
        for name, settings in config.settings.feeds.items():
            place = f"{config.path}: feeds.{name}"
            try:
                kind = find_plugin("feed", settings.plugin, Feed, config.folder)
            except InputError as error:
                raise InputError(f"{place}: {error}") from None
            self._feeds[name] = kind(
                validated(kind.Params, settings.model_extra or {}, place).relative_to(config.folder)
            )

    def of(self, feeds: tuple[str, ...], want: Want) -> Source:
        if (feeds, want) not in self._sources:
            calendar = calendar_of(want.market, self._holidays.get(want.market, ()))
            self._sources[feeds, want] = Source({name: self._feeds[name] for name in feeds}, want, calendar)
        return self._sources[feeds, want]
