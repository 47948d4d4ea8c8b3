"""The daemon's chores between steps."""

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
_MAX_INCONSISTENCIES = 20  # reported at once


class Housekeeping:
    """Starts the polling of feeds, warns of problems with the data and the calendars, and sends the daily digest."""

    def __init__(self, context: DaemonContext) -> None:
        self._context = context
        settings = context.config.settings
        markets: set[Market] = {account.market for account in settings.accounts.values()}
        self._known_until: dict[Market, int] = {
            market: calendar_of(market, settings.holidays_of(market)).known_until for market in markets
        }
        self._reported: set[tuple[object, str]] = set()
        self._seen_inconsistencies: set[tuple[str, ...]] = set()
        self._outages = OutageReporter(context)
        self._digest_sent_at = context.ledger.last_notice_time(_DIGEST) or context.clock.now()

    def work(self, now: float) -> None:
        self._warn_of_unknown_holidays(now)
        context = self._context
        for poller in context.market_data.pollers.values():
            if context.is_live:
                poller.start(context.clock.now, context.stop)
            self._report_notes(poller)
        self._outages.report()
        self._report_inconsistencies()
        if context.is_live:
            self._send_digest(now)

    def _report_notes(self, poller: PollingThreads) -> None:
        store = poller.store.folder.name
        while poller.notes:
            note, urgent = poller.notes.pop()
            # The same shortfall is noted for each symbol, with only its time changed.
            gist = (store, urgent), _TIME.sub("", note)
            if gist not in self._reported:
                self._context.notice(None, "warning", f"{store}: {note}", alert=urgent)
                self._reported.add(gist)

    def _report_inconsistencies(self) -> None:
        """Log each finding of the data checks only once, even if the counts in its text grow as bars arrive."""
        current = self._context.market_data.inconsistencies()
        unreported = []
        for findings in sorted(current - self._seen_inconsistencies):
            for finding in findings:
                subject, _, detail = finding.partition(":")
                gist = subject, _NUMBER.sub("", detail)
                if gist not in self._reported:
                    self._reported.add(gist)
                    unreported.append(finding)
        self._seen_inconsistencies = current
        for line in describe_inconsistencies(unreported, _MAX_INCONSISTENCIES):
            self._context.notice(None, "warning", line)

    def _warn_of_unknown_holidays(self, now: float) -> None:
        expiring: list[Market] = [market for market, until in self._known_until.items() if now > until - 30 * DAY]
        for market in expiring:
            last = moment(self._known_until.pop(market) - 1)
            message = (
                f"The {market} holidays are known only up to {last:%Y-%m-%d}; after that every weekday counts as "
                f"a session. List the new ones in holidays.{market}."
            )
            self._context.notice(None, "warning", message, alert=True)

    def _send_digest(self, now: float) -> None:
        context = self._context
        at = context.config.settings.notify.digest_at
        if at is None or not context.notifier:
            return
        offset = at.hour * HOUR + at.minute * MINUTE
        if (now - offset) // DAY > (self._digest_sent_at - offset) // DAY:
            context.notice(None, "info", _DIGEST)
            context.notifier.send("paperdesk: daily digest", digest_text(status_report(context.config.state_dir)))
            self._digest_sent_at = now
