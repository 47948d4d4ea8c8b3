"""The daemon: every account of a config in one process, on the real clock or in a rehearsal."""

import math
import threading
from collections import defaultdict, deque
from contextlib import ExitStack, closing, suppress

from sqlmodel import col, update

from paperdesk.market.venues import VENUES
from paperdesk.secrets import Redactor

from ..storage.database import DATABASE, translate_errors
from ..storage.ledger import Ledger
from ..storage.lock import sole_daemon
from ..storage.registry import Registry
from ..storage.tables import Account, Command
from .accounts.runner import AccountRunner
from .accounts.sync import bind_state_dir, refuse_falsified_history, rehearsed_until, upsert_account
from .accounts.validation import RehearsalPeriod, ValidatedAccount, validate_accounts
from .context import DaemonContext
from .data.market_data import MarketData
from .retraining.scheduler import RetrainingScheduler
from .runtime.clock import Clock, RealClock, RehearsalClock
from .runtime.guard import AgentFault, AgentTimeoutGuard
from .runtime.housekeeping import Housekeeping
from .runtime.notifier import Notifier
from .runtime.scheduler import run_until_done
from .runtime.systemd import Systemd
from .settings import AccountSettings, Config


def run_daemon(
    config: Config,
    stop: threading.Event,
    span: RehearsalPeriod | None = None,
    speed: float | None = None,
    clock: Clock | None = None,
) -> bool:
    """Run until `stop` is set, or the rehearsal of `span` is over. Returns False if an account could not finish it."""
    clock, systemd = clock or RealClock(), Systemd()
    with ExitStack() as stack:
        guard = stack.enter_context(closing(AgentTimeoutGuard()))
        sources = MarketData(config, span and max(map(span.end, VENUES)))
        notifier = stack.enter_context(closing(Notifier(config.settings.notify)))
        validated_accounts = validate_accounts(config, sources, guard, span, clock.now())
        stack.enter_context(sole_daemon(config.state_dir))
        stack.enter_context(translate_errors(config.state_dir / DATABASE))
        ledger = stack.enter_context(closing(Ledger(config.state_dir)))
        if span:
            clock = RehearsalClock(rehearsed_until(ledger, validated_accounts), speed)
        registry, redact = Registry(config.state_dir), Redactor(config.settings)
        context = DaemonContext(
            config, ledger, registry, sources, guard, clock, not span, stop, notifier, systemd, redact
        )
        desk = stack.enter_context(closing(TradingDaemon(context, validated_accounts, span)))

        context.notice(None, "info", f"rehearsing {span.first} to {span.last}" if span else "started")
        systemd.tell("READY=1")
        finished = run_until_done(desk.work, clock, stop)
        systemd.tell("STOPPING=1")
        with suppress(*ledger.FAILURES):  # a full disk is no reason to fail at stopping
            context.notice(None, "info", "the rehearsal is complete" if finished else "stopped")
        return not (finished and any(job.account.troubled or job.account.fault for job in desk.jobs.values()))


