"""What the accounts of one desk share."""

import threading
from dataclasses import dataclass

import structlog

from paperdesk.market.times import label_text

from ..storage.ledger import Ledger, Row
from ..storage.registry import Registry
from .clock import Clock
from .guard import Guard
from .settings import Config
from .source import Sources

log = structlog.get_logger()


@dataclass(frozen=True)
class Services:
    config: Config
    ledger: Ledger
    registry: Registry
    sources: Sources
    guard: Guard
    clock: Clock
    is_live: bool
    stop: threading.Event

    def notice(self, account: str | None, level: str, message: str) -> None:
        """To the ledger for `paperdesk log`, and to the process's own log."""
        self.ledger.notice(self.clock.now(), account, level, message)
        getattr(log, level)(message, **{"account": account} if account else {})

    def log_entry(self, account: str, entry: Row, interval: int) -> None:
        _, _, bar, symbol, event, reason, cause, _, quantity, price, fee, cash = entry
        if event == "halt":
            self.notice(account, "warning", "halted, as the drawdown limit was reached")
            return
        figures = {
            "quantity": quantity,
            "price": round(price, 8),
            "fee": fee,
            "cash": cash,
            "cut": reason,
            "for": cause,
        }
        # A rehearsal's thousands of fills would bury the few lines that matter.
        (log.info if self.is_live else log.debug)(
            event,
            account=account,
            bar=label_text(bar, interval),
            symbol=symbol,
            **{name: figure for name, figure in figures.items() if figure},
        )
