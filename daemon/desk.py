"""The daemon: every account of a config in one process, on the real clock or in a rehearsal."""

import math
import threading
from collections import defaultdict
from contextlib import ExitStack, closing

from sqlmodel import func, select, update

from paperdesk.market.times import DAY, moment

from ..storage.database import DATABASE, clear_errors
from ..storage.ledger import Ledger
from ..storage.lock import sole_daemon
from ..storage.registry import Registry
from ..storage.tables import Account, Command, Step
from .account import AccountJob
from .clock import Clock, RealClock, RehearsalClock
from .guard import Guard
from .roster import Applicant, Span, claim, enrol, refuse_falsified_history, vet
from .scheduler import run_until_done
from .services import Services, log
from .settings import Config
from .source import Sources


def run_desk(
    config: Config,
    stop: threading.Event,
    span: Span | None = None,
    speed: float | None = None,
    clock: Clock | None = None,
) -> bool:
    """Run until `stop` is set, or the rehearsal of `span` is over. Returns False if an account could not finish it."""
    clock = clock or RealClock()
    with ExitStack() as stack:
        guard, sources = stack.enter_context(closing(Guard())), Sources(config)
        applicants = vet(config, sources, guard, span, clock.now())
        stack.enter_context(sole_daemon(config.state_dir))
        stack.enter_context(clear_errors(config.state_dir / DATABASE))
        ledger = stack.enter_context(closing(Ledger(config.state_dir)))
        if span:
            clock = RehearsalClock(_rehearsed_until(ledger, applicants), speed)
        services = Services(config, ledger, Registry(config.state_dir), sources, guard, clock, not span, stop)
        desk = Desk(services, applicants, span)
        for job in desk.jobs.values():
            stack.callback(job.recruiter.close)

        services.notice(None, "info", f"rehearsing {span.first} to {span.last}" if span else "started")
        finished = run_until_done(desk.work, clock, stop)
        services.notice(None, "info", "the rehearsal is complete" if finished else "stopped")
        return not (finished and any(job.account.waiting_for for job in desk.jobs.values()))


class Desk:
    def __init__(self, services: Services, applicants: list[Applicant], span: Span | None) -> None:
        self._services, self._stale, self._warned = services, False, set()
        with services.ledger.session() as session:
            claim(session, services.config, span)
            refuse_falsified_history(session, services.config, applicants)
            session.exec(update(Account).values(configured=False))
            enrolled = [enrol(session, services.registry, applicant, services.clock.now()) for applicant in applicants]

        self.jobs: dict[int, AccountJob] = {}
        self._calendars = {applicant.account.market: applicant.source.calendar for applicant in applicants}
        for applicant, (account_id, change) in zip(applicants, enrolled, strict=True):
            settings = applicant.engagement.settings
            end = span.end(settings.market) if span else math.inf
            self.jobs[account_id] = AccountJob(services, account_id, settings.feed, end)
            if change:
                services.notice(applicant.account.name, "info", change)

    def work(self) -> float | None:
        """Step every account as far as the clock allows. Returns when to come back; None ends a rehearsal."""
        services, now = self._services, self._services.clock.now()
        try:
            for job in self.jobs.values() if self._stale else ():
                job.reload()
            self._stale = False
            self._warn_of_unknown_holidays(now)
            commands = self._waiting_commands()
            due = min(job.work(now, commands[account_id]) for account_id, job in self.jobs.items())
        except services.ledger.FAILURES as error:
            if not services.is_live:
                raise
            log.error("the ledger cannot be written; trying again", cause=str(error))
            self._stale, due = True, math.inf
        if services.is_live:
            return due if due > now else math.inf  # a late bar is asked for again when the clock next wakes
        return None if due == math.inf else due

    def _waiting_commands(self) -> dict[int, list[Command]]:
        commands = defaultdict(list)
        waiting = "SELECT id, account_id, action, given_at FROM command WHERE applied_before IS NULL ORDER BY id"
        for number, account_id, action, given_at in self._services.ledger.execute(waiting):
            commands[account_id].append(Command(id=number, account_id=account_id, action=action, given_at=given_at))
        return commands

    def _warn_of_unknown_holidays(self, now: float) -> None:
        for market, calendar in self._calendars.items():
            if now > calendar.known_until - 30 * DAY and market not in self._warned:
                self._warned.add(market)
                self._services.notice(
                    None,
                    "warning",
                    f"The {market} holidays are known only up to {moment(calendar.known_until - 1):%Y-%m-%d}; "
                    f"after that every weekday counts as a session. List the new ones in holidays.{market}.",
                )


def _rehearsed_until(ledger: Ledger, applicants: list[Applicant]) -> float:
    """Where the clock stood. An account that is new, or was a step behind, catches up from there."""
    with ledger.session() as session:
        decided_at = session.exec(select(func.max(Step.decided_at))).one()
    return decided_at or min(applicant.account.started_at for applicant in applicants)
