"""The services that all parts of a running daemon share."""

import threading
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import structlog

from paperdesk.market.times import label_text
from paperdesk.redaction import redact_with_urls
from paperdesk.reporting.text import escape_controls

from ..storage.ledger import Ledger, OrmSession, RawConnection
from ..storage.registry import Registry
from ..storage.steps import JournalRow
from ..storage.tables import Notice
from .data.market_data import MarketData
from .runtime.guard import PluginGuard
from .runtime.notifications import Notifier
from .runtime.scheduler import Clock
from .runtime.systemd import Systemd
from .runtime.training_queue import TrainingQueue
from .settings import Config

log = structlog.get_logger()


@dataclass
class DaemonContext:
    """Holds the daemon's config, storage, market data and clock, and reports events to the log and the user."""

    config: Config
    ledger: Ledger
    market_data: MarketData
    guard: PluginGuard
    clock: Clock
    stop: threading.Event
    notifier: Notifier
    systemd: Systemd
    is_live: bool  # False in a rehearsal

    def __post_init__(self) -> None:
        self.registry = Registry(self.config.state_dir)
        self.trainings = TrainingQueue()
        if self.is_live:
            self.notifier.start(self.ledger)

    def storable(self, text: str) -> str:
        """Return the text with secrets hidden, and with escapes for any characters that UTF-8 cannot hold."""
        return redact_with_urls(text).encode(errors="backslashreplace").decode()

    def notice(self, account: str | None, level: str, message: str, alert: bool = False) -> None:
        """Log a message, also in the ledger, with secrets hidden. With `alert`, a live desk notifies the user too."""
        message = self.storable(message)
        with nullcontext() if self.ledger.in_transaction else self.ledger.transaction():
            self.ledger.notice(self.clock.now(), account, level, message)
            # Announcing before the commit would repeat the message at every attempt while the disk is full.
            self.ledger.after_commit(lambda: self.announce(account, level, message, alert=False))
            if alert:
                self.notify(_title(account), message)

    def notify(self, title: str, body: str) -> None:
        """Have a live desk send the user a message once the open transaction commits, even after a restart."""
        if self.is_live:
            self.notifier.store(self.ledger, title, body)
            self.ledger.after_commit(self.notifier.wake)

    def session_with_notices(self) -> AbstractContextManager[OrmSession]:
        """Open an ORM transaction whose notices are logged. A live desk notifies the user of a warning or an error."""

        def store_alert(ledger: RawConnection, notice: Notice) -> None:
            if self.is_live and notice.level != "info":
                self.notifier.store(ledger, _title(notice.account), self.storable(notice.message))

        def announce(notice: Notice) -> None:
            self.announce(notice.account, notice.level, notice.message, alert=False)
            self.notifier.wake()

        return self.ledger.session_with_notices(store_alert, announce)

    def announce(self, account: str | None, level: str, message: str, alert: bool) -> None:
        """Write a message to the process's log but not to the ledger. With `alert`, a live desk notifies the user."""
        logger = log.bind(account=account) if account else log
        getattr(logger, level)(message)
        if alert and self.is_live:
            self.notifier.send(_title(account), self.storable(message))

    def heartbeat(self) -> None:
        """Feed systemd's watchdog when due, unless a feed's thread is stuck. Work calls this, so a hang is noticed."""
        if self.systemd.watchdog_due() and not any(poller.is_stuck for poller in self.market_data.pollers.values()):
            self.systemd.feed_watchdog()

    def log_entry(self, account: str, entry: JournalRow, interval: int) -> None:
        """Log a drawdown halt as an alert. Log a fill or any other journal entry only on a live desk."""
        if entry.event == "halt":
            self.notice(account, "warning", "halted, as the drawdown limit was reached", alert=True)
        elif self.is_live:  # a rehearsal's thousands of fills would bury the few lines that matter
            figures = {
                "symbol": None if entry.event == "interest" else entry.symbol,
                "quantity": entry.quantity,
                "price": round(entry.price, 8),
                "fee": entry.fee,
                "cash": entry.cash,
                ("outcome" if entry.order and not entry.quantity else "cut"): entry.reason,
                "for": entry.cause,
                "order": entry.order,
                "kind": entry.kind,
            }
            shown = {name: figure for name, figure in figures.items() if figure}
            log.info(entry.event, account=account, bar=label_text(entry.bar, interval), **shown)


def _title(account: str | None) -> str:
    return escape_controls(f"paperdesk: {account}") if account else "paperdesk"