class TradingDaemon:
    def __init__(
        self, context: DaemonContext, validated_accounts: list[ValidatedAccount], span: RehearsalPeriod | None
    ) -> None:
        self._context, self._span = context, span
        self._applicants = {validated_account.name: validated_account for validated_account in validated_accounts}
        self._housekeeping, self._ledger_fails = Housekeeping(context), False
        self.jobs: dict[int, AccountRunner] = {}
        self._due: dict[int, float] = {}
        self._coach, self._newest_setting = RetrainingScheduler(context, self.jobs), 0
        with context.ledger.session() as session:
            bind_state_dir(session, context.config, span)
            refuse_falsified_history(session, context.config, validated_accounts)
            session.exec(update(Account).values(configured=col(Account.name).in_(self._applicants)))
        for validated_account in validated_accounts:
            self._open(validated_account)

    def close(self) -> None:
        self._context.stop.set()
        self._coach.close()
        for job in self.jobs.values():
            job.loader.close()
        for poller in self._context.sources.pollers.values():
            poller.join()

    def work(self) -> float | None:
        """Step every account as far as the clock allows. Returns when to come back; None ends a rehearsal."""
        context, now = self._context, self._context.clock.now()
        try:
            self._work(now)
        except context.ledger.FAILURES as error:
            if not context.is_live:
                raise
            if not self._ledger_fails:
                context.announce(None, "error", f"the ledger cannot be written, so trading waits: {error}", True)
            self._ledger_fails = True
        context.progressed()
        if context.is_live:  # a late bar is looked for again when the clock next wakes
            return min((due for due in self._due.values() if due > now), default=math.inf)
        due = min(self._due.values(), default=math.inf)
        return None if due == math.inf else due

    def _work(self, now: float) -> None:
        context = self._context
        if self._ledger_fails:
            for job in self.jobs.values():
                job.reload()
        self._retire_archived()
        self._take_up_new_settings()
        self._step_accounts(now, self._waiting_commands())
        while not context.stop.is_set() and self._coach.work(now):
            self._retire_archived()
            self._take_up_new_settings()
        self._housekeeping.work(now)
        if self._ledger_fails:
            context.notice(None, "info", "the ledger can be written again", alert=True)
            self._ledger_fails = False

    def _step_accounts(self, now: float, commands: dict[int, list[Command]]) -> None:
        waiting = deque(account_id for account_id, due in self._due.items() if not now < due < math.inf)

        def work_through() -> None:
            while waiting:
                self._due[waiting[0]] = self.jobs[waiting[0]].work(now, commands[waiting[0]])
                waiting.popleft()

        while waiting:
            try:
                self._context.guard.supervise(work_through)
            except AgentFault as hang:
                self.jobs[waiting[0]].fail(hang)

    def _open(self, validated_account: ValidatedAccount) -> None:
        context, settings = self._context, validated_account.spec.settings
        now = context.clock.now()
        with context.ledger.session() as session:
            start = self._span.start(settings.market) if self._span else now
            account, change = upsert_account(session, context.registry, validated_account, start, now)
        if account.archived_at is None:
            self._employ(account.id, settings)
        if change:
            context.notice(account.name, "info", change)

    def _employ(self, account_id: int, settings: AccountSettings) -> None:
        end = self._span.end(settings.market) if self._span else math.inf
        self.jobs[account_id], self._due[account_id] = (
            AccountRunner(self._context, account_id, settings, end),
            -math.inf,
        )

    def _take_up_new_settings(self) -> None:
        """Promotions, rollbacks and shadow accounts, whether the daemon or a command made them."""
        ledger = self._context.ledger
        ((newest,),) = ledger.execute("SELECT max(id) FROM setting")
        if newest == self._newest_setting:
            return
        for job in self.jobs.values():
            job.read_new_settings()
        for shadow, owner in ledger.execute("SELECT id, shadow_of FROM account WHERE archived_at IS NULL ORDER BY id"):
            if owner in self.jobs and shadow not in self.jobs:
                ledger.execute("UPDATE account SET configured = 1 WHERE id = ?", shadow)
                self._employ(shadow, self.jobs[owner].current)
        self._newest_setting = newest

    def _retire_archived(self) -> None:
        """An account that was reset has given up its name, so a new one opens under it."""
        for (account_id,) in self._context.ledger.execute("SELECT id FROM account WHERE archived_at IS NOT NULL"):
            if job := self.jobs.get(account_id):
                job.loader.close()
                if job.account.shadow_of is None:
                    self._open(self._applicants[job.name])
                del self.jobs[account_id], self._due[account_id]

    def _waiting_commands(self) -> dict[int, list[Command]]:
        commands = defaultdict(list)
        waiting = "SELECT id, account_id, action, given_at FROM command WHERE applied_before IS NULL ORDER BY id"
        for number, account_id, action, given_at in self._context.ledger.execute(waiting):
            commands[account_id].append(Command(id=number, account_id=account_id, action=action, given_at=given_at))
        return commands
