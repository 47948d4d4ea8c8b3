"""What the accounts of one desk share."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import structlog
from sqlmodel import Session, func, select

from paperdesk.market.times import label_text
from paperdesk.reporting.text import escape_controls
from paperdesk.secrets import Redactor

from ..storage.ledger import Ledger, Row
from ..storage.registry import Registry
from ..storage.tables import Notice
from .data.market_data import MarketData
from .runtime.clock import Clock
from .runtime.guard import AgentTimeoutGuard
from .runtime.notifier import Notifier
from .runtime.systemd import Systemd
from .settings import Config

log = structlog.get_logger()


@dataclass(frozen=True)
class DaemonContext:
    config: Config
    ledger: Ledger
    registry: Registry
    sources: MarketData
    guard: AgentTimeoutGuard
    clock: Clock
    is_live: bool
    stop: threading.Event
    notifier: Notifier
    systemd: Systemd
    redact: Redactor

    def notice(self, account: str | None, level: str, message: str, alert: bool = False) -> None:
        """To the ledger for `paperdesk log`, to the process's own log, and with `alert` to the user."""
        message = self.redact(message)
        self.ledger.notice(self.clock.now(), account, level, message)
        # Not before, or a full disk would have it told again at every attempt.
        self.ledger.after_commit(lambda: self.announce(account, level, message, alert))

    @contextmanager
    def recording(self) -> Iterator[Session]:
        """One transaction, whose notices are announced once it is committed. A warning also goes to the user."""
        with self.ledger.session() as session:
            (newest,) = session.exec(select(func.coalesce(func.max(Notice.id), 0)))
            yield session
            notices = session.exec(select(Notice).where(Notice.id > newest)).all()
        for notice in notices:
            self.announce(notice.account, notice.level, notice.message, alert=notice.level != "info")

    def announce(self, account: str | None, level: str, message: str, alert: bool) -> None:
        getattr(log, level)(message, **{"account": account} if account else {})
        if alert and self.is_live:
            self.notifier.send(escape_controls(f"paperdesk: {account}") if account else "paperdesk", message)

    def progressed(self) -> None:
        """The watchdog is fed from the work itself, so systemd restarts a daemon in which any of it hangs."""
        if self.systemd.watchdog_due() and not any(poller.is_stuck for poller in self.sources.pollers.values()):
            self.systemd.feed_watchdog()

    def log_entry(self, account: str, entry: Row, interval: int) -> None:
        _, _, bar, symbol, event, reason, cause, _, quantity, price, fee, cash, *_ = entry
        if event == "halt":
            self.notice(account, "warning", "halted, as the drawdown limit was reached", alert=True)
        elif self.is_live:  # a rehearsal's thousands of fills would bury the few lines that matter
            figures = {
                "symbol": None if event == "interest" else symbol,
                "quantity": quantity,
                "price": round(price, 8),
                "fee": fee,
                "cash": cash,
                "cut": reason,
                "for": cause,
            }
            shown = {name: figure for name, figure in figures.items() if figure}
            log.info(event, account=account, bar=label_text(bar, interval), **shown)
