"""Alerts about symbols, news, series and index members that the feeds cannot deliver."""

from collections import defaultdict
from contextlib import suppress

from paperdesk.errors import join_names

from ...storage.accounts import running_ids
from ...storage.outages import WaitingSymbols, read_outages, write_outages
from ..context import DaemonContext
from ..data.absences import Absences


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
        causes = {symbol: context.redact(cause) for symbol, cause in absences.causes.items()}
        if causes == before:
            return
        known = self._reported_by_others(account_id, absences.feed)
        by_cause = defaultdict(list)
        for symbol in sorted(causes.keys() - before.keys() - known):
            by_cause[causes[symbol]].append(symbol)
        for cause, symbols in by_cause.items():
            message = f"{absences.feed}: {join_names(symbols)} will not trade for now. {cause}"
            context.notice(None, "warning", message, alert=True)
        if back := sorted(before.keys() & (absences.present - known)):
            context.notice(None, "info", f"{absences.feed}: {join_names(back)} can trade again", alert=True)
        accounts[account_id] = WaitingSymbols(feed=absences.feed, causes=causes)
        self._is_saved = False

    def _reported_by_others(self, account_id: int, feed: str) -> set[str]:
        """Return the symbols of this feed for which another running account is waiting."""
        others = (
            self._reported.accounts.get(other) for other in running_ids(self._context.ledger) if other != account_id
        )
        return {symbol for other in others if other and other.feed == feed for symbol in other.causes}
