"""What the desk does between steps: gathering data, warnings, and the daily digest."""

import re

from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, HOUR, MINUTE, moment
from paperdesk.market.venues import Market

from ..supply.gatherer import Gatherer
from ..views.status import digest_text, status_report
from ..views.style import describe_inconsistencies
from .services import Services

_DIGEST = "sent the daily digest"
_FAILS, _RECOVERS = " cannot be fetched: ", " can be fetched again"
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T\d:]*")
_NUMBER = re.compile(r"\d[\d,.]*")
_MAX_INCONSISTENCIES = 20  # told at once


class Housekeeping:
    def __init__(self, services: Services) -> None:
        self._services, settings = services, services.config.settings
        markets: set[Market] = {account.market for account in settings.accounts.values()}
        self._known_until: dict[Market, int] = {
            market: calendar_of(market, settings.holidays_of(market)).known_until for market in markets
        }
        self._told: set[tuple[object, str]] = set()
        self._seen_inconsistencies: set[tuple[str, ...]] = set()
        self._failing = self._still_failing()
        sent = services.ledger.execute("SELECT max(at) FROM notice WHERE message = ?", _DIGEST)[0][0]
        self._digest_sent_at: float = sent or services.clock.now()

    def work(self, now: float) -> None:
        self._warn_of_unknown_holidays(now)
        services = self._services
        for gatherer in services.sources.gatherers.values():
            if services.is_live:
                gatherer.start(services.clock.now, services.stop)
            self._tell_notes(gatherer)
        self._tell_troubles()
        self._tell_inconsistencies()
        if services.is_live:
            self._send_digest(now)

    def _tell_troubles(self) -> None:
        """Tell each trouble once when it begins and once when it ends, whatever restarts lie between."""
        troubles: dict[str, str | None] = {}
        for gatherer in self._services.sources.gatherers.values():
            for kind, trouble in gatherer.troubles().items():
                subject = f"{gatherer.store.folder.name}: {kind}"
                troubles[subject] = trouble or troubles.get(subject)
        for subject, trouble in troubles.items():
            if bool(trouble) != (subject in self._failing):
                message = f"{subject}{_FAILS}{trouble}" if trouble else f"{subject}{_RECOVERS}"
                self._services.notice(None, "warning" if trouble else "info", message, alert=True)
                self._failing ^= {subject}

    def _tell_notes(self, gatherer: Gatherer) -> None:
        store = gatherer.store.folder.name
        while gatherer.notes:
            note, urgent = gatherer.notes.pop()
            # The same shortfall is noted for each symbol, with only its time changed.
            if (gist := ((store, urgent), _TIME.sub("", note))) not in self._told:
                self._services.notice(None, "warning", f"{store}: {note}", alert=urgent)
                self._told.add(gist)

    def _tell_inconsistencies(self) -> None:
        """Log each finding of the data checks once, though its counts grow with the bars."""
        current, untold = self._services.sources.inconsistencies(), []
        for findings in sorted(current - self._seen_inconsistencies):
            for finding in findings:
                subject, _, detail = finding.partition(":")
                if (gist := (subject, _NUMBER.sub("", detail))) not in self._told:
                    self._told.add(gist)
                    untold.append(finding)
        self._seen_inconsistencies = current
        for line in describe_inconsistencies(untold, _MAX_INCONSISTENCIES):
            self._services.notice(None, "warning", line)

    def _still_failing(self) -> set[str]:
        """Return the subjects of the troubles whose beginning is in the log, and whose end is not."""
        failing = set()
        told = "SELECT message FROM notice WHERE account IS NULL AND message LIKE '% be fetched%' ORDER BY id"
        for (message,) in self._services.ledger.execute(told):
            if _FAILS in message:
                failing.add(message.partition(_FAILS)[0])
            else:
                failing.discard(message.removesuffix(_RECOVERS))
        return failing

    def _warn_of_unknown_holidays(self, now: float) -> None:
        expiring: list[Market] = [market for market, until in self._known_until.items() if now > until - 30 * DAY]
        for market in expiring:
            last = moment(self._known_until.pop(market) - 1)
            self._services.notice(
                None,
                "warning",
                f"The {market} holidays are known only up to {last:%Y-%m-%d}; after that every weekday counts as "
                f"a session. List the new ones in holidays.{market}.",
                alert=True,
            )

    def _send_digest(self, now: float) -> None:
        services, at = self._services, self._services.config.settings.notify.digest_at
        if at is None or not services.notifier:
            return
        offset = at.hour * HOUR + at.minute * MINUTE
        if (now - offset) // DAY > (self._digest_sent_at - offset) // DAY:
            services.notice(None, "info", _DIGEST)
            services.notifier.send("paperdesk: daily digest", digest_text(status_report(services.config.state_dir)))
            self._digest_sent_at = now
