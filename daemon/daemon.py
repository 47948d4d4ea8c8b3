"""The daemon, which trades every account of a config in one process, on the real clock or in a rehearsal."""

import math
import threading
import time
from contextlib import ExitStack, closing, suppress
from functools import partial

from paperdesk.market.venues import VENUES

from ..storage import accounts
from ..storage.database import DATABASE, daemon_lock, translate_errors
from ..storage.ledger import Ledger
from ..storage.reader import has_ledger
from ..storage.tables import Command
from .accounts import startup
from .accounts.runner import BEHIND, AccountRunner
from .accounts.validation import RehearsalPeriod, ValidatedAccount, refuse_mistakes, validate_accounts
from .context import DaemonContext
from .data.market_data import MarketData
from .retraining.scheduler import RetrainingScheduler
from .runtime.guard import PluginGuard, describe_failure
from .runtime.housekeeping import Housekeeping
from .runtime.notifications import Notifier
from .runtime.scheduler import Clock, RehearsalClock, run_until_done
from .runtime.systemd import Systemd
from .settings import AccountSettings, Config
from .verdicts.scheduler import VerdictScheduler

_FIRST_HOLD_SECONDS = 60.0  # for an account in whose step the worker is killed again and again
# What bad values from a plugin can raise outside its own calls. The ledger's errors are none of these.
_BAD_VALUE_ERRORS = ArithmeticError, AttributeError, LookupError, MemoryError, RuntimeError, TypeError, ValueError


def run_daemon(
    config: Config,
    stop: threading.Event,
    period: RehearsalPeriod | None = None,
    speed: float | None = None,
    clock: Clock | None = None,
    guard: PluginGuard | None = None,
    is_temporary: bool = False,
) -> bool:
    """Trade until `stop` is set or `period` is rehearsed. Return False if a rehearsal ends with an account failing.

    Only with the `guard` of a supervised worker does the desk outlive a plugin that crashes, hangs or leaks.
    If the desk `is_temporary`, a power cut may damage its ledger.
    """
    clock = clock or Clock()
    guard = guard or PluginGuard()
    systemd = Systemd()
    if guard.link.is_supervised:  # systemd listens to the main process
        systemd.notify = partial(guard.link.send, "notify_systemd")
    with ExitStack() as stack:
        is_new = not has_ledger(config.state_dir)
        if not is_new:  # at once, so that the desk counts as running while a new worker starts
            stack.enter_context(daemon_lock(config.state_dir))
        market_data = MarketData(config, period and max(map(period.end, VENUES)), guard)
        stack.enter_context(closing(market_data.adapters))
        notifier = stack.enter_context(closing(Notifier(config.settings.notify)))
        validated = validate_accounts(config, market_data, guard, period, clock.now())
        if is_new:  # a refused config leaves no state behind
            refuse_mistakes(config, validated, unedited=())
            stack.enter_context(daemon_lock(config.state_dir))
        stack.enter_context(translate_errors(config.state_dir / DATABASE))
        ledger = stack.enter_context(closing(Ledger(config.state_dir, is_temporary)))
        if period:  # resume with the account that is furthest behind, so that none has to catch up
            start = min(accounts.last_stepped_close(ledger, account.name, account.start) for account in validated)
            clock = RehearsalClock(start, speed)
        context = DaemonContext(config, ledger, market_data, guard, clock, stop, notifier, systemd, is_live=not period)
        daemon = stack.enter_context(closing(TradingDaemon(context, validated, period)))

        if last_death := guard.link.history.last_death:
            context.notice(None, "warning", f"restarted, as {last_death}")
        else:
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
        self._verdicts = VerdictScheduler(context, self.runners)
        self._ledger_is_failing = False
        self._newest_settings_id = 0
        with context.ledger.session() as db:
            startup.bind_state_dir(db, context.config, period)
            self._unedited = startup.unedited_accounts(db, context.config)
            refuse_mistakes(context.config, validated, self._unedited)
            startup.refuse_changed_account(db, context.config, validated, self._unedited)
            accounts.set_configured(db, self._validated)
        for account in validated:
            self._open(account)

    def close(self) -> None:
        self._context.stop.set()
        self._housekeeping.backups.close()
        self._retraining.close()
        self._verdicts.close()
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
        if not self._verdicts.finish_rehearsal():
            return now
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
        self._verdicts.work()
        self._housekeeping.work(now)
        if self._ledger_is_failing:
            self._context.notice(None, "info", "the ledger can be written again", alert=True)
            self._ledger_is_failing = False

    def _step_accounts(self, now: float) -> None:
        commands = accounts.pending_commands(self._context.ledger)
        for account_id, due in self._due.items():
            if due <= now or due == math.inf:
                self._due[account_id] = self._take_turn(self.runners[account_id], now, commands[account_id])
        self._context.market_data.release_unused()

    def _take_turn(self, runner: AccountRunner, now: float, commands: list[Command]) -> float:
        """Let one account work, and return when it is next due. Whatever goes wrong in it holds up no other."""
        if self._context.guard.faults and self._apply_faults(runner):
            return math.inf
        try:
            return runner.work(now, commands)
        except _BAD_VALUE_ERRORS as error:
            runner.reload()
            runner.hold(f"its agent's or feed's values cannot be used: {describe_failure(error)}")
            return math.inf

    def _apply_faults(self, runner: AccountRunner) -> bool:
        """Halt the account if its agent ended an earlier worker. Return whether it must wait, though not to blame."""
        guard = self._context.guard
        for fault in guard.faults_of(runner.name):
            if fault.is_blamed and not fault.is_recorded:
                runner.halt(fault.cause)
                guard.mark_recorded(fault)
            elif not fault.is_blamed and time.monotonic() < fault.retry_at(_FIRST_HOLD_SECONDS):
                runner.hold(f"{fault.cause}, perhaps for lack of memory. It is tried again later")
                return True
            elif not fault.is_blamed:
                guard.forget(fault.call.key)
        return False

    def _open(self, validated: ValidatedAccount) -> None:
        context, settings = self._context, validated.spec.settings
        now = context.clock.now()
        start = self._period.start(settings.market) if self._period else now
        with context.ledger.session() as db:
            account, change = accounts.find_account(db, validated.name), None
            # What has failed to load, such as the config's model, must not be recorded as a change of settings.
            if not (account and validated.problem and validated.name in self._unedited):
                account, change = startup.upsert_account(db, context.registry, context.guard, validated, start, now)
        if account.archived_at is None:
            self._add_runner(account.id, settings)
        if change:
            context.notice(account.name, "info", change)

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
