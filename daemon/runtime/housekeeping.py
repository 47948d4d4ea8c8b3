"""The daemon's chores between steps: polling feeds, reporting data problems, backups, and the daily digest."""

import re
from collections import defaultdict
from contextlib import suppress

from paperdesk.errors import join_names
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, HOUR, MINUTE, utc_datetime
from paperdesk.market.venues import Market
from paperdesk.redaction import redact_with_urls
from paperdesk.reporting.text import describe_inconsistencies

from ...storage.accounts import running_ids
from ...storage.outages import WaitingSymbols, read_outages, write_outages
from ..context import DaemonContext
from ..data.panel_cache import Absences
from ..data.polling import PollingThreads
from ..queries.digest import daily_digest
from .backups import BackupScheduler

_DIGEST = "sent the daily digest"
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T\d:]*")
_NUMBER = re.compile(r"\d[\d,.]*")
_MAX_INCONSISTENCIES = 20  # reported at once


class Housekeeping:
    """Starts polling and backups, warns of problems with the data and the calendars, and sends the daily digest."""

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
        self.backups = BackupScheduler(context)
        if context.is_live and (dropped := context.notifier.drop_undeliverable(context.ledger)):
            message = f"unsent notifications were dropped, as their service has left notify.urls: {dropped:,}"
            context.notice(None, "warning", message, alert=True)

    def work(self, now: float) -> None:
        self._warn_of_unknown_holidays(now)
        context = self._context
        for poller in context.market_data.pollers.values():
            if context.is_live:
                poller.start(context.clock.now, context.stop)
            self._report_notes(poller)
        self._outages.report()
        self._report_inconsistencies()
        self.backups.work()
        if context.is_live:
            self._send_digest(now)

    def _report_notes(self, poller: PollingThreads) -> None:
        store = poller.store.folder.name
        while poller.notes:
            note, urgent = poller.notes.pop()
            # The same shortfall is noted for each symbol, with only its time changed.
            key = (store, urgent), _TIME.sub("", note)
            if key not in self._reported:
                self._context.notice(None, "warning", f"{store}: {note}", alert=urgent)
                self._reported.add(key)

    def _report_inconsistencies(self) -> None:
        """Log each finding of the data checks only once, even if the counts in its text grow as bars arrive."""
        current = self._context.market_data.inconsistencies()
        unreported = []
        for findings in sorted(current - self._seen_inconsistencies):
            for finding in findings:
                subject, _, detail = finding.partition(":")
                key = subject, _NUMBER.sub("", detail)
                if key not in self._reported:
                    self._reported.add(key)
                    unreported.append(finding)
        self._seen_inconsistencies = current
        for line in describe_inconsistencies(unreported, _MAX_INCONSISTENCIES):
            self._context.notice(None, "warning", line)

    def _warn_of_unknown_holidays(self, now: float) -> None:
        expiring: list[Market] = [market for market, until in self._known_until.items() if now > until - 30 * DAY]
        for market in expiring:
            last = utc_datetime(self._known_until.pop(market) - 1)
            known = f"The {market} holidays are known only up to {last:%Y-%m-%d}"
            message = f"{known}; after that every weekday counts as a session. List the new ones in holidays.{market}."
            self._context.notice(None, "warning", message, alert=True)

    def _send_digest(self, now: float) -> None:
        context = self._context
        at = context.config.settings.notify.digest_at
        if at is None or not context.notifier:
            return
        offset = at.hour * HOUR + at.minute * MINUTE
        if (now - offset) // DAY > (self._digest_sent_at - offset) // DAY:
            text = daily_digest(context.config.state_dir)
            with context.ledger.transaction():
                context.notice(None, "info", _DIGEST)
                context.notify("paperdesk: daily digest", context.storable(text))
            self._digest_sent_at = now


class OutageReporter:
    """Alerts the user once when a data outage begins and once when it ends, even across restarts of the daemon."""

    def __init__(self, context: DaemonContext) -> None:
        self._context = context
        self._reported = read_outages(context.config.state_dir)
        self._is_saved = True

    def report(self) -> None:
        self._report_side_tables()
        new_absences = self._context.market_data.new_absences
        for account_id in list(new_absences):
            self._report_symbols(account_id, new_absences[account_id])
            del new_absences[account_id]
        if not self._is_saved:
            with suppress(OSError):  # a full disk is reported elsewhere, and the next call tries again
                write_outages(self._context.config.state_dir, self._reported)
                self._is_saved = True

    def _report_side_tables(self) -> None:
        troubles: dict[str, str | None] = {}
        for poller in self._context.market_data.pollers.values():
            for kind, trouble in poller.troubles().items():
                subject = f"{poller.store.folder.name}: {kind}"
                troubles[subject] = trouble or troubles.get(subject)
        for subject, trouble in troubles.items():
            if bool(trouble) != (subject in self._reported.subjects):
                message = f"{subject} cannot be fetched: {trouble}" if trouble else f"{subject} can be fetched again"
                self._context.notice(None, "warning" if trouble else "info", message, alert=True)
                self._reported.subjects = sorted(set(self._reported.subjects) ^ {subject})
                self._is_saved = False

    def _report_symbols(self, account_id: int, absences: Absences) -> None:
        context = self._context
        accounts = self._reported.accounts
        before = accounts[account_id].causes if account_id in accounts else {}
        causes = {symbol: redact_with_urls(cause) for symbol, cause in absences.causes.items()}
        if causes == before:
            return
        known = self._reported_by_others(account_id, absences.feed)
        by_cause = defaultdict(list)
        for symbol in sorted(causes.keys() - before.keys() - known):
            by_cause[causes[symbol]].append(symbol)
        for cause, symbols in by_cause.items():
            message = f"{absences.feed}: {join_names(symbols)} will not trade for now. {cause}"
            context.notice(None, "warning", message, alert=True)
        if recovered := sorted(before.keys() & (absences.present - known)):
            context.notice(None, "info", f"{absences.feed}: {join_names(recovered)} can trade again", alert=True)
        accounts[account_id] = WaitingSymbols(feed=absences.feed, causes=causes)
        self._is_saved = False

    def _reported_by_others(self, account_id: int, feed: str) -> set[str]:
        running = running_ids(self._context.ledger)
        others = (self._reported.accounts.get(other) for other in running if other != account_id)
        return {symbol for other in others if other and other.feed == feed for symbol in other.causes}
