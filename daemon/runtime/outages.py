"""Telling the user of data that accounts go without: once when it fails, and once when it is back."""

from collections import defaultdict
from contextlib import suppress

from paperdesk.errors import join_names

from ...storage.outages import WaitingSymbols, read_outages, write_outages
from ..context import DaemonContext
from ..data.absences import Absences


class OutageReporter:
    """It saves what it has told, for `status` and so that a restart repeats nothing."""

    def __init__(self, context: DaemonContext) -> None:
        self._context = context
        self._told = read_outages(context.config.state_dir)
        self._is_saved = True

    def tell(self) -> None:
        self._tell_side_tables()
        reports = self._context.sources.new_absences
        for account_id in list(reports):
            self._tell_symbols(account_id, reports[account_id])
            del reports[account_id]
        if not self._is_saved:
            with suppress(OSError):  # a full disk is told of elsewhere, and the next call tries again
                write_outages(self._context.config.state_dir, self._told)
                self._is_saved = True

    def _tell_side_tables(self) -> None:
        troubles: dict[str, str | None] = {}
        for poller in self._context.sources.pollers.values():
            for kind, trouble in poller.troubles().items():
                subject = f"{poller.store.folder.name}: {kind}"
                troubles[subject] = trouble or troubles.get(subject)
        for subject, trouble in troubles.items():
            if bool(trouble) != (subject in self._told.subjects):
                message = f"{subject} cannot be fetched: {trouble}" if trouble else f"{subject} can be fetched again"
                self._context.notice(None, "warning" if trouble else "info", message, alert=True)
                self._told.subjects, self._is_saved = sorted(set(self._told.subjects) ^ {subject}), False

    def _tell_symbols(self, account_id: int, report: Absences) -> None:
        context, accounts = self._context, self._told.accounts
        before = accounts[account_id].causes if account_id in accounts else {}
        causes = {symbol: context.redact(cause) for symbol, cause in report.causes.items()}
        if causes == before:
            return
        known = self._told_by_others(account_id, report.feed)
        by_cause = defaultdict(list)
        for symbol in sorted(causes.keys() - before.keys() - known):
            by_cause[causes[symbol]].append(symbol)
        for cause, symbols in by_cause.items():
            message = f"{report.feed}: {join_names(symbols)} will not trade for now. {cause}"
            context.notice(None, "warning", message, alert=True)
        if back := sorted(before.keys() & report.present - known):
            context.notice(None, "info", f"{report.feed}: {join_names(back)} can trade again", alert=True)
        accounts[account_id], self._is_saved = WaitingSymbols(feed=report.feed, causes=causes), False

    def _told_by_others(self, account_id: int, feed: str) -> set[str]:
        """Return the symbols of this feed for which another running account is waiting."""
        running = self._context.ledger.execute("SELECT id FROM account WHERE configured AND archived_at IS NULL")
        others = (self._told.accounts.get(other) for (other,) in running if other != account_id)
        return {symbol for other in others if other and other.feed == feed for symbol in other.causes}
