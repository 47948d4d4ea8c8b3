"""The daemon: every account of a config in one process, on the real clock or in a rehearsal."""

import math
import threading
from collections import defaultdict, deque
from contextlib import ExitStack, closing, suppress

from sqlmodel import col, update

from paperdesk.market.venues import VENUES
from paperdesk.secrets import Redactor

from ..storage.database import DATABASE, clear_errors
from ..storage.ledger import Ledger
from ..storage.lock import sole_daemon
from ..storage.registry import Registry
from ..storage.tables import Account, Command
from .accounts.runner import AccountJob
from .accounts.sync import claim, enrol, refuse_falsified_history, rehearsed_until
from .accounts.validation import Applicant, Span, vet
from .context import Services
from .data.market_data import Sources
from .retraining.scheduler import Coach
from .runtime.clock import Clock, RealClock, RehearsalClock
from .runtime.guard import AgentFault, Guard
from .runtime.housekeeping import Housekeeping
from .runtime.notifier import Notifier
from .runtime.scheduler import run_until_done
from .runtime.systemd import Systemd
from .settings import AccountSettings, Config


def run_desk(
    config: Config,
    stop: threading.Event,
    span: Span | None = None,
    speed: float | None = None,
    clock: Clock | None = None,
) -> bool:
    """Run until `stop` is set, or the rehearsal of `span` is over. Returns False if an account could not finish it."""
    clock, systemd = clock or RealClock(), Systemd()
    with ExitStack() as stack:
        guard = stack.enter_context(closing(Guard()))
        sources = Sources(config, span and max(map(span.end, VENUES)))
        notifier = stack.enter_context(closing(Notifier(config.settings.notify)))
        applicants = vet(config, sources, guard, span, clock.now())
        stack.enter_context(sole_daemon(config.state_dir))
        stack.enter_context(clear_errors(config.state_dir / DATABASE))
        ledger = stack.enter_context(closing(Ledger(config.state_dir)))
        if span:
            clock = RehearsalClock(rehearsed_until(ledger, applicants), speed)
        registry, redact = Registry(config.state_dir), Redactor(config.settings)
        services = Services(config, ledger, registry, sources, guard, clock, not span, stop, notifier, systemd, redact)
        desk = stack.enter_context(closing(Desk(services, applicants, span)))

        services.notice(None, "info", f"rehearsing {span.first} to {span.last}" if span else "started")
        systemd.tell("READY=1")
        finished = run_until_done(desk.work, clock, stop)
        systemd.tell("STOPPING=1")
        with suppress(*ledger.FAILURES):  # a full disk is no reason to fail at stopping
            services.notice(None, "info", "the rehearsal is complete" if finished else "stopped")
        return not (finished and any(job.account.troubled or job.account.fault for job in desk.jobs.values()))


class Desk:
    def __init__(self, services: Services, applicants: list[Applicant], span: Span | None) -> None:
        self._services, self._span = services, span
        self._applicants = {applicant.name: applicant for applicant in applicants}
        self._housekeeping, self._ledger_fails = Housekeeping(services), False
        self.jobs: dict[int, AccountJob] = {}
        self._due: dict[int, float] = {}
        self._coach, self._newest_setting = Coach(services, self.jobs), 0
        with services.ledger.session() as session:
            claim(session, services.config, span)
            refuse_falsified_history(session, services.config, applicants)
            session.exec(update(Account).values(configured=col(Account.name).in_(self._applicants)))
        for applicant in applicants:
            self._open(applicant)

    def close(self) -> None:
        self._services.stop.set()
        self._coach.close()
        for job in self.jobs.values():
            job.recruiter.close()
        for gatherer in self._services.sources.gatherers.values():
            gatherer.join()

    def work(self) -> float | None:
        """Step every account as far as the clock allows. Returns when to come back; None ends a rehearsal."""
        services, now = self._services, self._services.clock.now()
        try:
            self._work(now)
        except services.ledger.FAILURES as error:
            if not services.is_live:
                raise
            if not self._ledger_fails:
                services.announce(None, "error", f"the ledger cannot be written, so trading waits: {error}", True)
            self._ledger_fails = True
        services.progressed()
        if services.is_live:  # a late bar is looked for again when the clock next wakes
            return min((due for due in self._due.values() if due > now), default=math.inf)
        due = min(self._due.values(), default=math.inf)
        return None if due == math.inf else due

    def _work(self, now: float) -> None:
        services = self._services
        if self._ledger_fails:
            for job in self.jobs.values():
                job.reload()
        self._retire_archived()
        self._take_up_new_settings()
        self._step_accounts(now, self._waiting_commands())
        while not services.stop.is_set() and self._coach.work(now):
            self._retire_archived()
            self._take_up_new_settings()
        self._housekeeping.work(now)
        if self._ledger_fails:
            services.notice(None, "info", "the ledger can be written again", alert=True)
            self._ledger_fails = False

    def _step_accounts(self, now: float, commands: dict[int, list[Command]]) -> None:
        waiting = deque(account_id for account_id, due in self._due.items() if not now < due < math.inf)

        def work_through() -> None:
            while waiting:
                self._due[waiting[0]] = self.jobs[waiting[0]].work(now, commands[waiting[0]])
                waiting.popleft()

        while waiting:
            try:
                self._services.guard.supervise(work_through)
            except AgentFault as hang:
                self.jobs[waiting[0]].fail(hang)

    def _open(self, applicant: Applicant) -> None:
        services, settings = self._services, applicant.engagement.settings
        now = services.clock.now()
        with services.ledger.session() as session:
            start = self._span.start(settings.market) if self._span else now
            account, change = enrol(session, services.registry, applicant, start, now)
        if account.archived_at is None:
            self._employ(account.id, settings)
        if change:
            services.notice(account.name, "info", change)

    def _employ(self, account_id: int, settings: AccountSettings) -> None:
        end = self._span.end(settings.market) if self._span else math.inf
        self.jobs[account_id], self._due[account_id] = AccountJob(self._services, account_id, settings, end), -math.inf

    def _take_up_new_settings(self) -> None:
        """Promotions, rollbacks and shadow accounts, whether the daemon or a command made them."""
        ledger = self._services.ledger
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
        for (account_id,) in self._services.ledger.execute("SELECT id FROM account WHERE archived_at IS NOT NULL"):
            if job := self.jobs.get(account_id):
                job.recruiter.close()
                if job.account.shadow_of is None:
                    self._open(self._applicants[job.name])
                del self.jobs[account_id], self._due[account_id]

    def _waiting_commands(self) -> dict[int, list[Command]]:
        commands = defaultdict(list)
        waiting = "SELECT id, account_id, action, given_at FROM command WHERE applied_before IS NULL ORDER BY id"
        for number, account_id, action, given_at in self._services.ledger.execute(waiting):
            commands[account_id].append(Command(id=number, account_id=account_id, action=action, given_at=given_at))
        return commands
