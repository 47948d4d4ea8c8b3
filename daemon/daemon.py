"""The daemon, which trades every account of a config in one process, on the real clock or in a rehearsal."""

import math
import threading
from collections import deque
from contextlib import ExitStack, closing, suppress

from paperdesk.market.venues import VENUES

from ..storage import accounts
from ..storage.database import DATABASE, daemon_lock, translate_errors
from ..storage.ledger import Ledger
from .accounts import startup
from .accounts.runner import BEHIND, AccountRunner
from .accounts.startup import RehearsalPeriod, ValidatedAccount
from .context import DaemonContext
from .data.market_data import MarketData
from .retraining.scheduler import RetrainingScheduler
from .runtime.guard import AgentFault, AgentTimeoutGuard
from .runtime.housekeeping import Housekeeping
from .runtime.monitoring import Systemd
from .runtime.notifications import Notifier
from .runtime.scheduler import Clock, RehearsalClock, run_until_done
from .settings import AccountSettings, Config


def run_daemon(
    config: Config,
    stop: threading.Event,
    period: RehearsalPeriod | None = None,
    speed: float | None = None,
    clock: Clock | None = None,
) -> bool:
    """Trade until `stop` is set or `period` is rehearsed. Return False if a rehearsal ends with an account failing."""
    clock = clock or Clock()
    systemd = Systemd()
    with ExitStack() as stack:
        guard = stack.enter_context(closing(AgentTimeoutGuard()))
        market_data = MarketData(config, period and max(map(period.end, VENUES)))
        notifier = stack.enter_context(closing(Notifier(config.settings.notify)))
        validated = startup.validate_accounts(config, market_data, guard, period, clock.now())
        stack.enter_context(daemon_lock(config.state_dir))
        stack.enter_context(translate_errors(config.state_dir / DATABASE))
        ledger = stack.enter_context(closing(Ledger(config.state_dir)))
        if period:  # resume with the account that is furthest behind, so that none has to catch up
            start = min(accounts.last_stepped_close(ledger, account.name, account.start) for account in validated)
            clock = RehearsalClock(start, speed)
        context = DaemonContext(config, ledger, market_data, guard, clock, stop, notifier, systemd, is_live=not period)
        daemon = stack.enter_context(closing(TradingDaemon(context, validated, period)))

        context.notice(None, "info", f"rehearsing {period.first} to {period.last}" if period else "started")
        systemd.notify("READY=1")
        finished = run_until_done(daemon.work, clock, stop)
        systemd.notify("STOPPING=1")
        with suppress(*ledger.FAILURES):  # a full disk is no reason to fail at stopping
            context.notice(None, "info", "the rehearsal is complete" if finished else "stopped")
        any_failed = any(runner.account.troubled or runner.account.fault for runner in daemon.runners.values())
        return not (finished and any_failed)


class TradingDaemon:
    """Opens the config's accounts, and on each wake-up steps them and then runs retraining and housekeeping."""

    def __init__(
        self, context: DaemonContext, validated: list[ValidatedAccount], period: RehearsalPeriod | None
    ) -> None:
        self._context, self._period = context, period
        self._validated = {account.name: account for account in validated}
        self.runners: dict[int, AccountRunner] = {}  # by account id
        self._due: dict[int, float] = {}  # when each account's next bar closes
        self._housekeeping = Housekeeping(context)
        self._retraining = RetrainingScheduler(context, self.runners)
        self._ledger_is_failing = False
        self._newest_settings_id = 0
        with context.ledger.session() as db:
            startup.bind_state_dir(db, context.config, period)
            startup.refuse_changed_account(db, context.config, validated)
            accounts.set_configured(db, self._validated)
        for account in validated:
            self._open(account)

    def close(self) -> None:
        self._context.stop.set()
        self._housekeeping.backups.close()
        self._retraining.close()
        for runner in self.runners.values():
            runner.loader.close()
        for poller in self._context.market_data.pollers.values():
            poller.join()

    def work(self) -> float | None:
        """Step the accounts up to now. Return the next closing time (inf if unknown), or None if a rehearsal ends."""
        context = self._context
        now = context.clock.now()
        try:
            self._work(now)
        except context.ledger.FAILURES as error:
            if not context.is_live:
                raise
            if not self._ledger_is_failing:
                context.announce(None, "error", f"the ledger cannot be written, so trading waits: {error}", alert=True)
            self._ledger_is_failing = True
        context.heartbeat()
        if context.is_live:  # a late bar is looked for again when the clock next wakes
            return min((due for due in self._due.values() if due > now), default=math.inf)
        due = min(self._due.values(), default=math.inf)
        if due < math.inf:
            return due
        self._housekeeping.backups.finish_rehearsal()
        return None

    def _work(self, now: float) -> None:
        if self._ledger_is_failing:
            for runner in self.runners.values():
                runner.reload()
        self._drop_archived()
        self._load_new_settings()
        self._step_accounts(now)
        while BEHIND in self._due.values() and not self._context.stop.is_set():
            self._housekeeping.work(now)
            now = self._context.clock.now()  # other accounts' new bars are stepped between the turns of a catch-up
            self._step_accounts(now)
        while not self._context.stop.is_set() and self._retraining.work(now):
            self._drop_archived()
            self._load_new_settings()
        self._housekeeping.work(now)
        if self._ledger_is_failing:
            self._context.notice(None, "info", "the ledger can be written again", alert=True)
            self._ledger_is_failing = False

    def _step_accounts(self, now: float) -> None:
        commands = accounts.pending_commands(self._context.ledger)
        queue = deque(account_id for account_id, due in self._due.items() if due <= now or due == math.inf)

        def step_queued() -> None:
            while queue:
                account_id = queue[0]  # it stays in the queue meanwhile, so that a hang can be traced to it
                self._due[account_id] = self.runners[account_id].work(now, commands[account_id])
                queue.popleft()

        while queue:
            try:
                self._context.guard.supervise(step_queued)
            except AgentFault as hang:
                self.runners[queue[0]].fail(hang)
        self._context.market_data.release_unused()

    def _open(self, validated: ValidatedAccount) -> None:
        settings = validated.spec.settings
        now = self._context.clock.now()
        start = self._period.start(settings.market) if self._period else now
        with self._context.ledger.session() as db:
            account, change = startup.upsert_account(db, self._context.registry, validated, start, now)
        if account.archived_at is None:
            self._add_runner(account.id, settings)
        if change:
            self._context.notice(account.name, "info", change)

    def _add_runner(self, account_id: int, settings: AccountSettings) -> None:
        end = self._period.end(settings.market) if self._period else math.inf
        self.runners[account_id] = AccountRunner(self._context, account_id, settings, end)
        self._due[account_id] = -math.inf

    def _load_new_settings(self) -> None:
        ledger = self._context.ledger
        newest_id = accounts.newest_settings_id(ledger)
        if newest_id == self._newest_settings_id:
            return
        for runner in self.runners.values():
            runner.load_new_settings()
        for shadow_id, owner_id in accounts.shadow_owners(ledger).items():
            if owner_id in self.runners and shadow_id not in self.runners:
                accounts.mark_running(ledger, shadow_id)
                self._add_runner(shadow_id, self.runners[owner_id].configured)
        self._newest_settings_id = newest_id

    def _drop_archived(self) -> None:
        """Stop running archived accounts. One that was reset has given up its name, so a new one opens under it."""
        for account_id in accounts.archived_ids(self._context.ledger):
            if runner := self.runners.get(account_id):
                runner.loader.close()
                if runner.account.shadow_of is None:
                    self._open(self._validated[runner.name])
                del self.runners[account_id], self._due[account_id]
