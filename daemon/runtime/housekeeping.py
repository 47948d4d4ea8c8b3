"""What the desk does between steps: gathering data, warnings, and the daily digest."""

import re

from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, HOUR, MINUTE, moment
from paperdesk.market.venues import Market
from paperdesk.reporting.text import describe_inconsistencies

from ..context import DaemonContext
from ..data.polling import PollingThreads
from ..queries.status import digest_text, status_report
from .outages import OutageReporter

_DIGEST = "sent the daily digest"
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T\d:]*")
_NUMBER = re.compile(r"\d[\d,.]*")
_MAX_INCONSISTENCIES = 20  # told at once


class Housekeeping:
    def __init__(self, context: DaemonContext) -> None:
        self._context, settings = context, context.config.settings
        markets: set[Market] = {account.market for account in settings.accounts.values()}
        self._known_until: dict[Market, int] = {
            market: calendar_of(market, settings.holidays_of(market)).known_until for market in markets
        }
        self._told: set[tuple[object, str]] = set()
        self._seen_inconsistencies: set[tuple[str, ...]] = set()
        self._outages = OutageReporter(context)
        sent = context.ledger.execute("SELECT max(at) FROM notice WHERE message = ?", _DIGEST)[0][0]
        self._digest_sent_at: float = sent or context.clock.now()

    def work(self, now: float) -> None:
        self._warn_of_unknown_holidays(now)
        context = self._context
        for poller in context.sources.pollers.values():
            if context.is_live:
                poller.start(context.clock.now, context.stop)
            self._tell_notes(poller)
        self._outages.tell()
        self._tell_inconsistencies()
        if context.is_live:
            self._send_digest(now)

    def _tell_notes(self, poller: PollingThreads) -> None:
        store = poller.store.folder.name
        while poller.notes:
            note, urgent = poller.notes.pop()
            # The same shortfall is noted for each symbol, with only its time changed.
            if (gist := ((store, urgent), _TIME.sub("", note))) not in self._told:
                self._context.notice(None, "warning", f"{store}: {note}", alert=urgent)
                self._told.add(gist)

    def _tell_inconsistencies(self) -> None:
        """Log each finding of the data checks once, though its counts grow with the bars."""
        current, untold = self._context.sources.inconsistencies(), []
        for findings in sorted(current - self._seen_inconsistencies):
            for finding in findings:
                subject, _, detail = finding.partition(":")
                if (gist := (subject, _NUMBER.sub("", detail))) not in self._told:
                    self._told.add(gist)
                    untold.append(finding)
        self._seen_inconsistencies = current
        for line in describe_inconsistencies(untold, _MAX_INCONSISTENCIES):
            self._context.notice(None, "warning", line)

    def _warn_of_unknown_holidays(self, now: float) -> None:
        expiring: list[Market] = [market for market, until in self._known_until.items() if now > until - 30 * DAY]
        for market in expiring:
            last = moment(self._known_until.pop(market) - 1)
            self._context.notice(
                None,
                "warning",
                f"The {market} holidays are known only up to {last:%Y-%m-%d}; after that every weekday counts as "
                f"a session. List the new ones in holidays.{market}.",
                alert=True,
            )

    def _send_digest(self, now: float) -> None:
        context, at = self._context, self._context.config.settings.notify.digest_at
        if at is None or not context.notifier:
            return
        offset = at.hour * HOUR + at.minute * MINUTE
        if (now - offset) // DAY > (self._digest_sent_at - offset) // DAY:
            context.notice(None, "info", _DIGEST)
            context.notifier.send("paperdesk: daily digest", digest_text(status_report(context.config.state_dir)))
            self._digest_sent_at = now
